"""The spare is real, and a reservation heals: promises 4 and 5."""

import pytest

from bulkhead.api import names
from bulkhead.planner.records.actions import NodeAction
from bulkhead.planner.records.evictions import Cause
from bulkhead.planner.records.node_fields import LAST_RESORT
from tests.planner.builders import (
    AT_ONCE,
    NO_FAILOVER,
    burst_pool,
    fleet,
    node,
    reservation,
    serving,
    training,
    workload,
)
from tests.planner.world import World

MUST_FINISH, TROUGH = {"priority_class": names.MUST_FINISH_CLASS}, {"priority_class": names.TROUGH_CLASS}


def at_work(*more, nodes=5, **spec):
    """Serving on gpu-0 and gpu-1, the spare gpu-2, and training on the rest. test_finishing.py lets training finish."""
    spec["healing"] = AT_ONCE | spec.get("healing", {})
    world = World(fleet(nodes), reservation(**spec), burst_pool()).add(serving("chat-0"), serving("chat-1"))
    return world.add(list(more) or [training(f"job-{n}") for n in range(3, nodes)])


def moves(world):
    return [(change.node.name, change.target) for change in world.changes if change.step is NodeAction.SWAP]


FAULTS = {
    "NotReady": ({"ready": False}, "29s"),
    "a GPU is unhealthy": ({"allocatable": {names.GPU: 7}}, "29s"),
    "a GPU fell off the bus": ({"allocatable": {names.GPU: 7}, "capacity": {names.GPU: 7}}, "29s"),
    "the device plugin is gone": ({"allocatable": {}, "capacity": {}}, "29s"),
    "cordoned": ({"cordoned": True}, "29m59s"),
    "cordoned and rebooting": ({"cordoned": True, "ready": False}, "29m59s"),
}


@pytest.mark.parametrize(("fault", "patience"), FAULTS.values(), ids=FAULTS)
def test_a_node_that_is_out_is_replaced_after_its_delay_and_no_sooner(fault, patience):
    world = at_work().change("gpu-0", **fault)
    assert world.says("chat", "FailoverReady").startswith("False NoSpare: The reservation chat has a node out: gpu-0 (")
    assert world.wait(patience).evicted == []
    assert world.wait("1s").evictions() == {"job-3": Cause.DRAIN}
    assert world.wait("30s").condition("chat", "FailoverReady").status == "True"


def test_the_spare_absorbs_a_dead_nodes_pod_and_a_new_spare_arrives():
    world = at_work().change("gpu-0", ready=False).delete("chat-0").add(serving("chat-2"))
    assert (world.pods["chat-2"].node, LAST_RESORT in world.managed("gpu-2").taints) == ("gpu-2", False)
    world.wait("1m")
    assert (world.held(), world.status("chat").spare_nodes) == (["gpu-1", "gpu-2", "gpu-3"], ("gpu-3",))


def test_a_deleted_node_is_replaced_at_once():
    assert at_work().delete("gpu-2").evictions() == {"job-3": Cause.DRAIN}


def test_a_cordon_does_not_put_off_the_replacement_of_a_node_that_died():
    world = at_work().change("gpu-0", ready=False).wait("10s").change("gpu-0", cordoned=True)
    assert world.wait("20s").evictions() == {"job-3": Cause.DRAIN}


ORDER = {
    "an empty node": ([training("a", 1, "gpu-3"), training("b", 1, "gpu-5")], "gpu-4"),
    "the fewest GPUs": ([training("a", 8, "gpu-3"), training("b", 4, "gpu-4"), training("c", 2, "gpu-5")], "gpu-5"),
    "trough work": (
        [training("a", 1, "gpu-3"), training("b", 8, "gpu-4", **TROUGH), training("c", 1, "gpu-5")],
        "gpu-4",
    ),
    "anything but must-finish": (
        [training("a", 1, "gpu-3", **MUST_FINISH), training("b", 1, "gpu-4", **MUST_FINISH), training("c", 8, "gpu-5")],
        "gpu-5",
    ),
    "must-finish, at last": (
        [training(f"job-{n}", gpus, f"gpu-{n}", **MUST_FINISH) for n, gpus in ((3, 8), (4, 2), (5, 4))],
        "gpu-4",
    ),
}


@pytest.mark.parametrize(("pods", "taken"), ORDER.values(), ids=ORDER)
def test_the_burst_node_that_costs_least_is_taken(pods, taken):
    assert moves(at_work(*pods, nodes=6).delete("gpu-2").wait("1m")) == [(taken, "chat")]


def test_a_free_node_comes_before_an_empty_burst_node():
    world = World(fleet(4), reservation(), burst_pool(nodes={"products": ["H100"]})).add(node("zed", product="A100"))
    assert world.delete("gpu-0").held() == ["gpu-1", "gpu-2", "zed"]


WITHIN = {
    "SKU": ({"nodes": {"products": ["H100"]}}, workload(3, 8), {"product": "A100"}),
    "zone": ({"failover": {"unit": "Zone"}}, workload(2, 8), {"zone": "b"}),
    "fabric": ({"nodes": {"fabricLabel": "fabric"}}, workload(1, 24, podsPerReplica=3), {"fabric": "other"}),
}


@pytest.mark.parametrize(("spec", "load", "wrong"), WITHIN.values(), ids=WITHIN)
def test_a_replacement_keeps_to_the_rules_though_another_is_cheaper(spec, load, wrong):
    alike = {"zone": "a", "fabric": "f"}
    nodes = [*fleet(2, **alike), *fleet(2, prefix="b", zone="b", fabric="f")]
    world = World(nodes, reservation(load, **spec), burst_pool())
    world.add(node("cheap", **alike | wrong), node("right", **alike)).add(training("job", on="right"))
    assert moves(world.delete("gpu-0").wait("1m")) == [("right", "chat")]


