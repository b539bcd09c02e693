"""What the demo produced, and who read it."""

import time
from dataclasses import dataclass, field

from discovery import Partition


@dataclass
class Account:
    """One partition's records."""

    produced: list[bytes] = field(default_factory=list)
    read: list[bytes | None] = field(default_factory=list)
    readers: set[int] = field(default_factory=set)
    first_read: float | None = None

    def note_read(self, reader: int, values: list[bytes | None]) -> None:
        self.first_read = self.first_read or time.monotonic()
        self.readers |= {reader}
        self.read += values

    @property
    def is_right(self) -> bool:
        """Every record was read once, in order, by one worker."""
        return self.read == self.produced and len(self.readers) == 1


class Tally:
    """Written by the play and the workers, while the view reads it."""

    def __init__(self) -> None:
        self._accounts: dict[Partition, Account] = {}

    def __getitem__(self, partition: Partition) -> Account:
        return self._accounts.setdefault(partition, Account())

    def accounts(self) -> dict[Partition, Account]:
        return self._accounts.copy()

    @property
    def produced(self) -> int:
        return sum(len(account.produced) for account in self.accounts().values())

    @property
    def read(self) -> int:
        return sum(len(account.read) for account in self.accounts().values())

    def wrong(self) -> list[Partition]:
        return [partition for partition, account in self.accounts().items() if not account.is_right]
