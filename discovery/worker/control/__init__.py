"""The control thread: discovery, ownership, start offsets and commits."""
