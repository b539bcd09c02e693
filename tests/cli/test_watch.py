import signal

from discovery import Changes, Unavailable
from discovery.cli.commands.watch import news
from tests.cli.running import started


def test_prints_each_change_to_its_shard_once(kafka, name):
    arguments = "-b", kafka.servers, "--pattern", f"{name}.*", "--discovery-interval", 0.05
    with started("watch", *arguments, "--shard", "0/2", "--json") as watch:

        def seen():
            return [(line["change"], line["partitions"]) for line in watch.json_lines()]

        watch.wait_until(lambda: "no topic's whole name matches" in watch.stderr)
        kafka.create_topic(name, 2)
        watch.wait_until(lambda: ("added", [0]) in seen())
        kafka.grow_topic(name, 4)
        watch.wait_until(lambda: ("added", [2]) in seen())
        kafka.delete_topic(name)
        watch.wait_until(lambda: ("missing", []) in seen())
        kafka.create_topic(name, 1)
        watch.wait_until(lambda: seen()[-1] == ("added", [0]))
        assert watch.stop() == 0
        assert [change for change, _ in seen()] == [
            "added",
            "added",
            "missing",
            "recreated",
            "added",
        ]
        assert {line["topic"] for line in watch.json_lines()} == {name}


def test_prints_plain_lines_and_creates_no_topic(kafka, name):
    kafka.create_topic(name, 2)
    with started("watch", "-b", kafka.servers, "-t", name, "-t", f"{name}-not") as watch:
        watch.wait_until(lambda: len(watch.lines()) == 2)
        assert watch.stop(signal.SIGINT) == 0
        assert [line.split()[1:] for line in watch.lines()] == [
            ["missing", f"{name}-not"],
            ["added", name, "0,1"],
        ]
    assert f"{name}-not" not in kafka.admin.list_topics(timeout=30).topics


def test_a_trouble_is_named_when_it_begins_and_when_it_ends():
    trouble = Changes(missing=("a",), unavailable=(Unavailable("b", "forbidden"),))

    def lines(before, now):
        return [str(change).split() for change in news(before, now)]

    assert lines(Changes(), trouble) == [["missing", "a"], ["unavailable", "b", "forbidden"]]
    assert lines(trouble, trouble) == []
    assert lines(trouble, Changes(deleted=("a",))) == [["deleted", "a"], ["found", "b"]]
