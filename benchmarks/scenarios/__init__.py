"""Each scenario takes a cluster and the command line's arguments, and prints its tables."""
