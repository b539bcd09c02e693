"""Finds the command that was called, runs it, and turns its failure into one line."""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from importlib.metadata import version
from typing import Annotated, Any, NoReturn

import typer

from discovery import DiscoveryError
from discovery.cli import commands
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
        app.command(name)(_with_option_groups(module.command))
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


def _with_option_groups(function: Callable[..., object]) -> Callable[..., None]:
    """`function` as typer should see it: a parameter whose type is a dataclass becomes its fields.

    Such groups may nest, and all field names must differ.
    """

    def command(**values: Any) -> None:
        _call(function, values)

    parameters = list(_flatten(function))
    command.__doc__ = function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _flatten(function: Callable[..., object]) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function).parameters.values():
        if _is_group(parameter):
            yield from _flatten(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _call(function: Callable[..., object], values: Mapping[str, Any]) -> object:
    return function(
        **{
            name: _call(each.annotation, values) if _is_group(each) else values[name]
            for name, each in inspect.signature(function).parameters.items()
        }
    )


def _is_group(parameter: inspect.Parameter) -> bool:
    return is_dataclass(parameter.annotation)
