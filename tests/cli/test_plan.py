from discovery import ownership
from tests.cli.running import run


def test_shows_owners_balance_and_moves(kafka, name):
    kafka.create_topic(f"{name}-a", 4)
    kafka.create_topic(f"{name}-b", 1)
    plan = "plan", "-b", kafka.servers, "--pattern", f"{name}-.*"

    table = run(*plan, "--shards", 2, "--to", 5, "--rule", "modulo").stdout
    assert [line.split() for line in table.replace(f"{name}-", "").splitlines()] == [
        ["TOPIC", "PARTITION", "MODULO"],
        ["a", "0", "0"],
        ["a", "1", "1"],
        ["a", "2", "0->2"],
        ["a", "3", "1->3"],
        ["b", "0", "0"],
        [],
        ["RULE", "SHARDS", "FEWEST", "MOST", "EVEN", "IDLE", "MOVED"],
        ["modulo", "2", "2", "3", "3", "0", "-"],
        ["modulo", "5", "0", "2", "1", "1", "2"],
    ]

    (report,) = run(*plan, "--shards", 10**9, "--to", 3, "--json").json_lines()
    assert len(report["partitions"]) == 5
    assert [balance["rule"] for balance in report["balance"][::2]] == list(ownership.RULES)
    for row in report["partitions"]:
        for rule_name, rule in ownership.RULES.items():
            owner, to = (rule(row["topic"], row["partition"], count) for count in (10**9, 3))
            assert row[rule_name] == {"owner": owner, "to": to}


def test_a_missing_topic_is_named_and_not_created(kafka, name):
    plan = "plan", "-b", kafka.servers, "--shards", 2
    assert f"topic '{name}' does not exist" in run(*plan, "-t", name).error(1)
    assert "no topic's whole name matches" in run(*plan, "--pattern", name).error(1)
    assert name not in kafka.admin.list_topics(timeout=30).topics
