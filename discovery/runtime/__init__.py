"""Threads, waiting, signals and forks. Nothing here knows about partitions."""
