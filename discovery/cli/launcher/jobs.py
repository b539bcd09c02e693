"""What each process of a host runs: the handler, and its part of the command line."""

import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from discovery import ConfigError, Shard
from discovery.cli.options import SettingsOptions, WorkerOptions
from discovery.model.address import Address

_HAS_PORT = re.compile(r"(\[.*\]|[^:]+):[0-9]+")


@dataclass(frozen=True, repr=False)
class Job:
    handler: str
    threads: int
    options: WorkerOptions

    @property
    def shard(self) -> Shard:
        return self.options.share.shard


def check_handler_name(name: str) -> None:
    module, _, attribute = name.partition(":")
    parts = [*module.split("."), *attribute.split(".")]
    if module.endswith(".py") or not all(part.isidentifier() for part in parts):
        # Not quoted back: a setting that lacks its -X would land here.
        raise ConfigError("name the handler as MODULE:FUNCTION, such as app:handle for app.py")


def load_handler(name: str) -> Callable[..., Any]:
    """Import the handler, looking in the current folder first."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        handler: object = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ConfigError(f"cannot load the handler {name}: {error}") from None
    if not callable(handler):
        raise ConfigError(f"{name} must be a function of one batch, not a {type(handler).__name__}")
    return handler


def divide(options: WorkerOptions, processes: int) -> list[WorkerOptions]:
    """Host `i` of `n` runs the shards from `i * processes`, of `n * processes`."""
    host = options.share.shard
    # Read once: the file may be a pipe, or change before a restart.
    pairs = [f"{key}={value}" for key, value in options.source.settings.build().items()]
    source = replace(options.source, settings=SettingsOptions(pairs=pairs))
    _check_ports(options, processes)

    def nth(n: int) -> WorkerOptions:
        shard, hints = Shard(host.index * processes + n, host.count * processes), options.hints
        listen, advertise = _shifted(hints.listen, n), hints.advertise
        if advertise is not None and _HAS_PORT.fullmatch(advertise.strip()):
            advertise = _shifted(advertise, n)
        return replace(
            options,
            source=source,
            share=replace(options.share, shard_text=str(shard)),
            hints=replace(hints, listen=listen, advertise=advertise),
            http=_shifted(options.http, n),
        )

    return [nth(n) for n in range(processes)]


def _shifted(text: str | None, by: int) -> str | None:
    if text is None or not (address := Address.parse(text)).port:  # 0 is any free port.
        return text
    if address.port + by > 65535:
        raise ConfigError(f"counting up from {address}, one port a process, goes past 65535")
    return str(replace(address, port=address.port + by))


def _check_ports(options: WorkerOptions, processes: int) -> None:
    if options.http is None or options.hints.listen is None:
        return
    http, listen = Address.parse(options.http).port, Address.parse(options.hints.listen).port
    if http and listen and abs(http - listen) < processes:
        raise ConfigError(
            f"--http and --listen each take one port a process: set them {processes} apart or more"
        )
