import dataclasses
import pickle
import subprocess
import sys

import pytest

from discovery import ConfigError, Hints
from discovery.hints.peer import parse_peers
from discovery.model.address import Address


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("4243", "127.0.0.1", 4243),
        (4243, "127.0.0.1", 4243),
        (":0", "127.0.0.1", 0),
        (" worker-0.hints:65535 ", "worker-0.hints", 65535),
        ("[::1]:80", "::1", 80),
        ("[fe80::1%eth0]:80", "fe80::1%eth0", 80),
    ],
)
def test_addresses(text, host, port):
    assert Address.parse(text) == Address.parse(str(Address(host, port))) == Address(host, port)


@pytest.mark.parametrize(
    "text", ["", "host", "host:", "h:65536", "h:-1", "::1:80", "[::1]", "a b:1", "\x1b:1", True]
)
def test_bad_addresses_say_what_to_write(text):
    with pytest.raises(ConfigError, match="write HOST:PORT"):
        Address.parse(text)


def test_peers_have_optional_names_and_versions():
    peers = parse_peers([" a:1 ,, b:2:bee,", "[::1]:3:old:1", "c:4::2", "a:1:again"])
    assert [(p.address.host, p.address.port, p.name, p.version) for p in peers] == [
        ("a", 1, "", 2),
        ("b", 2, "bee", 2),
        ("::1", 3, "old", 1),
        ("c", 4, "", 2),
    ]
    assert parse_peers(",".join(map(str, peers))) == peers


@pytest.mark.parametrize("text", ["a", "a:0", "a:1:n:3", "a:1:n:2:x", "::1:80", "a:1:\x1b"])
def test_bad_peers_say_what_to_write(text):
    with pytest.raises(ConfigError, match=r"write HOST:PORT\[:NAME"):
        Hints(peers=[text])


def test_hints_are_a_frozen_value_that_pickles():
    hints = Hints(listen="127.0.0.1:0", peers=["a:1, b:2"])
    assert {pickle.loads(pickle.dumps(hints))} == {Hints(listen="127.0.0.1:0", peers="a:1,b:2")}
    with pytest.raises(dataclasses.FrozenInstanceError):
        hints.listen = None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"listen": "nowhere"}, "not an address"),
        ({"advertise": "pod"}, "needs listen"),
        ({"listen": 1, "advertise": "0.0.0.0"}, "nobody can connect"),
        ({"listen": 1, "advertise": "pod:0"}, "nobody can connect"),
        ({"listen": 1, "advertise": ""}, "write HOST or HOST:PORT"),
        ({"listen": 1, "advertise": ":4243"}, "write HOST or HOST:PORT"),
        ({"peers": [("a", 1)]}, "must be text"),
        ({"collect_time": float("nan")}, "collect_time"),
        ({"collect_count": 0}, "collect_count"),
        ({"collect_count": 1001}, "at most 1000"),
    ],
)
def test_wrong_settings_are_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        Hints(**settings)


@pytest.mark.parametrize(
    ("bound", "advertise", "expected"),
    [
        ("127.0.0.1", None, "127.0.0.1:7"),
        ("0.0.0.0", None, "pod-0.hints:7"),
        ("::", None, "pod-0.hints:7"),
        ("0.0.0.0", "10.0.0.7", "10.0.0.7:7"),
        ("0.0.0.0", "node:30000", "node:30000"),
        ("::", "fd00::7", "[fd00::7]:7"),
        ("::", "[fd00::7]:9", "[fd00::7]:9"),
    ],
)
def test_the_advertised_address(monkeypatch, bound, advertise, expected):
    monkeypatch.setattr("socket.getfqdn", lambda: "pod-0.hints")
    assert str(Hints(listen=0, advertise=advertise).advertised(Address(bound, 7))) == expected


def test_importing_the_package_loads_no_server():
    code = "import sys, discovery; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "discovery.hints.options" in loaded
    assert not {"asyncio", "discovery.hints.receiver", "discovery.hints.sender"} & set(loaded)
