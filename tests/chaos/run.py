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

from discovery.runtime.waiting import in_background
from tests.brokers import ProxiedCluster
from tests.chaos.checker import Ends, Verdict
from tests.chaos.evidence import Journals, OutputTopics
from tests.chaos.faults import Faults
from tests.chaos.fleet import Fleet
from tests.chaos.plan import Plan
from tests.chaos.traffic import Traffic

BROKER_SETTINGS = {"auto.create.topics.enable": "false"}
PATIENCE = 90
"""A record that waits longer for its delivery, in seconds, is a hang."""


@dataclass
class Outcome:
    plan: Plan
    faults: Counter[str]
    acknowledged: int
    longest_wait: float
    verdict: Verdict


def run(cluster: ProxiedCluster, folder: Path, plan: Plan) -> Outcome:
    evidence = OutputTopics(cluster, plan) if plan.exactly_once else Journals(folder)
    with closing(evidence), closing(Fleet(cluster.servers, folder, plan)) as fleet:
        return _Run(plan, cluster, fleet, evidence).play()


class _Run:
    def __init__(
        self, plan: Plan, cluster: ProxiedCluster, fleet: Fleet, evidence: Journals | OutputTopics
    ) -> None:
        self._plan, self._cluster, self._fleet, self._evidence = plan, cluster, fleet, evidence
        self._checker, self._traffic = evidence.checker, Traffic(cluster.direct_servers)
        self._faults = Faults(plan, cluster, fleet, self._traffic, self._checker)
        self._awaited: deque[tuple[float, Ends]] = deque()
        self._longest_wait = 0.0
        self._problems: list[str] = []

    def play(self) -> Outcome:
        plan, faults, checker, traffic = self._plan, self._faults, self._checker, self._traffic
        threads = [
            in_background(partial(inject, Random(f"{plan.seed} {inject.__name__}")))
            for inject in (faults.on_workers, faults.on_brokers, faults.on_links, faults.on_topics)
        ]
        try:
            self._watch(lambda: any(thread.done() for thread in threads), plan.seconds)
        finally:
            faults.over.set()
        self._watch(until=lambda: all(thread.done() for thread in threads))
        for thread in threads:
            thread.result()
        for topic in faults.living:
            traffic.end(topic)
        self._watch(until=lambda: not checker.behind(self._due()))
        if self._problems:
            self._problems.append("cut short: what was still to be read counts as lost")
        else:
            self._problems = self._fleet.stop() or self._uncommitted()
        self._fleet.close()  # After a problem they still run, and the evidence would have no end.
        self._problems += self._evidence.read_to_end()
        verdict = checker.verdict(traffic.ends(), faults.doomed_at)
        verdict.problems[:0] = self._problems
        return Outcome(plan, faults.injected, traffic.acknowledged, self._longest_wait, verdict)

    def _watch(self, until: Callable[[], bool], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while not (self._problems or until()) and time.monotonic() < deadline:
            time.sleep(0.05)
            self._traffic.keep_pace()
            self._evidence.read()
            self._problems += self._fleet.crashes() + self._hangs()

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
        # More kills could keep a sound worker from ever committing, or cure one that hangs.
        self._faults.spare_workers = waited > PATIENCE / 3
        return [f"hang: {log} is {PATIENCE} s behind" for log in behind if waited > PATIENCE]

    def _uncommitted(self) -> list[str]:
        commits = self._cluster.committed(self._plan.group)
        committed = {key: offset for key, (offset, _) in commits.items()}
        return [
            f"not committed: {log} ends at {end}, but a restart would begin at {offset}"
            for log, end in self._due().items()
            if (offset := committed.get((log.topic, log.partition), 0)) < end
        ]
