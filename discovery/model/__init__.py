"""Values only: nothing here starts a thread, reads a clock or touches the network."""
