"""How fast each shard's commits advance."""

from collections import defaultdict, deque

from discovery.cli.fleet.report import Report

_WINDOW = 10.0  # Workers commit about once a second, so a short window would flicker.


class Rates:
    def __init__(self) -> None:
        self._past: deque[tuple[float, dict[tuple[str, int], int | None]]] = deque()

    def update(self, report: Report, now: float) -> dict[str, float]:
        """Offsets a second, by shard. Empty the first time."""
        past = self._past
        while len(past) > 1 and now - past[0][0] > _WINDOW:
            past.popleft()
        rates = defaultdict[str, float](float)
        if past and now > past[0][0]:
            then, before = past[0]
            for row in report.partitions:
                earlier = before.get((row.topic, row.partition))
                if row.shard and row.committed is not None and earlier is not None:
                    rates[row.shard] += max(0, row.committed - earlier) / (now - then)
        past.append((now, {(row.topic, row.partition): row.committed for row in report.partitions}))
        return dict(rates)
