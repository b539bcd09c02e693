"""How schedulers tell a process which of how many it is."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from discovery.model.errors import ConfigError

_SET_BOTH = "set SHARD_INDEX and SHARD_COUNT"
_ORDINAL = re.compile(r"[a-z0-9-]+-(0|[1-9][0-9]*)")
_NODE_ADDRESS = re.compile(r".*(-[0-9]{1,3}){4}")  # Such as ip-10-0-0-3, under hostNetwork.


class Place(NamedTuple):
    number: int
    total: int
    origin: str

    def __str__(self) -> str:
        return f"{self.number}/{self.total} from {self.origin}"


def find_place(environ: Mapping[str, str]) -> Place:
    """The one place that `environ` states. A blank variable counts as unset."""
    env = {name: value.strip() for name, value in environ.items() if value.strip()}
    if "SHARD_INDEX" in env:
        return _pair(env, "SHARD_INDEX", "SHARD_COUNT")
    places = list(_scheduled(env))
    if not places:
        raise ConfigError(
            f"the environment names no shard: {_SET_BOTH}. In a StatefulSet or an indexed Job "
            "SHARD_COUNT is enough; a SLURM array, srun and torchrun need neither"
        )
    # A launcher of one process, such as a lone srun in an array's task, divides nothing.
    first, *others = [place for place in places if place.total != 1] or places
    for other in others:
        if (other.number, other.total) != (first.number, first.total):
            raise ConfigError(f"the environment names two shards, {first} and {other}: {_SET_BOTH}")
    if "SHARD_COUNT" in env and (count := _number(env, "SHARD_COUNT")) != first.total:
        raise ConfigError(f"SHARD_COUNT is {count}, against shard {first}: {_SET_BOTH}, or neither")
    return first


def _scheduled(env: Mapping[str, str]) -> Iterator[Place]:
    if "JOB_COMPLETION_INDEX" in env:
        yield _pair(env, "JOB_COMPLETION_INDEX", "SHARD_COUNT")
    elif "KUBERNETES_SERVICE_HOST" in env and "SHARD_COUNT" in env:
        yield from _stateful_set(env)
    if "SLURM_ARRAY_TASK_ID" in env:
        yield _slurm_array(env)
    # Not SLURM_NTASKS: a batch script has that and SLURM_PROCID too, yet runs only once.
    if "SLURM_STEP_NUM_TASKS" in env:
        yield _pair(env, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    if "RANK" in env:
        yield _pair(env, "RANK", "WORLD_SIZE")


def _stateful_set(env: Mapping[str, str]) -> Iterator[Place]:
    variable = "POD_NAME" if "POD_NAME" in env else "HOSTNAME"
    name = env.get(variable, "")
    if (match := _ORDINAL.fullmatch(name)) and not _NODE_ADDRESS.fullmatch(name):
        yield Place(int(match[1]), _number(env, "SHARD_COUNT"), f"{variable} and SHARD_COUNT")


def _slurm_array(env: Mapping[str, str]) -> Place:
    task, count, lowest, highest = (
        _number(env, f"SLURM_ARRAY_TASK_{part}") for part in ("ID", "COUNT", "MIN", "MAX")
    )
    # Any other array may be a few tasks of a larger one, submitted again.
    if lowest > 1 or highest - lowest + 1 != count:
        raise ConfigError(
            f"a SLURM array of {count} tasks from {lowest} to {highest} does not number a whole "
            f"fleet: count from 0 or 1 without gaps, or {_SET_BOTH}"
        )
    return Place(task - lowest, count, "SLURM_ARRAY_TASK_ID and SLURM_ARRAY_TASK_COUNT")


def _pair(env: Mapping[str, str], index: str, count: str) -> Place:
    return Place(_number(env, index), _number(env, count), f"{index} and {count}")


def _number(env: Mapping[str, str], name: str) -> int:
    if name not in env:
        raise ConfigError(f"the environment names only part of a shard: set {name} too")
    if not re.fullmatch(r"[0-9]{1,9}", env[name]):
        raise ConfigError(f"{name} must be a whole number, not {env[name]!r}")
    return int(env[name])
