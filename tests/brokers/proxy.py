"""A TCP proxy on 127.0.0.1 that stands for the network between clients and one node."""

import mmap
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

HOST = "127.0.0.1"
MOST_BYTES_IN_FLIGHT = 32 * 2**20
"""For each connection and direction. It carries 800 MB/s at a one-way delay of 40 ms."""
_READ_BYTES = 2**20
_TURN_SECONDS = 0.01  # How long one connection may hold a limited link before the next one's turn.


class Direction:
    """One way of a link. Its settings hold for all connections, and may change at any time."""

    def __init__(self) -> None:
        self.delay = 0.0
        self.bandwidth: float | None = None
        """Bytes a second, shared by the connections, or None for no limit."""
        self.most_bytes_in_flight = MOST_BYTES_IN_FLIGHT
        """A connection keeps the value that it began with."""
        self.bytes = 0
        """How many have been passed on."""
        self._lock = threading.Lock()
        self._busy_until = 0.0

    def take_turn(self, waiting: int) -> tuple[int, float]:
        """Wait for the link. Return how many of the waiting bytes may go, and when they arrive."""
        now, bandwidth = time.monotonic(), self.bandwidth
        if bandwidth is None:
            return waiting, now + self.delay
        size = min(waiting, max(1, int(bandwidth * _TURN_SECONDS)))
        with self._lock:
            start = max(now, self._busy_until)
            end = self._busy_until = start + size / bandwidth
        _sleep_until(start)
        return size, end + self.delay

    def count(self, size: int) -> None:
        with self._lock:
            self.bytes += size


class Link:
    """Leads from any number of ports to one target port.

    While the target is down, a client is accepted and then disconnected, as by a load balancer.
    """

    def __init__(self, target_port: int) -> None:
        self.to_node, self.to_client = Direction(), Direction()
        self._target_port = target_port
        self._passing = threading.Event()
        self._passing.set()
        self._entrances: dict[int, _Entrance] = {}

    def slow(self, delay: float = 0, bandwidth: float | None = None) -> None:
        """Give each direction this delay in seconds, and this many bytes a second."""
        if delay < 0 or (bandwidth is not None and bandwidth <= 0):
            raise ValueError(f"No link has a delay of {delay} and a bandwidth of {bandwidth}")
        for direction in (self.to_node, self.to_client):
            direction.delay, direction.bandwidth = delay, bandwidth

    def black_hole(self) -> None:
        """Hold everything back until `heal`, even the closing of a connection."""
        self._passing.clear()

    def heal(self) -> None:
        """End the black hole, the delay and the limit on bandwidth."""
        self.slow(delay=0, bandwidth=None)
        self._passing.set()

    def open_port(self, port: int) -> None:
        self._entrances[port] = _Entrance(port, self._serve)

    def close_port(self, port: int) -> None:
        """Refuse new connections to the port, and cut the ones that it has."""
        self._entrances.pop(port).close()

    def close(self) -> None:
        for port in list(self._entrances):
            self.close_port(port)
        self.heal()  # Lets the threads that a black hole holds come to their end.

    def _serve(self, client: socket.socket) -> None:
        self._passing.wait()
        with socket.socket() as node:
            try:
                node.connect((HOST, self._target_port))
            except ConnectionError:
                return
            requests = _Stream(client, node, self.to_node, self._passing)
            replies = _Stream(node, client, self.to_client, self._passing)
            requests.join()
            replies.join()


class _Entrance:
    """A listening port, which serves each client on a thread."""

    def __init__(self, port: int, serve: Callable[[socket.socket], None]) -> None:
        self._listener = socket.create_server((HOST, port))
        self._serve = serve
        self._clients: set[socket.socket] = set()
        self._closing = False
        self._acceptor = _start_thread(self._accept)

    def close(self) -> None:
        self._closing = True
        # Closing a socket does not wake the thread that accepts on it, but a connection does.
        socket.create_connection(self._listener.getsockname()).close()
        self._acceptor.join()
        self._listener.close()
        _cut(*self._clients.copy())

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            self._clients.add(client)
            _start_thread(self._attend, client)

    def _attend(self, client: socket.socket) -> None:
        with client:
            self._serve(client)
        self._clients.remove(client)


class _Stream:
    """One direction of one connection. One thread reads, and another writes when the time comes.

    The bytes in flight lie in a ring buffer, so they are copied only by the two system calls.
    """

    def __init__(
        self,
        source: socket.socket,
        sink: socket.socket,
        direction: Direction,
        passing: threading.Event,
    ) -> None:
        self._source, self._sink, self._direction, self._passing = source, sink, direction, passing
        self._in_flight = SimpleQueue[tuple[float, memoryview | None]]()
        self._sizes_written = SimpleQueue[int]()
        self._broken = False
        self._threads = [_start_thread(self._read), _start_thread(self._write)]

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _read(self) -> None:
        # Mapped memory costs nothing until it is used, and most connections carry little.
        size = self._direction.most_bytes_in_flight
        ring = memoryview(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))
        start, room = 0, size
        with suppress(OSError):  # A reset ends the stream as a close does.
            self._source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._broken:
                while not self._broken and not (room and self._sizes_written.empty()):
                    room += self._sizes_written.get()
                received = self._source.recv_into(ring[start : start + min(room, _READ_BYTES)])
                if not received:
                    break
                self._send_off(ring[start : start + received])
                start, room = (start + received) % size, room - received
        self._in_flight.put((time.monotonic() + self._direction.delay, None))

    def _send_off(self, data: memoryview) -> None:
        while data and not self._broken:
            size, arrival = self._direction.take_turn(len(data))
            self._in_flight.put((arrival, data[:size]))
            data = data[size:]

    def _write(self) -> None:
        try:
            while data := self._next_arrival():
                self._direction.count(len(data))
                self._sink.sendall(data)
                self._sizes_written.put(len(data))
            self._sink.shutdown(socket.SHUT_WR)
        except OSError:
            _cut(self._source, self._sink)
            self._broken = True
            self._sizes_written.put(0)  # Wakes the reader if it waits for room.

    def _next_arrival(self) -> memoryview | None:
        arrival, data = self._in_flight.get()
        _sleep_until(arrival)
        self._passing.wait()
        return data


def _start_thread(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="proxy", daemon=True)
    thread.start()
    return thread


def _sleep_until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        time.sleep(seconds)


def _cut(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):  # It may be closed already.
            each.shutdown(socket.SHUT_RDWR)
