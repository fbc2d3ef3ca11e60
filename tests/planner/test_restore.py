"""Pools that a backup tool or Git brings back one at a time, without status, while the operator runs."""

from itertools import permutations

import pytest

from tests.planner.builders import burst_pool, fleet, reservation, serving, training, workload
from tests.planner.world import World

POOLS = {"chat": reservation(), "embed": reservation(workload(1, 8), name="embed"), "training": burst_pool()}


def without_its_pools():
    """Two reservations serve one namespace and have idle nodes, and training has work waiting."""
    world = World(fleet(7), *POOLS.values(), mutation="v1")
    world.add(serving("chat-0"), serving("embed-0", pool="embed"), [training(f"job-{n}") for n in range(5)]).wait("1m")
    world.resources.clear()
    return world


def layout(world):
    marks = {name: (node.managed.labels, node.managed.taints) for name, node in world.nodes.items()}
    return marks, {name: pod.node for name, pod in world.pods.items()}


@pytest.mark.parametrize("order", list(permutations(POOLS)), ids="-".join)
def test_no_node_or_pod_moves_in_whichever_order_the_pools_come_back(order):
    world = without_its_pools()
    before = layout(world)
    for name in order:
        assert layout(world.settle().wait("1m").add(POOLS[name])) == before
    assert (layout(world.wait("1h")), world.evicted) == (before, [])
    assert not any(node.managed.state.orphaned_at for node in world.nodes.values())


def test_the_nodes_of_a_pool_that_does_not_come_back_are_let_go_after_five_minutes():
    world = without_its_pools().add(POOLS["training"])
    assert (len(world.wait("299s").held("chat")), len(world.held("training"))) == (3, 2)
    assert (world.wait("1s").held("chat"), len(world.held("training"))) == ([], 5)


def test_a_reservation_of_another_name_does_not_wait_for_them_nor_take_from_training():
    world = without_its_pools().add(POOLS["training"], reservation(name="other")).wait("10s")
    assert (len(world.held("other")), len(world.held("training")), world.evicted) == (3, 2, [])
