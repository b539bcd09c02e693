"""Keeping a forked child away from its parent's clients."""

import ctypes
import os
from functools import cache
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from connectors.kafka.leaks import leak_free_methods

Client = TypeVar("Client")

_clients: WeakValueDictionary[int, Any] = WeakValueDictionary()


def make_client(kind: type[Client], config: dict[str, Any]) -> Client:
    """Make a client that a forked child will never destroy."""
    client = _subclass(cast(type, kind))(config)
    _clients[id(client)] = client
    return cast(Client, client)


@cache
def _subclass(kind: type) -> type:
    """Unlike the client's own class, it allows weak references."""
    return type(kind.__name__, (kind,), leak_free_methods(kind))


def _leak_clients() -> None:
    # Destroying one waits for threads that the child lacks, which hangs or aborts it. Any
    # reference that Python can see would be dropped at exit.
    if clients := list(_clients.values()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(clients))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_clients)
