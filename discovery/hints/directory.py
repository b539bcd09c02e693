"""Finds workers' addresses in their claims."""

from collections.abc import Iterable

from discovery.hints.peer import Peer
from discovery.model.address import Address
from discovery.model.claim import Commit, Owner
from discovery.model.errors import ConfigError


def owners_in(commits: Iterable[Commit | None]) -> list[Owner]:
    """For each index, the worker that claimed last, unless it has closed since."""
    claims = [claim for commit in commits if commit and (claim := commit.claim)]
    claims.sort(key=lambda claim: (claim.time, claim.released))
    latest = {claim.owner.shard.index: claim for claim in claims if claim.owner}
    return [c.owner for _, c in sorted(latest.items()) if c.owner and not c.released]


def peers_of(owners: Iterable[Owner]) -> list[Peer]:
    """Those that listen, each once."""
    peers = []
    for owner in owners:
        try:
            peers.append(Peer(Address.parse(owner.address or ""), f"shard-{owner.shard.index}"))
        except ConfigError:
            continue
    return list(dict.fromkeys(peers))
