"""What users install works with no checkout in sight."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.main_job import check_main_job
from tests.cli.running import EXAMPLES, run

ROOT = Path(__file__).parents[1]
UV = sys.executable, "-m", "uv"


def call(*arguments, cwd):
    done = subprocess.run(arguments, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    call(*UV, "build", "--wheel", "--out-dir", folder, ROOT, cwd=folder)
    return str(*folder.glob("*.whl"))


def git_url(folder):
    """Of the last commit, so a file that was never added is missed."""
    call("git", "clone", "--quiet", ROOT, "clone", cwd=folder)
    return f"git+{(folder / 'clone').as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_installs_and_runs_the_main_job(kafka, name, tmp_path, monkeypatch, package):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    python = tmp_path / "venv/bin/python"
    call(*UV, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    call(*UV, "pip", "install", "--python", python, package(tmp_path), cwd=tmp_path)

    where = (
        "import connectors, discovery; print(*connectors.__path__, *discovery.__path__, sep=':')"
    )
    for folder in call(python, "-c", where, cwd=tmp_path).strip().split(os.pathsep):
        assert Path(folder).is_relative_to(tmp_path / "venv")
        assert (Path(folder) / "py.typed").is_file()

    script = shutil.copy(EXAMPLES / "tenants.py", tmp_path)
    check_main_job(kafka, name, (python, script), cwd=tmp_path)

    command = {"program": [python.with_name("partition-discovery")], "cwd": tmp_path}
    assert "demo" in run("--help", **command).stdout  # Imports every command.
    kafka.create_topic(name)
    kafka.produce(name, ["hello"])
    done = run("consume", "-b", kafka.servers, "-t", name, "--end", "latest", **command)
    assert [record["value"] for record in done.json_lines()] == ["hello"]
