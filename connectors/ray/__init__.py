"""A fleet of workers as Ray actors. It needs the `ray` extra."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError("connectors.ray needs Ray: install the extra, as in '.[ray]'")

from connectors.ray.actor import ActorStatus
from connectors.ray.fleet import RayFleet

__all__ = ["ActorStatus", "RayFleet"]
