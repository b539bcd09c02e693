"""Everything a worker was asked to do, checked."""

from dataclasses import dataclass, replace
from typing import Generic, Literal, get_args

from discovery.discoverer import check_share
from discovery.model.bounds import End, Start
from discovery.model.claim import Owner
from discovery.model.errors import ConfigError
from discovery.model.record import R
from discovery.model.shard import Shard
from discovery.model.topics import Topics
from discovery.model.tuning import Tuning, require_positive
from discovery.ownership import Rule, name_of
from discovery.source import Source

OnDataLoss = Literal["fail", "continue"]

_LONGEST_CLAIMED_SUBSCRIPTION = 200


@dataclass(frozen=True)
class WorkerConfig(Generic[R]):
    source: Source[R]
    topics: Topics
    shard: Shard
    rule: Rule
    start: Start
    end: End | None
    on_data_loss: OnDataLoss
    discovery_interval: float
    tuning: Tuning

    def __post_init__(self) -> None:
        check_share(self.topics, self.shard, self.rule)
        require_positive("discovery_interval", self.discovery_interval)
        for name, valid, example in (
            ("source", isinstance(self.source, Source), "KafkaSource({...})"),
            ("start", isinstance(self.start, Start), "Start.earliest()"),
            ("end", isinstance(self.end, End | None), "End.latest()"),
            ("tuning", isinstance(self.tuning, Tuning), "Tuning(batch_size=100)"),
            ("on_data_loss", self.on_data_loss in get_args(OnDataLoss), '"fail" or "continue"'),
        ):
            if not valid:
                # The value is left out: a settings dict in the wrong place may hold a password.
                raise ConfigError(f"{name} is not valid: pass something like {example}")

    def owner(self, instance: str) -> Owner:
        """How a worker with this configuration appears in its claims."""
        topics, heartbeat = self.topics, self.tuning.heartbeat_interval
        owner = Owner(instance, self.shard, name_of(self.rule), topics.fingerprint, heartbeat)
        if len(ascii(str(topics))) > _LONGEST_CLAIMED_SUBSCRIPTION:
            return owner
        return replace(
            owner,
            pattern=topics.pattern.pattern if topics.pattern else None,
            exclude=topics.exclude.pattern if topics.exclude else None,
            names=tuple(sorted(topics.names)),
        )
