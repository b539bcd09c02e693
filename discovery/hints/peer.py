"""Someone to send hints to."""

import re
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from discovery.model.address import Address
from discovery.model.claim import Owner
from discovery.model.errors import ConfigError

MOST_AT_ONCE = 256
"""Peers being written to, each of which takes a thread and a socket."""

_FIELDS = re.compile(r"(\[.*\]:[^:]*|[^:]*(?::[^:]*)?)(?::([\w.-]*)(?::([12]))?)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Peer:
    address: Address
    name: str = field(default="", compare=False)
    """For messages only."""
    version: int = 2

    def __str__(self) -> str:
        if self.version != 2:
            return f"{self.address}:{self.name}:{self.version}"
        return f"{self.address}:{self.name}" if self.name else str(self.address)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `HOST:PORT[:NAME[:VERSION]]`."""
        with suppress(ConfigError):
            if (match := _FIELDS.fullmatch(text)) and (address := Address.parse(match[1])).port:
                return cls(address, match[2] or "", int(match[3] or 2))
        raise ConfigError(
            f"{text!r} is not a peer: write HOST:PORT[:NAME[:VERSION]], such as 10.0.0.7:4243 or "
            "[::1]:4243:old:1, with a port from 1 to 65535 and a version of 1 or 2"
        )

    def write(self, payload: bytes, deadline: float) -> None:
        """Send `payload` on a connection of its own by monotonic `deadline`, or raise `OSError`."""
        target = self.address.host, self.address.port
        try:
            with socket.create_connection(target, _seconds_until(deadline)) as connection:
                connection.settimeout(_seconds_until(deadline))
                connection.sendall(payload)
        except UnicodeError:
            raise OSError("not a host name") from None


def parse_peers(peers: str | Iterable[str]) -> list[Peer]:
    """Each peer once, in order. Any item may be a comma-separated list."""
    items = list(peers) if isinstance(peers, Iterable) and not isinstance(peers, str) else [peers]
    if not all(isinstance(item, str) for item in items):
        raise ConfigError(f'peers must be text such as ["10.0.0.7:4243"], not {peers!r}')
    texts = (text.strip() for item in items for text in item.split(","))
    return list(dict.fromkeys(Peer.parse(text) for text in texts if text))


def peers_of(owners: Iterable[Owner]) -> list[Peer]:
    """The workers whose claims name a valid address, each once."""
    peers = []
    for owner in owners:
        with suppress(ConfigError):
            peers.append(Peer(Address.parse(owner.address or ""), f"shard-{owner.shard.index}"))
    return list(dict.fromkeys(peers))


def _seconds_until(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return left
