"""Writing records that the Python client cannot, with a Produce request made by hand."""

import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class RawRecord:
    value: bytes | None = b"value"
    key: bytes | None = None
    headers: Sequence[tuple[bytes | None, bytes | None]] = ()
    timestamp: int = 1


def produce_raw(server: str, topic: str, record: RawRecord) -> int:
    """Append a batch of one record to partition 0, and give the broker's error code."""
    name, batch = struct.pack(">h", len(topic)) + topic.encode(), _batch(record)
    request = struct.pack(">hhih", 0, 7, 1, -1)  # Produce, version 7, with no client id.
    request += struct.pack(">hhii", -1, -1, 30_000, 1) + name  # acks=all, and one topic.
    request += struct.pack(">iii", 1, 0, len(batch)) + batch
    host, port = server.rsplit(":", 1)
    with socket.create_connection((host, int(port)), 30) as link, link.makefile("rb") as answer:
        link.sendall(struct.pack(">i", len(request)) + request)
        answer.read(12 + len(name) + 8)
        return struct.unpack(">h", answer.read(2))[0]


def _batch(record: RawRecord) -> bytes:
    fields = bytes(3) + _sized(record.key) + _sized(record.value) + _varint(len(record.headers))
    fields += b"".join(_sized(name) + _sized(value) for name, value in record.headers)
    checked = struct.pack(">hiqqqhii", 0, 0, record.timestamp, record.timestamp, -1, -1, -1, 1)
    checked += _sized(fields)
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked


def _sized(data: bytes | None) -> bytes:
    return _varint(-1) if data is None else _varint(len(data)) + data


def _varint(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), b""
    while rest > 0x7F:
        rest, encoded = rest >> 7, encoded + bytes([rest & 0x7F | 0x80])
    return encoded + bytes([rest])


def _crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF
