"""From the broker to runs of records. `reader.py` puts the other modules together."""
