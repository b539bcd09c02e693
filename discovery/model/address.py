"""A host and a port, as users write them."""

import re
from dataclasses import dataclass
from typing import Self

from discovery.model.errors import ConfigError

LOOPBACK = "127.0.0.1"

_HOST = r"\[(?P<ipv6>[0-9a-fA-F.]*:[0-9a-fA-F:.]+(%[\w.-]+)?)\]|(?P<name>[\w.-]{1,253})"
_ADDRESS = re.compile(rf"(?:(?:{_HOST})?:)?(?P<port>[0-9]{{1,5}})", re.ASCII)


@dataclass(frozen=True, order=True, slots=True)
class Address:
    host: str
    """A name or an IP address, without brackets."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if self.is_ipv6 else f"{self.host}:{self.port}"

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    @classmethod
    def parse(cls, text: str | int) -> Self:
        """Read `HOST:PORT` or `[IPV6]:PORT`. A bare `PORT` or `:PORT` means loopback."""
        match = _ADDRESS.fullmatch(str(text).strip())
        if not match or int(match["port"]) > 65535:
            raise ConfigError(
                f"{text!r} is not an address: write HOST:PORT, such as 127.0.0.1:4243 or "
                "[::1]:4243, with a port up to 65535"
            )
        return cls(match["ipv6"] or match["name"] or LOOPBACK, int(match["port"]))
