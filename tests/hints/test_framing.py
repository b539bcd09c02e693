import random
import struct
import tracemalloc
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from discovery.hints.framing import FrameError, Parser, encode, is_sendable
from tests.hints.listeners import parse


@pytest.mark.parametrize(
    ("names", "wire"),
    [
        (["a", "bc"], "00000002 00000001 61 00000002 6263"),
        (["é📦"], "00000001 00000006 c3a9 f09f93a6"),
        (["x" * 255], "00000001 000000ff" + "78" * 255),
        (["y"] * 1000, "000003e8" + "00000001 79" * 1000),
    ],
    ids=["ascii", "utf-8", "longest", "fullest"],
)
def test_version_2_byte_for_byte(names, wire):
    assert encode(names, 2) == [bytes.fromhex(wire)]
    assert parse([bytes.fromhex(wire)]) == names


def test_version_1_is_the_bare_name_on_a_connection_each():
    assert encode(["a", "é"], 1) == [b"a", b"\xc3\xa9"]
    assert parse([b"\xc3", b"\xa9"]) == ["é"]


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r\n"])
def test_a_version_1_name_may_end_like_a_line(ending):
    assert parse([b"x" * 255 + ending]) == ["x" * 255]


def test_an_empty_connection_or_batch_is_no_error():
    assert parse([]) == parse([bytes(4)]) == []


def test_more_names_than_a_batch_holds_are_split():
    names = [f"t{n}" for n in range(1001)]
    assert [parse([payload]) for payload in encode(names, 2)] == [names[:1000], names[1000:]]


@pytest.mark.parametrize(
    "wire",
    ["000003e9", "00ffffff", "00000001 00000100", "00000001 7fffffff", "00000001 ffffffff"],
)
def test_a_count_or_length_past_its_cap_is_refused_before_what_it_announces(wire):
    with pytest.raises(FrameError):
        list(Parser().feed(bytes.fromhex(wire)))


def test_an_endless_version_1_name_is_refused_before_its_end():
    with pytest.raises(FrameError, match="longer than 255"):
        list(Parser().feed(b"x" * 258))


@pytest.mark.parametrize(
    "wire",
    [b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"\x1b[2J", b"a\0b", b"\n", b"x" * 256, b"\0\0"],
)
def test_garbage_is_no_name(wire):
    with pytest.raises(FrameError):
        parse([wire])


@given(st.lists(st.text(min_size=1).filter(is_sendable), min_size=1, max_size=5))
def test_names_survive_a_trickle(names):
    for version in (1, 2):
        payloads = encode(names, version)
        assert [n for p in payloads for n in parse(bytes([byte]) for byte in p)] == names


def test_fuzzed_frames_read_as_a_plain_reference_reads_them_however_they_are_cut():
    rng, outcomes = random.Random(4243), Counter()
    for _ in range(20_000):
        wire = _damaged_frame(rng)
        cuts = sorted({0, len(wire), *(rng.randint(0, len(wire)) for _ in range(rng.randrange(5)))})
        parser, names, valid = Parser(), [], True
        try:
            for chunk in [*(wire[a:b] for a, b in pairwise(cuts)), b""]:
                if not parser.done:
                    names.extend(parser.feed(chunk))
        except FrameError:
            valid = False
        assert (names, valid) == _reference(wire), wire
        outcomes[bool(names), valid] += 1
    assert len(outcomes) == 4


def test_a_parser_keeps_nothing_of_the_names_it_has_given():
    (wire,) = encode(["x" * 255] * 1000, 2)
    parser = Parser()
    tracemalloc.start()
    try:
        count = sum(1 for at in range(0, len(wire), 999) for _ in parser.feed(wire[at : at + 999]))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 1000
    assert peak < len(wire) / 2


def _damaged_frame(rng):
    names = ["".join(rng.choices("ab-é📦", k=rng.choice([1, 3, 60]))) for _ in range(4)]
    wire = bytearray(encode(names[: rng.randint(1, 4)], rng.choice([1, 2, 2]))[0])
    for _ in range(rng.randrange(4)):
        at = rng.choice([0, 4, rng.randint(0, len(wire))])
        edge = struct.pack(">i", rng.choice([-(2**31), -1, 0, 1, 255, 256, 1000, 1001, 2**31 - 1]))
        patch = rng.choice([b"", b"\n", edge, rng.randbytes(1), rng.randbytes(300)])
        wire[at : at + rng.choice([0, 1, 4, 999])] = patch
    return bytes(wire)


def _reference(wire):
    """The names that stand, and whether the whole was valid."""
    names = []

    def accept(message):
        name = message.decode()
        if not (0 < len(message) <= 255 and name.isprintable()):
            raise ValueError
        names.append(name)

    try:
        if wire[:1] == b"\0":
            (count,), at = struct.unpack_from(">i", wire), 4
            if count > 1000:
                raise ValueError
            for _ in range(count):
                (length,) = struct.unpack_from(">i", wire, at)
                accept(*struct.unpack_from(f"{length}s", wire, at + 4))
                at += 4 + length
        elif len(wire) > 257:
            raise ValueError
        elif wire:
            accept(wire.rstrip(b"\r\n"))
    except (ValueError, struct.error):
        return names, False
    return names, True
