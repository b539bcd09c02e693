"""Metrics, probes and info files: views of one status snapshot."""
