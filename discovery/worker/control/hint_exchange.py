"""Ties hints to a worker: look at what peers name, poll in turn, and pass on what that finds."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Generic

from discovery import ownership
from discovery.group.members import live_owners
from discovery.hints import peer_groups
from discovery.hints.options import Hints
from discovery.hints.peer import MOST_AT_ONCE, parse_peers, peers_of
from discovery.hints.pending import PendingHints
from discovery.hints.receiver import Receiver
from discovery.hints.sender import Sender
from discovery.model.address import Address
from discovery.model.errors import ConfigError, TransientError
from discovery.model.partition import Partition
from discovery.model.record import R
from discovery.model.status import HintStatus, HintTraffic
from discovery.worker.control.claim_keeper import ClaimKeeper
from discovery.worker.control.context import Context
from discovery.worker.control.discovery_task import DiscoveryTask
from discovery.worker.control.reconciler import Reconciler

log = logging.getLogger("discovery")

_FINDING_CPU_SHARE = 0.002
_HEARTBEATS_AFTER_FAILURE = 6  # A dead peer's open transaction can hold up reads of its claim.


class HintExchange(Generic[R]):
    """Owns the sender and the receiver.

    On the control thread, except for `status`, `close` and what the receiver calls.
    """

    def __init__(
        self,
        hints: Hints,
        context: Context[R],
        claims: ClaimKeeper[R],
        reconciler: Reconciler[R],
        discovery: DiscoveryTask[R],
    ) -> None:
        config, store = context.config, context.connection.store
        if not isinstance(hints, Hints):
            raise ConfigError('hints is not valid: pass something like Hints(listen="4243")')
        self._listed = peer_groups.peers_to_tell(parse_peers(hints.peers), config.shard)
        if len(self._listed) > MOST_AT_ONCE:
            raise ConfigError(
                f"a worker tells at most {MOST_AT_ONCE} peers: list exactly one for each shard, "
                "in order, or none to have them found through the group"
            )
        self._hints, self._config, self._context, self._clock = (
            hints,
            config,
            context,
            context.clock,
        )
        self._claims, self._reconciler, self._discovery = claims, reconciler, discovery
        self._peer_indexes = peer_groups.peer_indexes(config.shard)
        self._pending = PendingHints()
        self._sender = Sender(hints.collect_time, hints.collect_count)
        self._receiver: Receiver | None = None
        self._is_closed = False

        self._following = context.scheduler.add(self._follow_hints)
        discovery.on_growth = self._note_growth
        if self._peer_indexes and (self._listed or store):
            discovery.discovering.pace = self._until_my_turn
        if self._peer_indexes and not self._listed and store:
            context.scheduler.add(self._find_peers, _FINDING_CPU_SHARE)

    def open(self) -> None:
        """Listen, and have the claims say where."""
        own: list[Address] = []
        if self._hints.listen is not None:
            self._receiver = Receiver(Address.parse(self._hints.listen), self._receive)
            if self._is_closed:  # `close` may have come too early to see the receiver.
                self._receiver.close(0)
            address = self._hints.advertised(self._receiver.address)
            own = [self._receiver.address, address]
            self._claims.me = replace(self._claims.me, address=str(address))
            log.info("listening for hints at %s", address)
        self._sender.set_peers(peer for peer in self._listed if peer.address not in own)

    def close(self, timeout: float) -> None:
        self._is_closed = True
        self._sender.close()
        if self._receiver:
            self._receiver.close(timeout)

    def status(self) -> HintStatus:
        if receiver := self._receiver:
            return HintStatus(receiver.address.port, self._sender.traffic(), receiver.traffic())
        return HintStatus(None, self._sender.traffic(), HintTraffic())

    def _receive(self, names: list[str]) -> int:
        topics = [name for name in names if name in self._config.topics]
        dropped = len(names) - len(topics) + self._pending.add(topics, self._clock())
        if topics:
            self._context.scheduler.request(self._following)
        return dropped

    async def _follow_hints(self) -> float:
        if topics := self._pending.take(self._clock()):
            await self._discovery.look(set(topics), hinted=True)
        return self._pending.wait(self._clock())

    def _note_growth(self, topics: Collection[str], is_news: bool) -> None:
        self._pending.settle(topics)
        if topics and is_news:
            self._sender.send(topics)

    def _until_my_turn(self, rest: float) -> float:
        config = self._config
        offset = int(config.topics.fingerprint, 16) / 2**32  # Keeps unrelated fleets out of step.
        phase = offset + peer_groups.phase_of(config.shard)
        return peer_groups.until_turn(
            phase, config.discovery_interval, rest, self._context.wall_clock()
        )

    async def _find_peers(self) -> float:
        """Read one claim of each peer, and again soon while any has yet to start."""
        tuning, store, me = self._config.tuning, self._context.connection.store, self._claims.me
        samples = self._one_partition_of_each_peer()
        try:
            commits = store.read(samples) if store and samples else {}
        except TransientError as error:
            log.info("cannot look for other workers' addresses just now: %s", error)
            return _HEARTBEATS_AFTER_FAILURE * tuning.heartbeat_interval
        owners = [owner for owner in live_owners(commits.values()) if owner.instance != me.instance]
        self._sender.set_peers(peers_of(owners))
        if len(owners) < len(self._peer_indexes):
            return min(tuning.commit_interval, tuning.heartbeat_interval)
        return tuning.heartbeat_interval

    def _one_partition_of_each_peer(self) -> list[Partition]:
        config, missing = self._config, self._context.assignment.missing
        sought, samples = set(self._peer_indexes), []
        for partition in self._reconciler.known_partitions():
            index = ownership.owner_of(partition, config.shard.count, config.rule)
            if index in sought and partition.topic not in missing:
                sought.remove(index)
                samples.append(partition)
                if not sought:
                    break
        return samples
