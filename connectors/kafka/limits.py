"""Finding out by trial what a broker and a link will take. No IO, and time is passed in."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

_TRY_LARGER_AFTER = 600.0
_COMPRESSIONS = (("zstd", 3), ("zstd", 12), ("gzip", 9))


@dataclass(slots=True)
class Timeout:
    """Short, so as to get away from a frozen broker, and longer while a slow link needs it."""

    least: float
    most: float
    seconds: float = field(init=False)

    def __post_init__(self) -> None:
        self.seconds = self.least

    def note_answer(self, took: float) -> None:
        self.seconds = min(self.most, max(self.least, 3 * took))

    def note_timeout(self) -> None:
        self.seconds = min(self.most, 2 * self.seconds)


class RequestSize:
    """How many partitions' offsets go into one request."""

    MOST = 1000  # The client matches answers to questions in quadratic time.

    def __init__(self) -> None:
        self._count = self.MOST
        self._until = math.inf

    def at(self, now: float) -> int:
        return self._count if now < self._until else self.MOST

    def note_too_many(self, count: int, now: float) -> None:
        self._count, self._until = max(1, count // 2), now + _TRY_LARGER_AFTER


class Batching:
    """A producer's batch size and compression, which give way when a topic refuses a batch."""

    def __init__(self, batch_size: int) -> None:
        self.settings: dict[str, int | str] = {}
        self._batch_size = batch_size
        self._compressions = list(_COMPRESSIONS)

    def give_way(self, refused: Collection[int]) -> bool:
        """Given the sizes of the records refused as too large, say if there is more to try."""
        together = [size for size in refused if size < self._batch_size]
        if len(together) > 1:
            self._batch_size = max(1, min(self._batch_size, sum(together)) // 2)
            self.settings["batch.size"] = self._batch_size
        elif self._compressions:  # It may have fitted its own topic only when compressed.
            kind, level = self._compressions.pop(0)
            self.settings |= {"compression.codec": kind, "compression.level": level}
        else:
            return False
        return True
