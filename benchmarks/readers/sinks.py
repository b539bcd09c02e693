"""What is done with the values. Both print lines of words for the benchmark to read."""

import os
import sys
import time
from pathlib import Path


class Count:
    """Times the first record to the last, then ends the process."""

    def __init__(self, total: int, stall: float) -> None:
        self._total, self._stall, self._seen, self._first, self._began = total, stall, 0, 0, 0.0

    def __call__(self, values: list) -> None:
        if not self._seen and values:
            time.sleep(self._stall)
            self._first, self._began = len(values), time.perf_counter()
        self._seen += len(values)
        if self._seen >= self._total:
            rate = (self._seen - self._first) / (time.perf_counter() - self._began)
            # Not getrusage, whose peak starts at the parent's.
            peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
            print("done", rate, int(peak) / 1024, flush=True)
            os._exit(0)


class Delays:
    """Each value is a label and the monotonic time from which its delay counts."""

    def __call__(self, values: list) -> None:
        now = time.monotonic()
        for label, since in map(bytes.split, values):
            sys.stdout.write(f"{label.decode()} {now - float(since)}\n")
        sys.stdout.flush()
