"""Real workers on a three-node cluster under random faults: `python -m tests.chaos --help`."""