def test_a_drain_heeds_a_disruption_budget_until_the_pod_would_lose_its_grace_period():
    world = at_work(nodes=4)
    world.protected.add("job-3")
    assert world.delete("gpu-2").wait("89s").evicted == []
    assert [(each.force, each.grace) for each in world.wait("1s").evicted] == [(True, 30)]
    assert world.wait("30s").managed("gpu-3").pool == "chat"


def test_a_drain_cuts_a_long_grace_period_to_drain_within():
    world = at_work(training("slow", grace=900), nodes=4).delete("gpu-2")
    assert [each.grace for each in world.evicted] == [120]


def test_a_pod_that_never_leaves_holds_up_healing_for_only_a_minute():
    world = at_work()
    world.stuck.add("job-3")
    world.delete("gpu-2").wait("2m")
    assert (moves(world), world.managed("gpu-3").state.moving_to) == ([("gpu-4", "chat")], None)


def test_a_replacement_that_dies_on_its_way_is_given_up():
    world = at_work().delete("gpu-2").wait("5s").change("gpu-3", ready=False).wait("1m")
    assert moves(world) == [("gpu-4", "chat")]


def test_with_no_replacement_the_dead_node_is_kept_and_the_shortfall_reported():
    world = at_work(nodes=3).change("gpu-2", ready=False).wait("1h")
    assert "Short of 8 GPUs" in world.says("chat")
    assert "gpu-2 (NotReady)" in world.says("chat")
    world.change("gpu-2", ready=True)
    assert (world.condition("chat").status, world.status("chat").spare_nodes, moves(world)) == ("True", ("gpu-2",), [])


def test_the_surplus_goes_back_once_the_dead_node_has_stayed_well():
    world = at_work().change("gpu-0", ready=False).wait("10m").change("gpu-0", ready=True)
    assert len(world.wait("119s").held()) == 4
    assert len(world.wait("2s").held()) == 3


def test_blips_shorter_than_the_delay_move_nothing():
    world = at_work()
    for _ in range(10):
        world.change("gpu-0", ready=False).wait("20s").change("gpu-0", ready=True).wait("20s")
    assert (moves(world), world.evicted) == ([], [])


@pytest.mark.parametrize(
    ("flapper", "well_for", "most_taken"), [("gpu-0", "1m", 1), ("gpu-2", "1m", 1), ("gpu-0", "5m", 2)]
)
def test_a_flapping_node_causes_no_churn(flapper, well_for, most_taken):
    world = at_work()
    for _ in range(12):
        world.change(flapper, ready=False).wait("2m").change(flapper, ready=True).wait(well_for)
    assert [target for _, target in moves(world)].count("chat") == most_taken


def test_a_rolling_driver_upgrade_that_the_spare_covers_evicts_no_training():
    world = at_work()
    for name in world.held():
        drained = [pod.name for pod in world.pods.values() if pod.node == name]
        world.change(name, cordoned=True).delete(*drained).add([serving(each) for each in drained])
        assert all(pod.node for pod in world.pods.values())
        world.change(name, allocatable={}).wait("20m").change(name, cordoned=False).wait("20s")
        world.change(name, allocatable={names.GPU: 8})
    assert (world.wait("1h").evicted, moves(world), world.condition("chat", "FailoverReady").status) == ([], [], "True")


def scattered(nodes, **spec):
    """Two nodes have 4 GPUs free each, and a replica needs 8."""
    pods = [serving("big-0", 8, "gpu-0"), serving("half-0", 4, "gpu-1"), serving("half-1", 4, "gpu-2")]
    world = World(fleet(nodes), reservation(workload(1, 8), workload(2, 4), **spec), burst_pool())
    return world.add(pods)


def test_free_gpus_that_are_scattered_are_no_spare():
    world = scattered(3)
    assert (world.status("chat").spare_nodes, world.condition("chat", "FailoverReady").status) == ((), "False")
    assert "counted in whole pods per node" in world.says("chat", "FailoverReady")


def test_scatter_that_lasts_earns_a_new_spare_until_the_pods_are_packed():
    world = scattered(5)
    assert moves(world.wait("29s")) == []
    assert world.wait("1h").status("chat").spare_nodes == ("gpu-3",)
    world.change("half-1", node="gpu-1").wait("1s")
    assert (len(world.held()), world.condition("chat", "FailoverReady").status) == (3, "True")


def test_scatter_never_costs_must_finish_work():
    assert scattered(4).add(training("job", **MUST_FINISH)).wait("1h").evicted == []


def test_a_declared_replica_that_scatter_left_no_room_for_gets_a_node():
    world = World(fleet(3), reservation(workload(1, 8), workload(2, 4), failover=NO_FAILOVER), burst_pool())
    world.add(serving("half-0", 4, "gpu-0"), serving("half-1", 4, "gpu-1"), serving("big-0", 8))
    assert world.wait("31s").pods["big-0"].node == "gpu-2"


def test_a_replica_beyond_the_spec_gets_none():
    world = at_work(failover=NO_FAILOVER).add(serving("extra-0")).wait("1h")
    assert (world.pods["extra-0"].node, moves(world)) == ("", [])


def test_a_node_with_fewer_gpus_than_are_in_use_has_none_free_and_takes_none_from_others():
    world = World(fleet(4), reservation(workload(12, 2))).add([serving(f"chat-{n}", 2, "gpu-0") for n in range(3)])
    world.add(node("new")).change("gpu-0", allocatable={names.GPU: 2}).wait("30s")
    assert (world.status("chat").gpus, world.condition("chat", "FailoverReady").status) == (34, "True")
