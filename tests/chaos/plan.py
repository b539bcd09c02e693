"""What a run is asked to do, and the names that the harness and its workers agree on."""

from dataclasses import dataclass

_POISON_EVERY = 5000
_FIRST_POISON = 100


@dataclass(frozen=True)
class Plan:
    seconds: float
    seed: int
    exactly_once: bool = False
    plants: tuple[str, ...] = ()
    idle_topics: int = 0
    group: str = "chaos"
    """Topic names begin with it too, so that runs can follow each other on one cluster."""

    @property
    def input_prefix(self) -> str:
        return f"{self.group}-tenant-"

    @property
    def result_topic(self) -> str:
        return f"{self.group}-results"

    @property
    def dead_letter_topic(self) -> str:
        return f"{self.group}-dead-letters"


def is_poison(offset: int) -> bool:
    """Whether an exactly-once worker's handler fails on the record at this offset."""
    return offset % _POISON_EVERY == _FIRST_POISON
