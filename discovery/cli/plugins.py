"""Finds connectors through entry points, since the framework imports none."""

from importlib.metadata import entry_points
from typing import Any

from discovery import ConfigError, DiscoveryError

SOURCES = "partition_discovery.sources"
DEMO_CLUSTERS = "partition_discovery.demo_clusters"


def load(group: str, name: str) -> Any:
    installed = entry_points(group=group)
    if name not in installed.names:
        raise ConfigError(
            f"{name!r} is not in the entry-point group {group}, "
            f"which has: {', '.join(sorted(installed.names)) or 'nothing'}"
        )
    try:
        return installed[name].load()
    except (ImportError, AttributeError) as error:
        raise DiscoveryError(f"cannot load {name!r} of {group}: {error}") from None
