"""The manual's examples run, its commands exist and its links lead somewhere."""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import discovery
from tests.brokers import NoBackendError, start_cluster

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (\S+) -->\n)?```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
LAST_BLOCK = "the last block begins"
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
    for topic in ("tenant-a", "tenant-b"):
        own_cluster.create_topic(topic, 2)
        for partition in range(2):
            own_cluster.produce(topic, [json.dumps({"n": n}) for n in range(3)], partition)
    return own_cluster


@pytest.mark.parametrize("page", list(filter(own_blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tenants, tmp_path):
    *earlier, last = own_blocks(page)
    script = "\n".join([*earlier, f"print({LAST_BLOCK!r})", last])
    (tmp_path / "page.py").write_text(script.replace("localhost:9092", tenants.servers))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-u", "page.py"], cwd=tmp_path, **pipes) as process:
        lines = iter(process.stdout.readline, f"{LAST_BLOCK}\n")
        output = "".join(iter(lambda: next(lines, ""), ""))
        try:
            process.wait(timeout=8)
        except subprocess.TimeoutExpired:  # The last block may be a service.
            process.terminate()
        output += process.stdout.read()
    assert process.returncode in (0, -15), output
    assert "Traceback" not in output
    if page.name == "README.md":
        assert output.count('{"n": 2}') > 0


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


def test_the_reference_names_everything_public():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("api.md", "guarantees.md"))
    members = [*vars(discovery.Worker), *vars(discovery.Tuning), *discovery.__all__]
    public = [name for name in members if not name.startswith("_")]
    assert [name for name in public if not re.search(rf"[`.]{name}\b", text)] == []
