"""Which worker of how many."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from discovery.model.errors import ConfigError
from discovery.model.shard_env import find_place


@dataclass(frozen=True, order=True, slots=True)
class Shard:
    """Worker `index` of `count`, counted from 0."""

    index: int
    count: int

    def __post_init__(self) -> None:
        if type(self.index) is not int or type(self.count) is not int:
            raise ConfigError(
                f"a shard's index and count are integers, not {self.index!r} and {self.count!r}"
            )
        if self.count < 1:
            raise ConfigError(f"shard {self}: the count must be at least 1")
        if not 0 <= self.index < self.count:
            raise ConfigError(f"shard {self}: the index must be from 0 to {self.count - 1}")

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `INDEX/COUNT`, such as `0/4`."""
        try:
            index, count = map(int, text.split("/"))
        except ValueError:
            raise ConfigError(f"{text!r} is not a shard: write INDEX/COUNT, such as 0/4") from None
        return cls(index, count)

    @classmethod
    def from_env(cls, environ: Mapping[str, str] | None = None) -> Self:
        """Read `SHARD_INDEX` and `SHARD_COUNT`, or else what Kubernetes, SLURM or torchrun set.

        Raises `ConfigError` rather than guess: when there is no count, or two schedulers disagree.
        """
        place = find_place(os.environ if environ is None else environ)
        try:
            return cls(place.number, place.total)
        except ConfigError as error:
            raise ConfigError(f"{error} (it comes from {place.origin})") from None
