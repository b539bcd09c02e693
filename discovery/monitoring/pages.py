"""What the HTTP endpoints answer."""

import json
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from prometheus_client import CollectorRegistry, generate_latest

from discovery.model.status import ChannelStatus
from discovery.monitoring.health import Reading

PATHS = ("/metrics", "/metrics.json", "/healthz", "/readyz")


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
