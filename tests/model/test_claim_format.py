"""Claims are stored data. The fixtures must never change."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from discovery import Partition, Shard, Topics
from discovery.model.claim import Claim, Liveness, Owner

FIXTURES = Path(__file__).parent / "fixtures"
STORED = [
    line
    for name in (
        "claims-format-1.txt",
        "claims-format-1-with-details.txt",
        "claims-format-1-with-liveness.txt",
    )
    for line in (FIXTURES / name).read_text().splitlines()
]

TOPIC_ID = "zQxzUlIiRCGTpBnGfzlTgA"
CLUSTER_ID = "cGFydGl0aW9uLWRpc2NvdQ"
DETAILS = {"leader_epoch": 0, "gap": 1, "stall": "fetch: none arrives", "error": "ValueError"}
BY_PATTERN = Owner(
    "billing-0-14652-eb74d6",
    Shard(0, 2),
    "modulo",
    "53bd3ce0",
    5.0,
    r"tenant-\w+",
    ".*-dlq",
    "127.0.0.1:38167",
)
BY_NAME = Owner(
    "billing-0-14652-2186b7", Shard(0, 1), "spread", "a39d4ca9", 5.0, names=("tenant-a",)
)
MEANT = {
    "first-start": Claim(TOPIC_ID),
    "pattern-and-hints": Claim(TOPIC_ID, BY_PATTERN, 1, 1798885466.858),
    "named-topics": Claim(TOPIC_ID, BY_NAME, 2, 1798885467.194),
    "released": Claim(TOPIC_ID, BY_NAME, 2, 1798885467.277, released=True),
    "unfinished": Claim(TOPIC_ID, cluster_id=CLUSTER_ID, unfinished=True),
    "details": Claim(TOPIC_ID, BY_NAME, 2, 1798885467.194, cluster_id=CLUSTER_ID, **DETAILS),
    "liveness-partition": Claim(
        TOPIC_ID, BY_NAME, 2, 1798885467.194, liveness=Liveness(5.0, 1798885000)
    ),
    "renewed-in-turn": Claim(
        TOPIC_ID,
        replace(BY_NAME, heartbeat=2500.0),
        2,
        1798885467.194,
        liveness=Liveness(5.0, 1798885000, Partition("tenant-a", 7)),
    ),
}
EACH = pytest.mark.parametrize(
    ("text", "claim"), list(zip(STORED, MEANT.values(), strict=True)), ids=list(MEANT)
)


@EACH
@pytest.mark.parametrize("ending", ["", "\0"], ids=["plain", "as-other-clients-see-it"])
def test_format_1_opens_whole(text, claim, ending):
    assert Claim.decode(text + ending) == claim


@EACH
def test_todays_encoder_writes_format_1(text, claim):
    assert claim.encode() == text


@EACH
def test_a_later_format_is_read_by_the_fields_that_are_known(text, claim):
    later = json.loads(text) | {"partition-discovery": 2, "lease": {"until": [1, 2]}}
    assert Claim.decode(json.dumps(later)) == claim


@pytest.mark.parametrize(
    "liveness",
    [
        "soon",
        [5],
        {"interval": 5},
        {"interval": -1, "epoch": 1},
        {"interval": 5, "epoch": 1, "topic": "a"},
        {"interval": 5, "epoch": 1, "topic": "a\0", "partition": 0},
        {"interval": 5, "epoch": 1, "topic": "a", "partition": 2**31},
    ],
)
def test_a_claim_whose_liveness_makes_no_sense_is_judged_by_its_heartbeat(liveness):
    claim = Claim.decode(json.dumps(json.loads(STORED[-1]) | {"liveness": liveness}))
    assert claim == replace(MEANT["renewed-in-turn"], liveness=None)
    assert [claim.is_live(silence, silence) for silence in (7499, 7500)] == [True, False]


def test_subscriptions_keep_their_stored_fingerprints():
    assert Topics.named("tenant-a").fingerprint == BY_NAME.subscription
    assert Topics.matching(r"tenant-\w+", exclude=".*-dlq").fingerprint == BY_PATTERN.subscription


def test_the_docs_show_a_stored_claim_and_explain_every_field(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "claims.md").read_text()
    explained = {
        name
        for cell in re.findall(r"^\| (`.*?) \|", page, re.M)
        for name in re.findall("`(.*?)`", cell)
    }
    assert {field for text in STORED for field in json.loads(text)} <= explained
    assert STORED[2] in page
    assert STORED[-1] in page
