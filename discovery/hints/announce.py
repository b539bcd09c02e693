"""Lets whoever creates or grows a topic tell the workers."""

import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from discovery.hints.framing import LONGEST_NAME, encode, is_sendable
from discovery.hints.peer import MOST_AT_ONCE, Peer, parse_peers, peers_of
from discovery.model.errors import ConfigError, SourceError, TransientError
from discovery.model.topics import Topics
from discovery.model.tuning import require_positive
from discovery.runtime.waiting import in_background, retry_for
from discovery.source import Source

_CLAIMS_TIMEOUT = 10


@dataclass(frozen=True, slots=True)
class Notified:
    reached: tuple[str, ...]
    """The peers that took the bytes. The protocol has no reply, so no more is known."""
    failed: Mapping[str, str]
    """The others, each with the reason."""


def notify(
    topics: str | Iterable[str],
    *,
    peers: str | Iterable[str] = (),
    source: Source[Any] | None = None,
    timeout: float = 2.0,
) -> Notified:
    """Ask `peers`, and the live workers of `source`'s group, to look at `topics` now.

    Peers are told side by side, with `timeout` seconds each. One that cannot be reached is
    reported and raises nothing, since it will find the change by polling.
    """
    names, targets = _check_names(topics), parse_peers(peers)
    require_positive("timeout", timeout)
    if source is not None:
        targets = list(dict.fromkeys([*targets, *_workers_of(source, names)]))
    elif not targets:
        raise ConfigError("say whom to notify: peers (--peers), or a source with a group (-b, -G)")
    payloads = {version: encode(names, version) for version in (1, 2)}
    failed: dict[str, str] = {}
    for start in range(0, len(targets), MOST_AT_ONCE):
        failed |= _tell(targets[start : start + MOST_AT_ONCE], payloads, min(timeout, 3600))
    return Notified(tuple(str(peer) for peer in targets if str(peer) not in failed), failed)


def _check_names(topics: str | Iterable[str]) -> list[str]:
    many = isinstance(topics, Iterable) and not isinstance(topics, str | bytes)
    names: list[Any] = list(topics) if many else [topics]
    if not names:
        raise ConfigError("name at least one topic (-t TOPIC)")
    for name in names:
        if not is_sendable(name):
            raise ConfigError(
                f"{name!r:.80} is not a topic name: a hint is 1 to {LONGEST_NAME} bytes "
                "of printable text"
            )
    return list(dict.fromkeys(names))


def _workers_of(source: Source[Any], names: Sequence[str]) -> list[Peer]:
    from discovery.group.members import live_owners  # Workers start faster without these two.
    from discovery.group.survey import Survey

    if not isinstance(source, Source):
        raise ConfigError("source is not valid: pass something like KafkaSource({...})")
    survey, now = Survey(source, Topics.named(*names)), time.time()
    with survey.connected():
        try:
            commits = retry_for(_CLAIMS_TIMEOUT)(survey.store.read_all)
        except TransientError as error:
            raise SourceError(f"cannot find the workers of {source.group!r}: {error}") from None
    return peers_of(live_owners(commits.values(), now))


def _tell(
    peers: Sequence[Peer], payloads: Mapping[int, list[bytes]], timeout: float
) -> dict[str, str]:
    deadline = time.monotonic() + timeout

    def write(peer: Peer) -> None:
        for payload in payloads[peer.version]:
            peer.write(payload, deadline)

    writes = {peer: in_background(partial(write, peer), "hint-writer") for peer in peers}
    wait(writes.values(), timeout)  # A DNS look-up keeps to no deadline by itself.
    errors = {peer: w.exception() if w.done() else "timed out" for peer, w in writes.items()}
    return {str(p): getattr(e, "strerror", None) or str(e) for p, e in errors.items() if e}
