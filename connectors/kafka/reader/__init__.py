"""Fetching records. `reader.py` puts the other modules together."""
