"""What `run` is made of: a supervisor, and one process for each shard."""
