import pytest

from discovery import ConfigError, Shard

POD = {"KUBERNETES_SERVICE_HOST": "kubernetes"}


def array(task, lowest, highest, count=None):
    values = {"ID": task, "MIN": lowest, "MAX": highest, "COUNT": count or highest - lowest + 1}
    # The batch script itself looks like task 0 of however many were allocated.
    script = {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
    return script | {f"SLURM_ARRAY_TASK_{part}": str(value) for part, value in values.items()}


def srun(task, count):
    return {
        "SLURM_PROCID": f"{task}",
        "SLURM_NTASKS": f"{count}",
        "SLURM_STEP_NUM_TASKS": f"{count}",
    }


def torchrun(rank, size):
    return {"RANK": f"{rank}", "WORLD_SIZE": f"{size}", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}


@pytest.mark.parametrize(
    "environ",
    [
        {"SHARD_INDEX": "2", "SHARD_COUNT": "4"},
        {"SHARD_INDEX": " 2\r", "SHARD_COUNT": "4\n"},
        {"SHARD_INDEX": "2", "SHARD_COUNT": "4"} | array(0, 0, 7) | srun(1, 3),
        POD | {"HOSTNAME": "billing-2", "SHARD_COUNT": "4"},
        POD | {"HOSTNAME": "billing-7-2", "SHARD_COUNT": "4", "SHARD_INDEX": ""},
        POD | {"HOSTNAME": "node-1", "POD_NAME": "billing-2", "SHARD_COUNT": "4"},
        POD | {"HOSTNAME": "backfill-2", "JOB_COMPLETION_INDEX": "2", "SHARD_COUNT": "4"},
        POD | {"HOSTNAME": "trainer-1"} | torchrun(2, 4),
        array(2, 0, 3),
        array(3, 1, 4),
        array(2, 0, 3) | srun(0, 1),
        array(0, 0, 0) | srun(2, 4),
        srun(2, 4),
        srun(2, 4) | {"SLURM_NTASKS": "8"},
        srun(2, 4) | {"SHARD_COUNT": "4"},
        torchrun(2, 4),
        torchrun(2, 4) | srun(0, 1),
        torchrun(2, 4) | srun(2, 4),
    ],
)
def test_every_convention_gives_the_shard(environ):
    assert Shard.from_env(environ) == Shard(2, 4)


def test_a_fleet_of_one_is_a_fleet():
    assert Shard.from_env(srun(0, 1) | torchrun(0, 1)) == Shard(0, 1)


def test_the_default_is_the_environment_of_the_process(monkeypatch):
    monkeypatch.setenv("SHARD_INDEX", "1")
    monkeypatch.setenv("SHARD_COUNT", "3")
    assert Shard.from_env() == Shard(1, 3)


@pytest.mark.parametrize(
    ("environ", "message"),
    [
        ({}, "names no shard"),
        ({"SHARD_COUNT": "4"}, "names no shard"),
        ({"SHARD_COUNT": "4", "HOSTNAME": "laptop-2"}, "names no shard"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, "names no shard"),
        (POD | {"HOSTNAME": "billing-2"}, "SHARD_COUNT is enough"),
        (POD | {"HOSTNAME": "billing-5d8f7c9b6-x2x7k", "SHARD_COUNT": "4"}, "names no shard"),
        (POD | {"HOSTNAME": "billing-5d8f7c9b6-24567", "SHARD_COUNT": "4"}, "from HOSTNAME"),
        (POD | {"HOSTNAME": "ip-10-0-0-3", "SHARD_COUNT": "4"}, "names no shard"),
        (POD | {"HOSTNAME": "billing-4", "SHARD_COUNT": "4"}, "from 0 to 3.*HOSTNAME"),
        ({"SHARD_INDEX": "0"}, "set SHARD_COUNT too"),
        ({"SHARD_INDEX": "0"} | srun(0, 4), "set SHARD_COUNT too"),
        ({"JOB_COMPLETION_INDEX": "0"}, "set SHARD_COUNT too"),
        ({"RANK": "0"}, "set WORLD_SIZE too"),
        ({"SLURM_ARRAY_TASK_ID": "0"}, "set SLURM_ARRAY_TASK_COUNT too"),
        ({"SHARD_INDEX": "-1", "SHARD_COUNT": "4"}, "SHARD_INDEX must be a whole number"),
        ({"SHARD_INDEX": "0", "SHARD_COUNT": "$(N)"}, "SHARD_COUNT must be a whole number"),
        ({"SHARD_INDEX": "0", "SHARD_COUNT": "0"}, "at least 1"),
        (array(4, 0, 12, count=4), "without gaps"),
        (array(3, 3, 3), "count from 0 or 1"),
        (array(1, 0, 3) | srun(0, 2), "two shards, 1/4 from SLURM_ARRAY.* 0/2 from SLURM_PROCID"),
        (srun(0, 2) | torchrun(3, 8), "two shards"),
        (POD | {"HOSTNAME": "a-1", "SHARD_COUNT": "2"} | torchrun(3, 8), "two shards"),
        (srun(0, 2) | {"SHARD_COUNT": "4"}, "SHARD_COUNT is 4"),
    ],
)
def test_it_never_guesses(environ, message):
    with pytest.raises(ConfigError, match=message):
        Shard.from_env(environ)
