"""What the claims in a group's commits say: who owns a partition, and who is alive."""
