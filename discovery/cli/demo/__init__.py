"""The demo: a stage from a connector, a play on it, a tally and a view of that."""
