"""Readers of a stream of bytes. Their sinks get a range as long as the values would be."""

import os
import socket
import sys
from pathlib import Path


def command(job, sink):
    """This process becomes `consume --values`, and a child counts its lines of equal length."""
    output, into_output = os.pipe()
    if os.fork():
        os.dup2(into_output, sys.stdout.fileno())
        program = Path(sys.executable).with_name("partition-discovery")
        options = ["-b", job.servers, "--pattern", job.pattern, "-G", job.group]
        os.execv(program, [program, "consume", *options, "--values", "--quiet"])
    os.close(into_output)
    buffer = bytearray(2**20)
    received = os.readv(output, [buffer])
    line, rest = buffer.index(b"\n") + 1, 0
    while received:
        lines, rest = divmod(rest + received, line)
        sink(range(lines))
        received = os.readv(output, [buffer])


def stream(job, sink):
    """A plain socket, on which each byte counts as a record."""
    host, port = job.servers.split(":")
    buffer = bytearray(2**20)
    with socket.create_connection((host, int(port))) as connection:
        while received := connection.recv_into(buffer):
            sink(range(received))
