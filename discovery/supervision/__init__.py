"""Running workers and restarting them, for the `run` command and for Ray."""
