"""The fetch thread: from the source's reader into the channel."""
