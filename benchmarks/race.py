"""Several readers on one backlog."""

from statistics import median

from benchmarks.contenders import BARE, Contender


def warm_up(job: dict) -> None:
    """Read the backlog once, so that the first contender does not meet a cold broker."""
    with BARE.start(**job) as running:
        running.wait_for("done")


class Race:
    """Contenders take turns, round after round, so that all meet the same noise."""

    def __init__(self, cluster, job: dict, contenders: list[Contender], runs: int) -> None:
        self.rates = {contender.label: [] for contender in contenders}
        self.peaks = {contender.label: [] for contender in contenders}
        self.broker_cpu = {contender.label: [] for contender in contenders}
        for turn in range(runs):
            for contender in contenders[:: -1 if turn % 2 else 1]:
                cpu = cluster.cpu_seconds()
                with contender.start(**job) as running:
                    rate, peak, records = running.wait_for("done", timeout=300)
                self.rates[contender.label].append(rate)
                self.peaks[contender.label].append(peak)
                self.broker_cpu[contender.label].append((cluster.cpu_seconds() - cpu) / records)

    def rate(self, contender: Contender) -> float:
        return median(self.rates[contender.label])

    def ratio(self, contender: Contender, other: Contender) -> str:
        pairs = zip(self.rates[contender.label], self.rates[other.label], strict=True)
        return f"{median(mine / theirs for mine, theirs in pairs):.2f}"

    def peak(self, contender: Contender) -> str:
        return f"{max(self.peaks[contender.label]):.0f}"
