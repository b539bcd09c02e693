"""Change hints between workers: "look at this topic", over TCP."""
