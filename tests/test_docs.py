"""The manual's examples run, its commands exist, its links work and it can be searched."""

import json
import re
import subprocess
import sys
from collections import Counter
from functools import cache, partial
from pathlib import Path

import pytest

import discovery
from tests.brokers import NoBackendError, start_cluster
from tests.support import wait_until

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (\S+) -->\n)?```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
TENANTS, VALUES = ("tenant-a", "tenant-b"), [json.dumps({"n": n}) for n in range(3)]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def own_blocks(page):
    return [code for source, code in BLOCK.findall(page.read_text()) if not source]


@pytest.fixture(scope="module")
def own_cluster():
    """The examples use fixed names, so they cannot share a broker with other tests."""
    try:
        with start_cluster() as cluster:
            yield cluster
    except NoBackendError as error:
        pytest.skip(f"NOT TESTED AGAINST KAFKA. {error}")


@pytest.fixture
def tenants(own_cluster):
    for topic in own_cluster.admin.list_topics(timeout=30).topics:
        if not topic.startswith("__"):
            own_cluster.delete_topic(topic)
    for topic in TENANTS:
        own_cluster.create_topic(topic, 2)
        for partition in range(2):
            own_cluster.produce(topic, VALUES, partition)
    return own_cluster


def run_blocks(blocks, folder, has_served=None, deadline=60):
    """Run the blocks as one program, which must exit with 0 by the deadline.

    With `has_served`, the last block is a service. It may keep running, but by the deadline that
    function must accept what it has printed.
    """
    headings = [f"--- block {number} ---" for number in range(1, len(blocks) + 1)]
    parts = (f"print({heading!r})\n{code}" for heading, code in zip(headings, blocks, strict=True))
    (folder / "page.py").write_text("\n".join(parts))
    log = folder / "page.log"

    def service_is_done():
        _, began, printed = log.read_text().partition(headings[-1])
        return has_served and began and has_served(printed)

    command = [sys.executable, "-u", "page.py"]
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or service_is_done(), deadline)
        except TimeoutError:
            pytest.fail(f"An example still runs after {deadline} s:\n{log.read_text()}")
        finally:
            exit_code = process.poll()
            process.kill()
    printed = log.read_text()
    assert exit_code in (0, None), f"An example exited with {exit_code}:\n{printed}"
    assert "Traceback" not in printed, f"An example printed a traceback:\n{printed}"
    assert headings[-1] in printed, f"An example ended the program early:\n{printed}"
    assert not has_served or service_is_done(), f"The service left its job undone:\n{printed}"


def readme_has_served(cluster, printed):
    """It is shard 0 of 3, and has to print and commit all that this shard owns."""
    owned = [(t, p) for t in TENANTS for p in range(2) if discovery.ownership.spread(t, p, 3) == 0]
    assert owned
    lines = [f"{topic} {value.encode()}" for topic, _ in owned for value in VALUES]
    if not Counter(lines) <= Counter(printed.splitlines()):
        return False
    offsets = {key: offset for key, (offset, _) in cluster.committed("billing").items()}
    return offsets == dict.fromkeys(owned, len(VALUES))


@pytest.mark.parametrize("page", list(filter(own_blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tenants, tmp_path):
    blocks = [code.replace("localhost:9092", tenants.servers) for code in own_blocks(page)]
    is_service = page.name == "README.md"
    run_blocks(blocks, tmp_path, partial(readme_has_served, tenants) if is_service else None)


HANG, SERVE = "import threading; threading.Event().wait()", "print('served')"


def has_said_served(printed):
    return "served" in printed


@pytest.mark.parametrize(
    ("blocks", "has_served"),
    [
        pytest.param(["pass", HANG], None, id="the last block"),
        pytest.param([HANG, "pass"], None, id="an earlier block"),
        pytest.param([SERVE, HANG, SERVE], has_said_served, id="a block before a service"),
        pytest.param([SERVE, HANG], has_said_served, id="a service that does nothing"),
    ],
)
def test_an_example_that_hangs_fails(blocks, has_served, tmp_path):
    with pytest.raises(pytest.fail.Exception, match="still runs"):
        run_blocks(blocks, tmp_path, has_served, deadline=0.5)


@pytest.mark.parametrize(
    ("blocks", "has_served", "complaint"),
    [
        (["raise SystemExit(3)"], None, "exited with 3"),
        (["raise SystemExit(0)", "pass"], None, "ended the program early"),
        (["import threading; threading.Thread(target=lambda: 1 / 0).start()"], None, "a traceback"),
        (["pass"], has_said_served, "left its job undone"),
    ],
)
def test_an_example_that_ends_badly_fails(blocks, has_served, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        run_blocks(blocks, tmp_path, has_served)


@each_page
def test_quoted_examples_match_their_files(page):
    for source, code in BLOCK.findall(page.read_text()):
        assert not source or code in (ROOT / source).read_text()


@cache
def help_of(command):
    return subprocess.check_output([sys.executable, "-m", "discovery", command, "-h"], text=True)


@each_page
def test_commands_and_their_options_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for command, rest in re.findall(
        r"^(?:\$ )?partition-discovery ([a-z]+)([^#|>\n]*)", text, re.M
    ):
        for option in re.findall(r" (--?[a-zA-Z][\w-]*)", rest):
            assert re.search(rf"{option}\b", help_of(command)), f"{command} {option}"


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize(
    ("term", "page", "heading"),
    [
        ("acknowledge", "concepts.md", "Batches, acknowledgement and redelivery"),
        ("ACL", "security.md", "Required ACLs"),
        ("backpressure", "concepts.md", "Backpressure"),
        ("consumer lag", "operations.md", "Consumer lag"),
        ("duplicates", "guarantees.md", "Duplicates"),
        ("failover", "deployment.md", "Failover"),
        ("high watermark", "operations.md", "Consumer lag"),
        ("migration", "migrating.md", "Migrating"),
        ("offset commit", "concepts.md", "Offset commits"),
        ("prefetch", "guarantees.md", "Memory and prefetch"),
        ("redelivery", "concepts.md", "Batches, acknowledgement and redelivery"),
        ("troubleshooting", "operations.md", "Troubleshooting"),
    ],
)
def test_a_search_for_a_kafka_term_finds_its_section(term, page, heading):
    """Line breaks are kept, because grep does not find a term that is split over two lines."""
    sections = re.split(r"(?m)^#+ ", (ROOT / "docs" / page).read_text())
    [section] = [section for section in sections if section.startswith(f"{heading}\n")]
    assert term.lower() in section.lower()


def test_the_reference_names_everything_public():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("api.md", "guarantees.md"))
    members = [*vars(discovery.Worker), *vars(discovery.Tuning), *discovery.__all__]
    public = [name for name in members if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"[`.]{name}\b", text)] == []
