"""Finds the command that was called, runs it, and turns its failure into one line."""

import importlib
import pkgutil
import sys
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from discovery import DiscoveryError
from discovery.cli import commands
from discovery.cli.groups import with_groups
from discovery.cli.output import log_to_stderr, say
from discovery.cli.redaction import refuse_stray_secrets, without_strays

PROGRAM = "partition-discovery"


def main() -> NoReturn:
    log_to_stderr()
    sys.exit(_run(sys.argv[1:]))


def _run(arguments: list[str]) -> int:
    if None in (sys.stdout, sys.stderr):  # A broker's socket would take the closed one's number.
        return _fail("stdout or stderr is closed: send it to /dev/null instead", 2)
    try:
        refuse_stray_secrets(arguments)
        code = _app(arguments)(arguments or ["--help"], prog_name=PROGRAM, standalone_mode=False)
    except DiscoveryError as error:
        return _fail(str(error), error.exit_code)
    except typer.TyperException as error:
        return _fail(without_strays(error.format_message()), error.exit_code)
    except OSError as error:
        if error.filename is None:
            raise
        return _fail(f"{error.filename}: {error.strerror}", 1)
    except KeyboardInterrupt:
        return 130
    return int(code or 0) if arguments else 2


def _app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_overview)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    # Importing only the command that was called keeps start-up quick.
    for name in [name for name in arguments[:1] if name in names] or names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        app.command(name)(with_groups(module.command))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(PROGRAM, version(PROGRAM))
        raise typer.Exit


def _overview(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Share a changing set of Kafka topics between N workers, with no rebalancing."""


def _fail(message: str, code: int) -> int:
    say(f"error: {message}")
    return code
