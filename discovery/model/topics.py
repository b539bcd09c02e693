"""Which topics to read."""

import hashlib
import re
from dataclasses import dataclass
from typing import Self

from discovery.model.errors import ConfigError

_INTERNAL = "__"


@dataclass(frozen=True, slots=True)
class Topics:
    """A subscription. Make one with `named` or `matching`."""

    names: frozenset[str] = frozenset()
    pattern: re.Pattern[str] | None = None
    exclude: re.Pattern[str] | None = None

    def __post_init__(self) -> None:
        if bool(self.names) == (self.pattern is not None):
            raise ConfigError("give either at least one topic name or a pattern")

    @classmethod
    def named(cls, *names: str) -> Self:
        """These topics, whether or not they exist yet."""
        for name in names:
            if not isinstance(name, str) or not name:
                raise ConfigError(f'{name!r} is not a topic name: write Topics.named("a", "b")')
        return cls(names=frozenset(names))

    @classmethod
    def matching(
        cls, pattern: str | re.Pattern[str], exclude: str | re.Pattern[str] | None = None
    ) -> Self:
        """Every topic whose whole name matches `pattern` and not `exclude`.

        Internal topics, whose names begin with two underscores, match only a pattern that
        begins the same way.
        """
        return cls(pattern=_compile(pattern), exclude=_compile(exclude) if exclude else None)

    def __contains__(self, topic: str) -> bool:
        if self.pattern is None:
            return topic in self.names
        if topic.startswith(_INTERNAL) and not self.pattern.pattern.startswith(_INTERNAL):
            return False
        return bool(self.pattern.fullmatch(topic)) and not (
            self.exclude and self.exclude.fullmatch(topic)
        )

    def __str__(self) -> str:
        if self.pattern is None:
            return ",".join(sorted(self.names))
        excluded = f" except /{self.exclude.pattern}/" if self.exclude else ""
        return f"/{self.pattern.pattern}/{excluded}"

    @property
    def fingerprint(self) -> str:
        """A short digest, equal in every process for equal subscriptions."""
        return hashlib.blake2b(ascii(str(self)).encode(), digest_size=4).hexdigest()


def _compile(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    if not pattern:
        raise ConfigError("an empty pattern matches no topic: use .* for all of them")
    try:
        compiled = re.compile(pattern)
        compiled.match("")  # One made from bytes fails only on use.
    except (re.error, TypeError, OverflowError) as error:
        raise ConfigError(
            f"{pattern!r} is not a regular expression ({error}): write one such as 'tenant-.*'"
        ) from None
    return compiled
