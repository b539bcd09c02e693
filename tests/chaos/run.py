"""One run: write and inject faults, heal, let the workers catch up, and judge."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

from discovery.waiting import in_background
from tests.brokers import Cluster
from tests.chaos.checker import Checker, Ends, Verdict
from tests.chaos.faults import Faults
from tests.chaos.fleet import Fleet
from tests.chaos.traffic import Traffic
from tests.chaos.worker import GROUP

PATIENCE = 90
"""A record that waits longer for its delivery, in seconds, is a hang."""


@dataclass
class Outcome:
    faults: Counter[str]
    acknowledged: int
    replayed: int
    disorders: int
    longest_wait: float
    verdict: Verdict


def run(cluster: Cluster, folder: Path, seconds: float, seed: int, plant: str | None) -> Outcome:
    with closing(Fleet(cluster.servers, folder, plant)) as fleet:
        return _Run(cluster, fleet).play(seconds, seed)


class _Run:
    def __init__(self, cluster: Cluster, fleet: Fleet) -> None:
        self._cluster, self._fleet = cluster, fleet
        self._checker, self._traffic = Checker(), Traffic(cluster.servers)
        self._faults = Faults(cluster, fleet, self._traffic, self._checker)
        self._awaited: deque[tuple[float, Ends]] = deque()
        self._longest_wait = 0.0
        self._problems: list[str] = []

    def play(self, seconds: float, seed: int) -> Outcome:
        faults, checker, traffic = self._faults, self._checker, self._traffic
        threads = [
            in_background(partial(inject, Random(f"{seed} {inject.__name__}")))
            for inject in (faults.on_workers, faults.on_brokers, faults.on_topics)
        ]
        try:
            self._watch(until=lambda: any(thread.done() for thread in threads), seconds=seconds)
        finally:
            faults.over.set()
        self._watch(until=lambda: all(thread.done() for thread in threads))
        for thread in threads:
            thread.result()
        for topic in faults.living:
            traffic.end(topic)
        self._watch(until=lambda: not checker.behind(self._due()))
        if not self._problems:
            self._problems = self._fleet.stop() or self._uncommitted()
        self._read_journals()
        verdict = checker.verdict(traffic.ends(), faults.doomed_at)
        verdict.problems[:0] = self._problems
        counts = (traffic.acknowledged, checker.replayed, len(checker.disorders))
        return Outcome(faults.injected, *counts, self._longest_wait, verdict)

    def _watch(self, until: Callable[[], bool], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while not (self._problems or until()) and time.monotonic() < deadline:
            time.sleep(0.05)
            self._traffic.keep_pace()
            self._read_journals()
            self._problems += self._fleet.crashes() + self._hangs()

    def _read_journals(self) -> None:
        for delivery in self._fleet.deliveries():
            self._checker.deliver(*delivery)

    def _due(self, ends: Ends | None = None) -> Ends:
        """Without the deleted logs, which were read as far as is due before they went."""
        ends = self._traffic.ends() if ends is None else ends
        return {log: end for log, end in ends.items() if log not in self._faults.doomed_at}

    def _hangs(self) -> list[str]:
        now, awaited = time.monotonic(), self._awaited
        awaited.append((now, self._due()))
        while awaited and not (behind := self._checker.behind(self._due(awaited[0][1]))):
            awaited.popleft()
        waited = now - awaited[0][0] if awaited else 0
        self._longest_wait = max(self._longest_wait, waited)
        return [f"hang: {log} is {PATIENCE} s behind" for log in behind if waited > PATIENCE]

    def _uncommitted(self) -> list[str]:
        committed = {key: offset for key, (offset, _) in self._cluster.committed(GROUP).items()}
        return [
            f"not committed: {log} ends at {end}, but a restart would begin at {offset}"
            for log, end in self._due().items()
            if (offset := committed.get((log.topic, log.partition), 0)) < end
        ]
