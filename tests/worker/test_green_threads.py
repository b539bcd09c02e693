import sys

import pytest

from tests.cli.running import run

PROGRAM = """
import sys
patch, options, servers, name = sys.argv[1:]
exec(patch)
from connectors.kafka import KafkaSource
from discovery import ConfigError, Hints, Monitoring, Shard, Topics, Worker
from discovery.worker.green_threads import require_native_threads

source = KafkaSource({"bootstrap.servers": servers, "group.id": name})
try:
    require_native_threads()
    with Worker(source, Topics.named(name), Shard(0, 1), **eval(f"dict({options})")) as worker:
        worker.run(lambda batch: print(batch[0].value().decode()) or worker.stop(), threads=2)
except ConfigError as error:
    print(error)
"""
GEVENT, EVENTLET = "import gevent.monkey; ", "import eventlet; "


@pytest.fixture
def output(kafka, name):
    def output(patch, options=""):
        done = run(patch, options, kafka.servers, name, program=(sys.executable, "-c", PROGRAM))
        assert done.code == 0, done
        return done.stdout

    kafka.create_topic(name)
    kafka.produce(name, ["record"])
    return output


@pytest.mark.parametrize(
    ("imports", "call"),
    [
        (GEVENT, "gevent.monkey.patch_all()"),
        (GEVENT, "gevent.monkey.patch_all(thread=False)"),
        (EVENTLET, "eventlet.monkey_patch()"),
    ],
)
def test_green_threads_are_refused_with_advice_that_works(kafka, name, output, imports, call):
    reason, advice = output(imports + call).split(": call ")
    assert "needs real threads" in reason
    assert output(imports + advice.partition(" instead")[0]) == "record\n"
    assert kafka.committed(name)[name, 0][0] == 1


@pytest.mark.parametrize(
    "options", ["monitoring=Monitoring(http='127.0.0.1:0')", "hints=Hints(listen='127.0.0.1:0')"]
)
def test_listening_on_gevents_sockets_is_refused(output, options):
    patch = GEVENT + "gevent.monkey.patch_all(thread=False, queue=False)"
    assert "cannot listen on gevent's sockets" in output(patch, options)
