"""Fixtures for every test. A cluster starts only when a test asks for it."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager

import pytest
from hypothesis import HealthCheck, settings

from tests.brokers import (
    Cluster,
    NoBackendError,
    SecuredCluster,
    start_cluster,
    start_secured_cluster,
)

# Timing checks would measure the brokers that share the processor, not the code under test.
settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _private_run_dir(monkeypatch, tmp_path_factory) -> None:
    monkeypatch.setenv("PARTITION_DISCOVERY_RUN_DIR", str(tmp_path_factory.mktemp("run")))


@pytest.fixture
def name(request) -> str:
    """A prefix for topic and group names that no other test has. It is also a literal regex."""
    label = re.sub(r"[^a-zA-Z0-9]+", "-", request.node.name.removeprefix("test_"))
    return f"{label[:30].strip('-')}-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def kafka() -> Iterator[Cluster]:
    """One node that tests share and never disturb."""
    yield from _run_or_skip(start_cluster())


@pytest.fixture
def fragile_kafka(_fragile_node) -> Iterator[Cluster]:
    """One node that a test may stop, kill or freeze."""
    yield _fragile_node
    _fragile_node.heal()


@pytest.fixture
def three_nodes(_three_nodes) -> Iterator[Cluster]:
    """A replicated cluster whose nodes a test may stop, kill or freeze."""
    yield _three_nodes
    _three_nodes.heal()


# The rarer clusters last for one module, which keeps few JVMs alive at a time.
@pytest.fixture(scope="module")
def secured_kafka() -> Iterator[SecuredCluster]:
    yield from _run_or_skip(start_secured_cluster())


@pytest.fixture(scope="module")
def _three_nodes() -> Iterator[Cluster]:
    yield from _run_or_skip(start_cluster(nodes=3))


@pytest.fixture(scope="session")
def _fragile_node() -> Iterator[Cluster]:
    yield from _run_or_skip(start_cluster())


def _run_or_skip(starting: AbstractContextManager) -> Iterator:
    try:
        with starting as cluster:
            yield cluster
    except NoBackendError as error:
        pytest.skip(f"NOT TESTED AGAINST KAFKA. {error}")


def pytest_sessionfinish(session) -> None:
    """In CI a skipped test is a failure: a green run has to mean that everything ran."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nCI=true does not allow skipped tests.", red=True, bold=True)
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
