import pytest

from tests.support import wait_until


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_another_node_takes_over_from_a_lost_leader(three_nodes, name, fault):
    three_nodes.create_topic(name)
    three_nodes.produce(name, [b"before"])
    lost = three_nodes.leader(name, 0)
    getattr(three_nodes, fault)(lost)
    wait_until(lambda: three_nodes.leader(name, 0) not in (lost, -1))
    three_nodes.produce(name, [b"after"])
