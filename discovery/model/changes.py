"""What one round of discovery found."""

from dataclasses import dataclass, field

from discovery.model.partition import Partition, Unavailable


@dataclass(frozen=True, slots=True)
class Changes:
    """To follow them, stop reading `removed`, then start reading `added`. All are sorted."""

    added: tuple[Partition, ...] = ()
    """This shard's new partitions, those of recreated topics included."""
    removed: tuple[Partition, ...] = ()
    """This shard's partitions that are gone, with their topic or alone, under their old ids."""
    recreated: tuple[str, ...] = ()
    """Topics whose id has changed."""
    deleted: tuple[str, ...] = ()
    """Topics that have now been missing for the whole grace period."""
    missing: tuple[str, ...] = ()
    """Topics that are named, or were seen before, and are absent. Repeated every round."""
    unavailable: tuple[Unavailable, ...] = ()
    """Topics that could not be described. Repeated every round."""
    grown: tuple[str, ...] = field(default=(), compare=False)
    """Topics with new partitions, whichever shard owns them. It takes no part in equality."""
