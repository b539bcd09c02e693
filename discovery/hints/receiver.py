"""Receives hints on one thread, at a bounded cost whatever arrives."""

import logging
import socket
import time
from collections.abc import Callable
from concurrent.futures import wait
from copy import copy
from typing import NamedTuple

from discovery.hints.framing import FrameError, Parser
from discovery.hints.pending import RateLimit
from discovery.model.address import Address
from discovery.model.errors import ConfigError
from discovery.model.status import HintTraffic
from discovery.runtime.listener import Listener
from discovery.runtime.waiting import Notifier, in_background

log = logging.getLogger("discovery")

MOST_CONNECTIONS = 64
"""One more closes the oldest, so that idle connections cannot lock real senders out."""
READ_DEADLINE = 2.0
"""Seconds for a whole connection, however slowly it trickles."""
STEPS_PER_SECOND = 2000
"""Accepts, reads and names together. Beyond that, TCP makes the senders wait."""

_READ_SIZE = 4096
_SHORTEST_PAUSE = 0.02  # Each waking takes the interpreter's lock from the application.


class _Connection(NamedTuple):
    deadline: float
    parser: Parser


class Receiver:
    """Listens from the moment it is made, and hands each read's names to `deliver`.

    Its own thread owns the connections and the counters, so `traffic` and `close` need no lock.
    `deliver` runs on that thread, must not block, and says how many it dropped.
    """

    def __init__(self, address: Address, deliver: Callable[[list[str]], int]) -> None:
        self._socket = _listen(address)
        self.address = Address(address.host, self._socket.getsockname()[1])
        self._deliver = deliver
        self._open: dict[socket.socket, _Connection] = {}  # The oldest first.
        self._rate_limit = RateLimit(STEPS_PER_SECOND)
        self._traffic = HintTraffic()
        self._closing = False
        self._notifier = Notifier()
        self._listener = Listener(self._socket)
        self._thread = in_background(self._run, "hint-receiver")

    def traffic(self) -> HintTraffic:
        return copy(self._traffic)

    def close(self, timeout: float) -> None:
        """Free the port, waiting up to `timeout` seconds for that."""
        self._closing = True
        self._notifier.notify()
        self._listener.stop()
        wait([self._thread], timeout)

    def _run(self) -> None:
        try:
            while not self._closing:
                self._serve()
        except Exception:
            log.exception("the hint receiver has stopped; this worker still polls")
        finally:
            self._listener.close_sockets()

    def _serve(self) -> None:
        oldest = next(iter(self._open.values()), None)
        timeout = oldest.deadline - time.monotonic() if oldest else None
        for ready in self._listener.wait(timeout) or ():
            if pause := self._rate_limit.wait(time.monotonic()):
                self._notifier.wait_for(lambda: self._closing, max(pause, _SHORTEST_PAUSE))
            if self._closing:
                return
            began = time.monotonic()
            self._rate_limit.spend(1, began)
            if ready is self._socket:
                self._accept(began)
            elif ready in self._open:
                self._read(ready, began)
            self._traffic.seconds += time.monotonic() - began
        now = time.monotonic()
        for connection in [c for c, each in self._open.items() if each.deadline <= now]:
            self._hang_up(connection, "it took too long")

    def _accept(self, now: float) -> None:
        try:
            connection, _ = self._socket.accept()
        except OSError:  # Gone again, or the process is out of files: the rate limit paces retries.
            self._traffic.failures += 1
            return
        if len(self._open) >= MOST_CONNECTIONS:
            self._hang_up(next(iter(self._open)), "too many were open")
        connection.setblocking(False)
        self._open[connection] = _Connection(now + READ_DEADLINE, Parser())
        self._listener.watch(connection)

    def _read(self, connection: socket.socket, now: float) -> None:
        parser = self._open[connection].parser
        names: list[str] = []
        fault = None
        try:
            data = connection.recv(_READ_SIZE)
            self._traffic.bytes += len(data)
            names.extend(parser.feed(data))  # On an error it keeps what came before.
        except BlockingIOError:
            return
        except (FrameError, OSError) as error:
            fault = str(error)
        if names:
            self._rate_limit.spend(len(names), now)
            self._traffic.drops += self._deliver(names)
            self._traffic.messages += len(names)
        if fault or parser.done:
            self._hang_up(connection, fault)

    def _hang_up(self, connection: socket.socket, fault: str | None) -> None:
        if fault:
            if not self._traffic.failures:
                log.warning("closed a hint connection: %s; further ones are only counted", fault)
            self._traffic.failures += 1
        del self._open[connection]
        self._listener.hang_up(connection)


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
    try:
        listener = socket.create_server(
            (address.host, address.port),
            family=family,
            dualstack_ipv6=address.host == "::" and socket.has_dualstack_ipv6(),
        )
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"cannot listen for hints on {address} ({error}): "
            "choose an address of this host, and a free port or port 0"
        ) from None
    listener.setblocking(False)
    return listener
