"""Dividing one command line between the processes of a host."""

import re
from dataclasses import dataclass, replace

from discovery import ConfigError, Shard
from discovery.cli.options import SettingsOptions
from discovery.cli.worker_options import WorkerOptions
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
