import pytest

from tests.cli.running import run, started
from tests.hints.listeners import Recorder, dead_peer
from tests.support import wait_until


def test_peers_are_told_with_no_broker_at_hand():
    with Recorder() as new, Recorder() as old:
        peers = f"{new.address}, {old.address}:old:1"
        done = run("notify", "-t", "a", "-t", "bc", "--peers", peers, "--timeout", 30)
        wait_until(lambda: len(new.names + old.names) == 4)
    assert (done.code, done.stderr) == (0, "")
    assert done.stdout.split() == f"PEER RESULT {new.address} sent {old.address}:old:1 sent".split()
    assert new.payloads == [bytes.fromhex("00000002 00000001 61 00000002 6263")]
    assert old.payloads == [b"a", b"bc"]


def test_a_dead_peer_fails_the_command_but_the_others_are_told():
    with dead_peer() as dead, Recorder() as live:
        done = run("notify", "-t", "a", "--peers", dead, "--peers", live.address, "--json")
        assert wait_until(lambda: live.names) == ["a"]
    assert (done.code, done.stderr) == (1, "error: 1 of 2 peers were not reached\n")
    assert done.json_lines() == [
        {"reached": [live.address], "failed": {dead: "Connection refused"}}
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["notify", "-t", "a"], "say whom to notify"),
        (["notify", "-t", "a", "--peers", ""], "say whom to notify"),
        (["notify", "-t", "a", "--peers", "host"], "is not a peer"),
        (["notify", "-t", "a", "-b", "DEAD"], "-G GROUP"),
        (["notify", "-t", "\x1b[2J", "--peers", "DEAD"], r"'\x1b[2J' is not a topic name"),
        (["consume", "-t", "a", "-b", "DEAD", "--listen", "host"], "is not an address"),
        (["consume", "-t", "a", "-b", "DEAD", "--advertise", "host"], "--listen"),
    ],
)
def test_a_wrong_call_gets_one_line(arguments, cause):
    with dead_peer() as dead:
        assert cause in run(*(dead if a == "DEAD" else a for a in arguments)).error()


def test_a_groups_worker_reads_a_topic_that_only_notify_told_it_of(kafka, name):
    group = "-b", kafka.config["bootstrap.servers"], "-G", name
    kafka.create_topic(f"{name}-old")
    assert "no worker of the group listens" in run("notify", *group, "-t", name).error(code=1)
    options = "--pattern", f"{name}-.*", "--listen", "127.0.0.1:0", "--discovery-interval", 3600
    with started("consume", *group, *options) as worker:
        worker.wait_until(lambda: kafka.committed(name))
        kafka.create_topic(f"{name}-new")
        kafka.produce(f"{name}-new", ["hinted"])
        done = run("notify", *group, "-t", f"{name}-new")
        assert (done.code, done.stdout.split()[-1]) == (0, "sent")
        worker.wait_until(lambda: "hinted" in worker.stdout)
        assert "listening for hints at 127.0.0.1:" in worker.stderr
        assert worker.stop() == 0
