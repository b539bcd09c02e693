import re
import signal
import sys

import pytest

from tests.cli.running import run, started
from tests.cli.terminal import on_terminal, without_styles
from tests.support import wait_until

VERDICT = re.compile(r"Produced ([1-9]\d+), read \1: each record once")


def topics(kafka):
    return {name for name in kafka.admin.list_topics(timeout=30).topics if name[0] != "_"}


@pytest.mark.slow
def test_needs_no_broker_and_fits_a_terminal():
    code, shown, _ = on_terminal("demo")
    plain = without_styles(shown)
    assert code == 0
    assert VERDICT.search(plain)
    assert plain.count("tenant-fir ") > 2  # Drawn again and again.
    assert "…" not in plain
    assert max(map(len, plain.splitlines())) <= 80


def test_fails_if_a_record_goes_missing():
    lossy = (
        "from connectors.kafka.demo import KafkaDemoCluster as S\n"
        "from discovery.cli import main\n"
        "from discovery.cli.demo import scenario\n"
        "scenario._STEP_SECONDS, scenario._CATCH_UP_SECONDS, produce = 0, 2, S.produce\n"
        "S.produce = lambda *a: a[-1] == b'order 1 of tenant-alder[0]' or produce(*a)\n"
        "main()"
    )
    done = run("demo", program=(sys.executable, "-c", lossy))
    assert done.code == 1
    assert "the records differ in tenant-alder[0]" in done.stderr
    assert "each record once" not in done.stdout


def test_on_a_real_broker_it_grows_partitions_and_leaves_nothing(kafka, name):
    kafka.create_topic(f"tenant-{name}")
    kafka.produce(f"tenant-{name}", ["not the demo's"])
    before = topics(kafka)
    done = run("demo", "-b", kafka.servers, "-X", f"group.id={name}")
    assert (done.code, done.stderr) == (0, "")
    assert VERDICT.search(done.stdout)
    assert "picks up tenant-birch[3]" in done.stdout.partition("tenant-birch grows to 4")[2]
    assert name not in done.stdout
    assert "\x1b" not in done.stdout
    wait_until(lambda: topics(kafka) == before)
    assert name not in [
        group.group_id for group in kafka.admin.list_consumer_groups().result().valid
    ]
    kafka.delete_topic(f"tenant-{name}")


def test_ctrl_c_removes_its_topics_too(kafka):
    with started("demo", "-b", kafka.servers) as demo:
        demo.wait_until(lambda: "is created" in demo.stdout)
        prefix = re.search(r"demo-\w+-", demo.stdout)[0]
        assert any(topic.startswith(prefix) for topic in topics(kafka))
        assert (demo.stop(signal.SIGINT), demo.stderr) == (130, "")
    wait_until(lambda: not any(topic.startswith(prefix) for topic in topics(kafka)))
