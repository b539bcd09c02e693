"""Wrong settings get one clear line, and secrets stay out of it."""

import pickle
import socket
import threading
import traceback
from contextlib import closing

import pytest

from connectors.kafka import KafkaPartitionDiscoverer, KafkaSource
from discovery import ConfigError, DiscoveryError, End, SourceError, Topics, Worker
from tests.brokers.ports import reserved_port
from tests.connectors.kafka.workers import ALONE, Application, source_for

SECRET = "hunter2-s3cret"
SASL = {"security.protocol": "SASL_PLAINTEXT"}
OAUTH = SASL | {"sasl.mechanism": "OAUTHBEARER"}
TLS = {"security.protocol": "SSL"}


@pytest.fixture
def nobody():
    """An address of our own at which nothing listens."""
    with reserved_port() as port:
        yield {"bootstrap.servers": f"127.0.0.1:{port}"}


def failure(config, kind=ConfigError):
    with pytest.raises(kind) as caught, Worker(KafkaSource(config), Topics.named("a"), ALONE):
        pass
    assert str(caught.value).isprintable()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"enable.auto.commit": True}, "commits by itself"),
        ({"enable.auto.commit": "TRUE"}, "commits by itself"),
        ({"auto.offset.reset": "latest"}, "start="),
        ({"topic.auto.offset.reset": "earliest"}, "start="),
        ({"allow.auto.create.topics": True}, "create topics yourself"),
        ({"transactional.id": "mine"}, "exactly_once=True"),
        ({"default.topic.config": {"auto.offset.reset": "latest"}}, "settings of their own"),
        ({"group.id": ""}, "leave it out"),
        ({"group.id": 7}, "must be a name"),
        ({"sasl.jaas.config": f'Module required password="{SECRET}";'}, "sasl.password"),
        ({"ssl.truststore.location": "trust.jks"}, "ssl.ca.location"),
        ({"ssl.truststore.password": SECRET}, "ssl.ca.location"),
        ({"basic.auth.user.info": f"me:{SECRET}"}, "SchemaRegistryClient"),
        ({"max.poll.records": 10}, "batch_size"),
        ({"fetch.max.wait.ms": 10}, "fetch.wait.max.ms"),
        ({"sasl.pasword": SECRET}, "sasl.pasword"),
        ({f"sasl.password={SECRET}": ""}, "stray text after 'sasl.password'"),
        ({"socket.timeout.ms": "soon"}, "socket.timeout.ms"),
        ({"security.protocol": "TLS"}, "security.protocol"),
        ({"error_cb": "print"}, "must be a function"),
        (SASL | {"sasl.username": "me", "sasl.password": SECRET}, "set sasl.mechanism"),
        (SASL | {"sasl.mechanism": "PLAIN", "sasl.password": None}, "must be set"),
        (SASL | {"sasl.password": SECRET.encode()}, "not bytes"),
        ({"group.id": "g\udcff"}, "not valid UTF-8"),
        (OAUTH, "set oauth_cb"),
        (OAUTH | {"oauth_cb": lambda _: SECRET}, "must return a tuple"),
        (TLS | {"ssl.ca.location": "no-such.pem"}, "'no-such.pem' is not"),
        (TLS | {"ssl.key.location": f"-----BEGIN\n{SECRET}\n"}, "ssl.key.location must be"),
        (TLS | {"ssl.key.pem": SECRET}, "ssl.key.pem"),
    ],
)
def test_a_wrong_setting_is_refused_with_what_to_do(nobody, settings, says):
    assert says in failure(nobody | settings)


@pytest.mark.parametrize(
    ("servers", "says"),
    [
        (None, "no broker is given"),
        (" , ", "no broker is given"),
        (9092, "no broker is given"),
        ("127.0.0.1:port", "HOST:PORT"),
        ("127.0.0.1:0", "HOST:PORT"),
        ("127.0.0.1:65536", "HOST:PORT"),
        ("127.0.0.1:1;127.0.0.1:2", "HOST:PORT"),
        ("127.0.0.1:1\x1b[2J", "HOST:PORT"),
        ("http://127.0.0.1:1", "security.protocol=PLAINTEXT"),
        ("SSL://127.0.0.1:1", "security.protocol=PLAINTEXT"),
        (f"me:{SECRET}@127.0.0.1:1", "takes no login"),
        (f"Endpoint=sb://127.0.0.1/;SharedAccessKey={SECRET}", "takes no login"),
    ],
)
def test_a_wrong_address_is_refused_before_any_connection(servers, says):
    with pytest.raises(ConfigError, match=says) as caught:
        KafkaSource({"bootstrap.servers": servers})
    assert str(caught.value).isprintable()
    assert SECRET not in str(caught.value)


def test_settings_must_be_a_dict():
    with pytest.raises(ConfigError, match="are a dict"):
        KafkaSource("127.0.0.1:1")


def test_a_closed_port_is_named(nobody):
    message = failure(nobody, SourceError)
    assert nobody["bootstrap.servers"] in message
    assert "Connection refused; check" in message


def test_a_port_that_never_answers_fails_the_open():
    with closing(socket.create_server(("127.0.0.1", 0))) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert f"reach Kafka at {address}" in failure({"bootstrap.servers": address}, SourceError)


def test_a_token_callback_that_raises_is_named_without_its_text(nobody):
    def fetch_token(_):
        raise ConnectionError(f"POST /token?client_secret={SECRET}")

    config = nobody | OAUTH | {"oauth_cb": fetch_token}
    assert "oauth_cb raised ConnectionError" in failure(config, SourceError)


def test_part_of_a_secret_that_the_client_quotes_is_hidden(nobody):
    jwt = {
        "enable.sasl.oauthbearer.unsecure.jwt": True,
        "sasl.oauthbearer.config": f"principal=me clientSecret={SECRET}",
    }
    assert "sasl.oauthbearer.config" in failure(nobody | OAUTH | jwt, DiscoveryError)


def test_no_repr_shows_a_secret_and_a_pickle_keeps_the_settings(nobody):
    config = nobody | {"group.id": "billing", "sasl.password": SECRET}
    source = pickle.loads(pickle.dumps(KafkaSource(config)))
    discoverer = KafkaPartitionDiscoverer(config, Topics.named("a"), ALONE)
    worker = Worker(source, Topics.named("a"), ALONE)
    assert source.group == "billing"
    for thing in (source, discoverer, worker, worker.status(), vars(source), vars(discoverer)):
        assert SECRET not in f"{thing!r} {thing}"


def test_usual_spellings_and_harmless_values_work(kafka, nobody, name):
    kafka.create_topic(name)
    kafka.produce(name, ["a"])
    settings = {
        "bootstrap.servers": f" PLAINTEXT://{kafka.servers}, {nobody['bootstrap.servers']},",
        "enable.auto.commit": "False",
        "auto.offset.reset": "error",
        "session.timeout.ms": "45000",
    }
    with Application(source_for(kafka, name, **settings), Topics.named(name)) as app:
        app.until_read("a")


def test_the_users_callbacks_never_run_on_the_applications_thread(kafka, name):
    kafka.create_topic(name)
    kafka.produce(name, ["x" * 100] * 300_000)
    threads = set()
    settings = {
        "statistics.interval.ms": 1,
        "stats_cb": lambda _: threads.add(threading.current_thread()),
    }
    source = source_for(kafka, **settings)
    with Worker(source, Topics.named(name), ALONE, end=End.latest()) as worker:
        assert sum(map(len, worker)) == 300_000
    assert threads
    assert threading.current_thread() not in threads
