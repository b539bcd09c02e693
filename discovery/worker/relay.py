"""How the reader thread makes way for an application that keeps up with a backlog."""

import threading
from collections.abc import Callable

from discovery.runtime.waiting import Notifier

_FIRST_OFFER = 0.002  # An application that is not back by then is better served by reading ahead.


class Relay:
    """Lets the application's thread run `work` in the reader thread's place, never beside it.

    Only one Python thread runs at a time, so a second one adds no speed. It only moves every
    record from one processor's cache to another's.
    """

    def __init__(self, work: Callable[[], bool]) -> None:
        self._work = work
        self._lock = threading.Lock()
        self._notifier = Notifier()
        self._offered = self._accepted = False

    def offer(self, longest: float) -> None:
        """Rest until `work` finds nothing to do, or for `longest` seconds at most."""
        self._offered, self._accepted = True, False
        self._notifier.wait_for(self._is_handed_back, min(longest, _FIRST_OFFER))
        if self._accepted:
            self._notifier.wait_for(self._is_handed_back, longest - _FIRST_OFFER)
        with self._lock:
            self._offered = False

    def accept(self) -> bool:
        """Run `work` if it is on offer, and say whether it did anything."""
        if not self._offered:
            return False
        with self._lock:
            if self._offered and self._work():
                self._accepted = True
                return True
            self._offered = False
        self._notifier.notify()
        return False

    def _is_handed_back(self) -> bool:
        return not self._offered
