import shlex
import socket
import sys

import pytest

from discovery.cli.output import print_json, print_table
from tests.cli.running import COMMAND, run


@pytest.fixture(scope="module")
def nobody():
    """An address that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("consume -t a --shard 4/4", "from 0 to 3"),
        ("consume -t a --shard one", "INDEX/COUNT"),
        ("consume --pattern *", "not a regular expression"),
        ("consume -t tenant-*", "--pattern"),
        ("consume", "either -t TOPIC or --pattern"),
        ("consume -t a --exclude b", "--exclude goes with --pattern"),
        ("consume -t a --rule fair", "modulo, spread, flink"),
        ("consume -t a --start 2027-01-01", "with its zone"),
        ("consume -t a --on-data-loss skip", "continue"),
        ("consume -t a -b host:port", "HOST:PORT"),
        ("consume -t a -X no.such.key=hunter2", "no.such.key"),
        ("consume -t a -X sasl.jaas.config=hunter2", "sasl.username and sasl.password"),
        ("consume -t a -X hunter2", "key=value"),
        ("consume -t a sasl.password=hunter2", "extra argument"),
        ("consume -t a -F absent\x1b[2J", "absent\\x1b[2J: No such file"),
        ("consume -t a --source pigeon", "kafka"),
        ("watch -t a --discovery-interval 0", "above 0"),
        ("plan -t a --shards 0", "--shards"),
        ("consum", "No such command"),
    ],
)
def test_a_wrong_call_gets_one_line(nobody, arguments, cause):
    command, *rest = arguments.split()
    line = run(command, "-b", nobody, *rest).error()
    assert cause in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sasl.password=hunter2", "number 1 holds a setting"),
        ("'consume -X sasl.password=hunter2'", "-X key=value"),
        ("consume -t a --rule sasl.password=hunter2", "number 5 holds a setting"),
        ("consume -t a --on-data-loss=ssl.key.pem=hunter2", "-X key=value"),
        ("watch -tsasl.oauthbearer.client.secret=hunter2", "-X key=value"),
        ("token=hunter2", "No such command; see --help"),
        ("me:hunter2@host", "No such command; see --help"),
        ("consume --sasl.password:hunter2", "No such option; see --help"),
        ("consume '--password hunter2'", "No such option; see --help"),
        ("consume --password=hunter2", "No such option: --password"),
        ("consume -t a hunter2", "extra argument"),
        ("consume -t a --source files -X 'token hunter2=='", "no setting 'token...'"),
        ("consume -t a -Xsasl.password=hunter2", "no broker is given"),
        ("consume -t a -qX sasl.password=hunter2", "no broker is given"),
        ("consum", "'consum'. Did you mean 'consume'?"),
        ("consume --patern a", "--patern (Possible options: --listen, --pattern"),
    ],
)
def test_a_misplaced_password_is_not_quoted_but_a_mistyped_name_is(arguments, cause):
    line = run(*shlex.split(arguments)).error()
    assert cause in line
    assert "hunter2" not in line


@pytest.mark.parametrize("arguments", ["consume -t a", "demo"])
def test_an_unreachable_broker_is_a_failure(nobody, arguments):
    assert f"cannot reach Kafka at {nobody}" in run(*arguments.split(), "-b", nobody).error(1)


def test_a_closed_stdout_is_refused(nobody):
    closing = "sh", "-c", '"$@" >&-', "sh", *COMMAND
    assert "closed" in run("consume", "-b", nobody, "-t", "a", program=closing).error()


def test_help_lists_the_commands():
    done = run("--help")
    assert done.code == 0
    assert {"consume", "demo", "plan", "watch"} <= set(done.stdout.split())


def test_a_command_loads_no_other():
    script = (
        "import atexit, sys, discovery.cli;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "discovery.cli.main()"
    )
    loaded = run("consume", "-h", program=(sys.executable, "-c", script)).stderr.split()
    assert [name for name in loaded if ".commands." in name] == ["discovery.cli.commands.consume"]
    assert not {"rich", "prometheus_client", "confluent_kafka"} & set(loaded)


def test_source_names_an_entry_point_that_gets_the_settings(tmp_path):
    (tmp_path / "echo.py").write_text(
        "import json\n"
        "from discovery.testing import MemoryCluster, MemorySource\n"
        "def source(settings):\n"
        "    cluster = MemoryCluster()\n"
        "    cluster.create_topic('a', 1)\n"
        "    cluster.produce('a', [json.dumps(settings)])\n"
        "    return MemorySource(cluster)\n"
    )
    (info := tmp_path / "echo-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: echo\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[partition_discovery.sources]\necho = echo:source\n")
    arguments = "consume --source echo -b there -G us -X x=1 -t a --end latest --values"
    done = run(*arguments.split(), env={"PYTHONPATH": str(tmp_path)})
    assert done.json_lines() == [{"bootstrap.servers": "there", "group.id": "us", "x": "1"}]


def test_reports_keep_names_as_text(capfd):
    print_table(["NAME", "LAG"], [["[red]\x1b\n", 5], ["日本", None]])
    print_json(["\x9b\x7f"])
    assert capfd.readouterr().out.splitlines() == [
        "NAME         LAG",
        "[red]\\x1b\\n    5",
        "日本           -",
        '["\\u009b\\u007f"]',
    ]
