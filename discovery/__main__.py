"""`python -m discovery` is the `partition-discovery` command."""

from discovery.cli import main

main()
