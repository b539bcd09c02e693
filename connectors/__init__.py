"""One subpackage for each outside system."""
