"""Client quotas, for which confluent-kafka has no call."""

import socket
import struct

from tests.brokers.cluster import Cluster

_ALTER_CLIENT_QUOTAS = 49
_NULL = struct.pack(">h", -1)


def limit_producers(cluster: Cluster, bytes_a_second: float) -> None:
    """Give every client id this `producer_byte_rate`."""
    one = struct.pack(">i", 1)
    header = struct.pack(">hhi", _ALTER_CLIENT_QUOTAS, 0, 1) + _NULL
    entity = one + _string("client-id") + _NULL
    change = one + _string("producer_byte_rate") + struct.pack(">d?", bytes_a_second, False)
    request = header + one + entity + change + struct.pack(">?", False)
    host, port = cluster.address().split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        *_, error = struct.unpack(">iiiih", connection.recv(18, socket.MSG_WAITALL))
    assert error == 0, error


def _string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()
