"""The application's threads: from the channel to a loop or a handler."""
