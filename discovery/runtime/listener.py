"""What the two servers, for metrics and for hints, have in common."""

import os
import selectors
import socket
import sys
from contextlib import suppress
from weakref import WeakSet

from discovery.model.errors import ConfigError


class Listener:
    """Waits on a listening socket and its connections, until another thread calls `stop`."""

    def __init__(self, listening: socket.socket) -> None:
        if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("socket"):
            listening.close()
            raise ConfigError(
                "a worker cannot listen on gevent's sockets, which work on one thread only: "
                "turn its HTTP server and its hints off, or run it in a process of its own"
            )
        self._stopped, self._stop_button = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        self._sockets: set[socket.socket] = set()
        self.watch(listening)
        self.watch(self._stopped)
        _listeners.add(self)

    def watch(self, connection: socket.socket) -> None:
        self._sockets.add(connection)
        self._selector.register(connection, selectors.EVENT_READ, connection)

    def hang_up(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)
        self._sockets.remove(connection)
        connection.close()

    def wait(self, timeout: float | None = None) -> list[socket.socket] | None:
        """The sockets with something to accept or read; None once stopped."""
        ready = [key.data for key, _ in self._selector.select(timeout)]
        return None if self._stopped in ready else ready

    def stop(self) -> None:
        with suppress(OSError):  # Closed already.
            self._stop_button.send(b"!")

    def close_sockets(self) -> None:
        self._selector.close()
        for each in (self._stop_button, *self._sockets):
            each.close()


_listeners: WeakSet[Listener] = WeakSet()


def _close_in_child() -> None:
    # It would otherwise keep a restarted worker from their ports.
    for listener in _listeners:
        listener.close_sockets()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_in_child)
