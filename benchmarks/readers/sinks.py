"""What is done with the values. Each sink prints lines of words for the benchmark to read."""

import os
import sys
import time
from itertools import pairwise
from pathlib import Path

_PID = os.getpid()  # Taken before a reader can fork.


def sink_for(job):
    if not job.records:
        return SlowDelays(job.nap) if job.nap else Delays()
    if job.stall:
        return Stall(job)
    return Window(job.records, job.seconds) if job.seconds else Count(job.records)


class Count:
    """Times the first record to the last, then ends the process."""

    def __init__(self, total: int) -> None:
        self._total, self._seen, self._first, self._began = total, 0, 0, 0.0

    def __call__(self, values: list) -> None:
        if not self._seen and values:
            self._first, self._began = len(values), time.perf_counter()
        self._seen += len(values)
        if self._seen >= self._total:
            _finish((self._seen - self._first) / (time.perf_counter() - self._began), self._seen)


class Window:
    """Like `Count`, but ends at a time limit if that comes first."""

    def __init__(self, total: int, seconds: float) -> None:
        self._total, self._seconds, self._seen = total, seconds, 0
        self._marks: list[tuple[float, int]] = []

    def __call__(self, values: list) -> None:
        if not values:
            return
        now, marks, before = time.perf_counter(), self._marks, self._seen
        self._seen += len(values)
        if marks and (self._seen >= self._total or now - marks[0][0] >= self._seconds):
            _finish(rate_of_whole_bursts([*marks, (now, before)]), self._seen)
        if not marks or now - marks[-1][0] > 0.001:  # A mark for each record would weigh too much.
            marks.append((now, before))


def rate_of_whole_bursts(marks: list[tuple[float, int]]) -> float:
    """Each mark is a time at which records came, and how many had come before.

    The first record begins a burst, so the count must also end where one begins. That is after
    the last long pause: one at least half as long as any in the last third of the time.
    """
    began, ended = marks[0][0], marks[-1][0]
    pauses = [
        (now - earlier, now, count)
        for (earlier, _), (now, count) in pairwise(marks)
        if now >= ended - (ended - began) / 3
    ]
    longest, _, _ = max(pauses)
    now, count = max((now, count) for pause, now, count in pauses if pause >= longest / 2)
    return count / (now - began)


class Stall:
    """Sleeps once, and reads on for a while. A third of the backlog is always left to prefetch."""

    def __init__(self, job) -> None:
        self._job, self._seen, self._began, self._resumed = job, 0, 0.0, 0.0

    def __call__(self, values: list) -> None:
        if not values:
            return
        job, now = self._job, time.perf_counter()
        self._began = self._began or now
        self._seen += len(values)
        due = now - self._began >= job.stall_after or self._seen >= job.records * 2 / 3
        if due and not self._resumed:
            time.sleep(job.stall)
            self._resumed = time.perf_counter()
        if self._resumed and (self._seen >= job.records or now - self._resumed >= job.seconds):
            _finish(0, self._seen)


class Delays:
    """Each value is a label and the monotonic time from which its delay counts."""

    def __call__(self, values: list) -> None:
        now = time.monotonic()
        for label, since in map(bytes.split, values):
            sys.stdout.write(f"{label.decode()} {now - float(since)}\n")
        sys.stdout.flush()


class SlowDelays:
    """Sleeps for each value, and prints the delay of those that have a label."""

    def __init__(self, nap: float) -> None:
        self._nap, self._delays, self._began = nap, Delays(), False

    def __call__(self, values: list) -> None:
        if not self._began:
            self._began = True
            print("began", flush=True)
        for value in values:
            if b" " in value:
                self._delays([value])
            time.sleep(self._nap / 1000)


def _finish(rate: float, records: int) -> None:
    # Not getrusage, whose peak starts at the parent's.
    peak = Path(f"/proc/{_PID}/status").read_text().split("VmHWM:")[1].split()[0]
    print(f"done {rate} {int(peak) / 1024} {records}\n", end="", flush=True)
    os._exit(0)
