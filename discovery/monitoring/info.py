"""The info file's names and format."""

import json
import os
import re
from collections.abc import Iterable, Iterator

from discovery.model.address import Address
from discovery.model.errors import ConfigError
from discovery.monitoring.health import Reading
from discovery.monitoring.measures import MEASURES, lags

Pair = tuple[str, object]

TEXT_NAMES = frozenset(
    {"instance", "shard", "rule", "group", "subscription", "state", "error", "waiting_on"}
    | {"transports_http_host"}
)
NUMBER_NAMES = frozenset(
    {"format", "pid", "shard_index", "shard_count", "lag"}
    | {"time_started", "time_updated", "time_interval"}
    | {"transports_http_port", "transports_hints_port"}
    | {measure.name for measure in MEASURES}
)
NAMES = TEXT_NAMES | NUMBER_NAMES | {"partition"}

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,199}")
_MOST_VALUES, _LONGEST_VALUE = 1000, 4096


class Published:
    """The application's own pairs. Any thread may use it, since each change is one atomic step."""

    def __init__(self) -> None:
        self._values: dict[str, list[str]] = {}

    def put(self, name: str, value: str | float | None, *, append: bool) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ConfigError(
                f"{name!r} is not a name to publish: use up to 200 letters, digits and _, "
                "as in app_version"
            )
        if name in NAMES:
            raise ConfigError(f"the worker publishes {name!r} itself: use one such as app_{name}")
        # Any other object's text may hold more than its owner meant to show.
        if not isinstance(value, str | int | float | None) or len(str(value)) > _LONGEST_VALUE:
            raise ConfigError(
                f"the value of {name!r} must be a number, or up to {_LONGEST_VALUE} characters"
            )
        if value is None:
            if not append:
                self._values.pop(name, None)
            return
        kept = (values for other, values in self._values.copy().items() if append or other != name)
        if sum(map(len, kept)) >= _MOST_VALUES:
            raise ConfigError(
                f"an application may publish {_MOST_VALUES} values: replace or remove some"
            )
        if append:
            self._values.setdefault(name, []).append(str(value))
        else:
            self._values[name] = [str(value)]

    def __iter__(self) -> Iterator[Pair]:
        return ((name, value) for name, each in self._values.copy().items() for value in each[:])


def describe(
    reading: Reading, http: Address | None, started: float, now: float, interval: float
) -> Iterator[Pair]:
    """The worker's own pairs. A value of None stands for no line."""
    status = reading.status
    known = lags(status)
    yield from {
        "format": 1,
        "instance": status.instance,
        "pid": os.getpid(),
        "shard": status.shard,
        "shard_index": status.shard.index,
        "shard_count": status.shard.count,
        "rule": status.rule,
        "group": status.group,
        "subscription": status.topics,
        "state": status.state,
        "error": status.error,
        "waiting_on": reading.waiting_on,
        "time_started": started,
        "time_updated": now,
        "time_interval": interval,
        "transports_http_host": http and http.host,
        "transports_http_port": http and http.port,
        "transports_hints_port": status.hints and status.hints.port,
        "lag": sum(known.values()) if known else None,
    }.items()
    yield from ((measure.name, measure.read(reading)) for measure in MEASURES)
    yield from (("partition", f"{p.partition.topic}:{p.partition.id}") for p in status.partitions)


def encode(pairs: Iterable[Pair]) -> str:
    return "".join([f"{name} {_encode(value)}\n" for name, value in pairs if value is not None])


def decode(text: str) -> dict[str, list[str]]:
    """Each name's values, in order. Raises `ValueError` for a value that is badly quoted."""
    pairs: dict[str, list[str]] = {}
    for line in filter(None, text.splitlines()):
        name, _, value = line.partition(" ")
        pairs.setdefault(name, []).append(json.loads(value) if value.startswith('"') else value)
    return pairs


def _encode(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:.3f}" if isinstance(value, float) else f"{value:d}"
    text = str(value)
    is_plain = text and text.isprintable() and text == text.strip() and not text.startswith('"')
    return text if is_plain else json.dumps(text)
