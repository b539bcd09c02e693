"""The `partition-discovery` command."""

from discovery.cli.app import main

__all__ = ["main"]
