"""A rate limit. Time is passed in."""


class Allowance:
    """A token bucket that holds one second's worth, and may be overdrawn."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._full_at = float("-inf")

    def spend(self, amount: float, now: float) -> None:
        self._full_at = max(self._full_at, now) + amount / self._per_second

    def wait(self, now: float) -> float:
        """The seconds until there is something to spend."""
        return max(0.0, self._full_at - 1 - now)
