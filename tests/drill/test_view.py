"""Where the drill puts its pods, and when it keeps out."""

import random
from collections import Counter

import pytest

from bulkhead.drill.view import View
from tests.planner.builders import borrow, fleet, lending, node, pod, reservation, serving, workload
from tests.planner.world import World


def look(world):
    return View(world.snapshot(), "chat", "abc123", world.now)


@pytest.mark.parametrize("seed", range(40))
def test_the_fill_fits_and_leaves_the_spare_empty(seed):
    dice = random.Random(seed)
    loads = [workload(dice.randint(1, 4), size) for size in dice.sample([1, 2, 4, 8], 2)]
    world = World(fleet(8), fleet(4, 4, "small"), reservation(*loads))
    world.add(*(serving(f"real-{n}", dice.choice(loads)["gpusPerReplica"]) for n in range(dice.randint(0, 2))))
    view, added = look(world), Counter()
    for name, gpus in view.to_the_peak():
        added[name] += gpus
    running = sum(each.gpus(view.resource) for each in view.serving())

    assert all(gpus <= view.free(view.cluster.nodes[name]) for name, gpus in added.items())
    assert set(added) <= set(world.held()) - set(world.status("chat").spare_nodes)
    assert added.total() <= max(0, world.status("chat").required_gpus - running)
    assert running or added.total() == world.status("chat").required_gpus


def test_no_replica_goes_where_it_could_preempt():
    world = World(fleet(3), pod("classless", "serving", 2, "gpu-0"), reservation(workload(4, 4)))
    view = look(world)

    assert view.fragile() == {"gpu-0"}
    assert [name for name, _ in view.to_the_peak()] == ["gpu-1", "gpu-1"]


def test_a_loan_or_a_waiting_replica_keeps_the_drill_from_adding_serving():
    world = World(fleet(3), reservation(lending=lending()))
    world.lend(borrow("drill-borrow-abc123-0"))
    assert look(world).in_the_way() is None

    world.lend(borrow())
    assert look(world).in_the_way() == "More serving could recall the borrow finetune."
    assert "serving/wide" in look(world.add(serving("wide", 16))).in_the_way()


def test_others_lasting_taints_are_tolerated():
    taints = tuple(
        {"key": key, "effect": "NoSchedule"} for key in ("nvidia.com/gpu", "node.kubernetes.io/unschedulable")
    )
    world = World(fleet(2), node("gpu-2", other_taints=taints), reservation())
    assert [each["key"] for each in look(world).tolerations()["tolerations"]] == ["nvidia.com/gpu"]
