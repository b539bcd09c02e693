"""One module a command, named like it, with a function `command` whose docstring is its help.

Its parameters are typer's, and groups of them from `discovery.cli.options`. To fail, it raises
a `DiscoveryError`. Modules whose names begin with an underscore are not commands.
"""
