"""One module a command, named like it, with a function `command` whose docstring is its help.

Its parameters are typer's, and groups of them as in `discovery.cli.options`. To fail, it raises
a `DiscoveryError`.
"""
