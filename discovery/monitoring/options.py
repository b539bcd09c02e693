"""What a worker shows of itself, and where."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from discovery.model.address import Address
from discovery.model.errors import ConfigError
from discovery.model.tuning import require_positive

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

SWITCH = "PARTITION_DISCOVERY_INFO_FILE"
_ON, _OFF = ("", "1", "true", "yes", "on"), ("0", "false", "no", "off")


@dataclass(frozen=True, slots=True, kw_only=True)
class Monitoring:
    """By default a worker keeps an info file, and listens on no port."""

    http: str | int | None = None
    """`HOST:PORT` for metrics and probes. A bare port is on loopback, and 0 is any free one."""
    registry: "CollectorRegistry | None" = None
    """A prometheus-client registry that has the worker's metrics while it is open."""
    info_file: bool = True
    """`PARTITION_DISCOVERY_INFO_FILE=0` turns it off too."""
    stuck_after: float = 300.0
    """For how many seconds the application may finish nothing while records wait."""

    def __post_init__(self) -> None:
        require_positive("stuck_after", self.stuck_after)
        if self.http is not None:
            Address.parse(self.http)
        if self.registry is not None and not hasattr(self.registry, "unregister"):
            raise ConfigError("registry is not valid: pass one such as prometheus_client.REGISTRY")
        if not isinstance(self.info_file, bool):
            raise ConfigError(
                f"info_file is True or False, not {self.info_file!r}: "
                "PARTITION_DISCOVERY_RUN_DIR chooses the folder"
            )

    def wants_info_file(self) -> bool:
        switch = os.environ.get(SWITCH, "").strip().lower()
        if switch not in _ON + _OFF:
            raise ConfigError(f"{SWITCH} is {switch!r}: set it to 0 or 1")
        return self.info_file and switch in _ON
