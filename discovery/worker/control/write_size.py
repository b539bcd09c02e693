"""How much one write to the store may carry. No IO, and time is passed in."""

from dataclasses import dataclass

CLAIM_BYTES = 400
"""About what a partition's commit weighs."""

_TARGET_SECONDS = 2.5  # A quarter of a transaction's timeout, and half a heartbeat.
_ROUND_TRIPS = 6  # Of a transaction, with the read before it.
_LEAST = 2**16
# A quota lets ten seconds' worth through at once. Growing slowly keeps the write that finally
# meets it small enough to finish.
_GROWTH = 1.25


@dataclass(slots=True)
class WriteSize:
    """Follows the link and the broker's quota, so that every write ends in good time."""

    limit: int = 2**20
    _proven: int = 2**20  # The limit before any failures, which an outage causes at every size.

    def note_success(self, size: int, seconds: float, round_trip: float = 0.0) -> None:
        # A smaller write would take as many round trips.
        seconds -= min(_ROUND_TRIPS * round_trip, 2 * _TARGET_SECONDS, 0.9 * seconds)
        if seconds > _TARGET_SECONDS:
            self._shrink_to(size * _TARGET_SECONDS / seconds)
            self._proven = self.limit
        elif 2 * size >= self.limit and seconds * _GROWTH < _TARGET_SECONDS:
            regained = min(self._proven, 4 * self.limit, size * _TARGET_SECONDS / (seconds or 1e-9))
            self.limit = int(max(self.limit * _GROWTH, regained))
            self._proven = max(self._proven, size)

    def note_failure(self, size: int) -> None:
        self._shrink_to(size / 2)

    def _shrink_to(self, size: float) -> None:
        if size > _LEAST / 2:  # A write smaller than any limit says nothing about the limit.
            self.limit = max(_LEAST, min(self.limit, int(size)))
