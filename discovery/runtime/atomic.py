"""State that threads share without a lock.

Ctrl-C can be raised just after a lock is acquired, and then nothing releases it. Each change here
is one operation on a built-in dict, which either happens or does not, also without the GIL.
"""

from threading import get_ident
from typing import TypeVar

T = TypeVar("T")


class SetOnce(dict[int, T]):
    """A value that the first caller of `set` decides."""

    __slots__ = ()

    def set(self, value: T) -> bool:
        """Say whether it now holds this very value."""
        return self.setdefault(0, value) is value

    @property
    def value(self) -> T | None:
        return self.get(0)


class Total:
    """A sum to which any thread may add, since each keeps a part of its own."""

    def __init__(self) -> None:
        self._parts: dict[int, int] = {}

    def add(self, amount: int) -> None:
        thread = get_ident()
        self._parts[thread] = self._parts.get(thread, 0) + amount

    def __int__(self) -> int:
        return sum(self._parts.copy().values())


def pop_all(items: set[T]) -> list[T]:
    """Empty a set to which other threads go on adding. Only one thread may call this for it."""
    return [items.pop() for _ in range(len(items))]
