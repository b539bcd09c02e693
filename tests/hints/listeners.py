"""Peers on loopback: one that notes what it gets, one that is dead and one that never answers."""

import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

from discovery.hints.framing import Parser


class Recorder:
    """Keeps the bytes of each connection."""

    def __init__(self, host="127.0.0.1", port=0):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family)
        self.port = self._listener.getsockname()[1]
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.payloads = []
        self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing = True
        socket.create_connection(self._listener.getsockname()[:2]).close()
        self._thread.join()
        self._listener.close()

    @property
    def batches(self):
        return [parse([payload]) for payload in self.payloads]

    @property
    def names(self):
        return [name for batch in self.batches for name in batch]

    def _serve(self):
        while not self._closing:
            connection, _ = self._listener.accept()
            with connection, connection.makefile("rb") as stream:
                if payload := stream.read():
                    self.payloads.append(payload)


def parse(chunks):
    parser = Parser()
    return [name for chunk in [*chunks, b""] if not parser.done for name in parser.feed(chunk)]


@contextmanager
def dead_peer():
    """The address of a port that is held but refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def frozen_peer():
    """The address of a listener whose backlog is full, so that connecting to it hangs."""
    with ExitStack() as stack:
        target = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        with suppress(TimeoutError):
            while True:
                stack.enter_context(socket.create_connection(target.getsockname(), 0.1))
        yield f"127.0.0.1:{target.getsockname()[1]}"


def send(port, payload):
    """Write `payload`, and return once the receiver has dealt with it and hung up."""
    with socket.create_connection(("127.0.0.1", port), 30) as connection:
        try:
            connection.sendall(payload)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
        except TimeoutError:
            raise
        except OSError:  # It hung up early.
            pass


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True
