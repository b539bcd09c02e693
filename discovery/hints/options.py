"""A worker's settings for hints."""

import math
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from discovery.hints.framing import MOST_NAMES
from discovery.hints.peer import parse_peers
from discovery.model.address import Address
from discovery.model.errors import ConfigError
from discovery.model.tuning import require_positive

_EVERY_INTERFACE = {"0.0.0.0", "::"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Hints:
    """Turns hints on. A hint only ever causes a look at the source, so none can lose a record."""

    listen: str | int | None = None
    """`HOST:PORT` to receive hints on. A bare port means loopback, and port 0 any free one."""
    advertise: str | None = None
    """`HOST` or `HOST:PORT` under which others reach that listener, if it differs."""
    peers: Sequence[str] = ()
    """Whom to tell, as `HOST:PORT[:NAME[:VERSION]]`. By default, workers of the same group."""
    collect_time: float = 0.05
    """After a batch, the seconds for which further hints gather into the next."""
    collect_count: int = 100
    """The most hints in a batch. A full one goes at once."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "peers", tuple(map(str, parse_peers(self.peers))))
        if self.listen is not None:
            Address.parse(self.listen)
        if self.advertise is not None:
            if self.listen is None:
                raise ConfigError("advertise (--advertise) needs listen (--listen)")
            address = _with_port(self.advertise, 1)
            if address.host in _EVERY_INTERFACE or not address.port:
                raise ConfigError(f"nobody can connect to {self.advertise!r}: advertise a real one")
        if not isinstance(self.collect_time, int | float) or not 0 <= self.collect_time < math.inf:
            raise ConfigError(f"collect_time must be 0 seconds or more, not {self.collect_time!r}")
        require_positive("collect_count", self.collect_count, whole=True)
        if self.collect_count > MOST_NAMES:
            raise ConfigError(f"collect_count must be at most {MOST_NAMES}, as receivers require")

    def advertised(self, bound: Address) -> Address:
        """Where others reach a listener that is `bound` here. May ask DNS for this host's name."""
        if self.advertise is not None:
            return _with_port(self.advertise, bound.port)
        return Address(socket.getfqdn(), bound.port) if bound.host in _EVERY_INTERFACE else bound


def _with_port(text: str, port: int) -> Address:
    host = str(text).strip()
    if host.count(":") > 1 and not host.startswith("["):
        host = f"[{host}]"  # As Kubernetes gives a pod's IPv6 address.
    with suppress(ConfigError):
        if host and not host.isdigit() and not host.startswith(":"):
            return Address.parse(host if ":" in host.rpartition("]")[2] else f"{host}:{port}")
    raise ConfigError(f"cannot advertise {text!r}: write HOST or HOST:PORT, such as 10.0.0.7")
