from pathlib import Path

import pytest

from discovery import ConfigError
from discovery.cli.options import SettingsOptions
from discovery.cli.settings import from_file

CLEAN = "bootstrap.servers=a:1\nsasl.password=p=é #1\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.strip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "# note\n\n! note\n  bootstrap.servers = a:1 \t\nsasl.password: p=\\\n  \\u00e9 #1\n\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "client.properties").write_bytes(text.encode())
    assert from_file(path) == {"bootstrap.servers": "a:1", "sasl.password": "p=é #1"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.encode("utf-16-le").replace(b"\xe9", b"e"), "line 1"),
        (b"ssl.ca.location=C:\\users", "backslash"),
        (b"#\na=b\\\n c\nsasl.password=\nhunter2\n", "line 5"),
        (b"[kafka]\na=b", "line 1"),
        (b"group.id=billing  # ours\n", "comment"),
        (b'group.id="billing"\n', "quotes"),
        (b"#" * 2**21, "too large"),
    ],
    ids=range(8),
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, content, cause):
    (path := tmp_path / "client.properties").write_bytes(content)
    with pytest.raises(ConfigError, match=cause) as raised:
        from_file(path)
    assert "hunter2" not in str(raised.value)


def test_flags_outrank_pairs_which_outrank_the_file(tmp_path):
    (path := tmp_path / "f").write_text("a=file\nb=file\ngroup.id=file\nbootstrap.servers=file")
    options = SettingsOptions(brokers="flag", pairs=["b=x=1", "group.id=x"], settings_file=path)
    assert options.build("flag") == {
        "a": "file",
        "b": "x=1",
        "group.id": "flag",
        "bootstrap.servers": "flag",
    }


@pytest.mark.parametrize(
    ("options", "group", "cause"),
    [
        (SettingsOptions(), "caf\udce9", "group.id is not UTF-8"),
        (SettingsOptions(pairs=["sasl.password=hunter2\udce9"]), None, "password is not UTF-8"),
        (SettingsOptions(pairs=["hunter2\udce9=a"]), None, "name is not UTF-8"),
        (SettingsOptions(settings_file=Path("sasl.password=hunter2")), None, "goes with -X"),
    ],
    ids=range(4),
)
def test_a_mistyped_setting_is_refused_without_its_value(options, group, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        options.build(group)
    assert "hunter2" not in str(raised.value)
