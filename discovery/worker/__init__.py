"""The worker: two background loops that feed one channel, and the ways to take from it."""
