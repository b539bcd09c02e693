"""The HTTP endpoints, on a small server that closes at once."""

import json
import logging
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, generate_latest

from discovery.model.address import Address
from discovery.model.errors import ConfigError
from discovery.model.status import ChannelStatus
from discovery.monitoring.health import Reading
from discovery.runtime.listener import Listener
from discovery.runtime.waiting import in_background

log = logging.getLogger("discovery")

PATHS = ("/metrics", "/metrics.json", "/healthz", "/readyz")
MOST_CONNECTIONS = 64
"""Each takes a thread. One more closes the oldest, so that idle ones cannot lock probes out."""


class Page(NamedTuple):
    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain; charset=utf-8"


def page(
    path: str, read: Callable[[], Reading], registry: CollectorRegistry, started: float
) -> Page:
    match path:
        case "/metrics":
            kind = "text/plain; version=0.0.4; charset=utf-8"
            return Page(generate_latest(registry), content_type=kind)
        case "/metrics.json":
            body = json.dumps(as_flume(read().status.channel, started))
            return Page(body.encode(), content_type="application/json;charset=utf-8")
        case "/healthz":
            return _probe(read().unhealthy)
        case "/readyz":
            return _probe(read().unready)
    return Page(f"try {', '.join(PATHS)}\n".encode(), HTTPStatus.NOT_FOUND)


def as_flume(channel: ChannelStatus, started: float) -> dict[str, dict[str, str]]:
    """Flume's ten fields, each a string as there."""
    fields = {
        "Type": "CHANNEL",
        "StartTime": int(started * 1000),
        "StopTime": 0,
        "ChannelSize": channel.size,
        "ChannelCapacity": channel.capacity,
        "ChannelFillPercentage": channel.size / channel.capacity * 100,
        "EventPutAttemptCount": channel.put_attempts,
        "EventPutSuccessCount": channel.put_successes,
        "EventTakeAttemptCount": channel.take_attempts,
        "EventTakeSuccessCount": channel.take_successes,
    }
    return {"CHANNEL.worker": {name: str(value) for name, value in fields.items()}}


def _probe(trouble: str | None) -> Page:
    if trouble:
        return Page(f"{trouble}\n".encode(), HTTPStatus.SERVICE_UNAVAILABLE)
    return Page(b"ok\n")


class Server(ThreadingTCPServer):
    """Owns the port, a thread that accepts, and one for each connection. The monitor closes it.

    It is not an `HTTPServer`, which looks its own name up in the DNS as it binds.
    """

    allow_reuse_address = sys.platform != "win32"  # There it would share a port that is in use.
    daemon_threads = True
    request_queue_size = 64
    timeout = 0

    def __init__(self, address: Address, answer: Callable[[str], Page]) -> None:
        self.answer = answer
        self._open: list[socket.socket] = []  # The oldest first.
        self._lock = threading.Lock()
        self.address_family = socket.AF_INET6 if address.is_ipv6 else socket.AF_INET
        try:
            super().__init__((address.host, address.port), _Handler)
        except (OSError, UnicodeError, TypeError) as error:
            raise ConfigError(
                f"cannot serve HTTP on {address} ({error}): "
                "give an address of this host and a free port, or port 0 for any"
            ) from None
        self.address = Address(address.host, self.socket.getsockname()[1])
        self._listener = Listener(self.socket)
        self._serving = in_background(self._serve, "http")

    def close(self) -> None:
        """Free the port. Answers that are under way end on their own threads."""
        self._listener.stop()
        wait([self._serving], 1)
        self._listener.close_sockets()

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            self._open.append(request)
            if len(self._open) > MOST_CONNECTIONS:
                with suppress(OSError):
                    self._open.pop(0).shutdown(socket.SHUT_RDWR)  # Its own thread closes it.
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock, suppress(ValueError):
            self._open.remove(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that left is no news.
            log.exception("answering an HTTP request failed")

    def _serve(self) -> None:
        # `serve_forever` would notice the end only at its next poll.
        while self._listener.wait() is not None:
            self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        page = self.server.answer(self.path.partition("?")[0])
        self.send_response(page.status)
        self.send_header("Content-Type", page.content_type)
        self.send_header("Content-Length", str(len(page.body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(page.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass
