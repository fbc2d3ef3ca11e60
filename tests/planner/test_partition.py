"""Which pool gets which node, and what it says when it cannot have enough."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.planner.records.actions import NodeAction
from bulkhead.planner.records.evictions import Cause
from bulkhead.planner.records.node_fields import (
    AUTOSCALER_ANNOTATIONS,
    LAST_RESORT,
    ManagedNodeFields,
    moving_taint,
    pool_taint,
)
from tests.planner.builders import (
    AT_ONCE,
    MONDAY_NOON,
    NO_FAILOVER,
    burst_pool,
    fleet,
    node,
    pod,
    reservation,
    serving,
    team,
    training,
    workload,
)
from tests.planner.world import World

MIG = "nvidia.com/mig-1g.10gb"


def test_the_first_partition():
    world = World(fleet(5), node("cpu", 0), reservation(), burst_pool())
    assert world.status("chat").nodes == ("gpu-0", "gpu-1", "gpu-2")
    assert world.status("chat").spare_nodes == ("gpu-2",)
    assert world.status("training").nodes == ("gpu-3", "gpu-4")
    assert world.managed("gpu-0")[:4] == ("chat", "inference", None, {pool_taint("chat")})
    assert world.managed("gpu-2").taints == {pool_taint("chat"), LAST_RESORT}
    assert world.managed("gpu-3")[:4] == ("training", "burst", None, {pool_taint("training")})
    assert world.managed("cpu") == ManagedNodeFields()
    assert world.says("chat") == "True AsDeclared: Holds 3 nodes."
    assert world.plan.reserved_nodes.reserved == (("chat", ("gpu-0", "gpu-1", "gpu-2")),)
    assert (len(world.changes), world.plan.wake_at) == (5, None)


def test_a_converged_cluster_gets_no_writes_as_time_passes_and_pods_come_and_go():
    world = World(fleet(5), reservation(), burst_pool())
    world.writes = 0
    world.add(training("job-0")).wait("100h").delete("job-0")
    assert world.writes == 0
    world.add(serving("chat-0"), serving("chat-1")).wait("100h").delete("chat-0")
    assert world.writes == 2  # status.workloads, once for each change


def test_ready_waits_for_nodes_then_policies_then_quotas():
    world = World(fleet(3))
    world.policies_load = False
    world.put(reservation())
    world.step()
    assert world.plan.pools[0].status.condition("Ready").reason == "NodesPending"
    assert world.settle().condition("chat").reason == "PoliciesPending"
    world.admission, world.counted = world.plan.admission, {}
    world.step()
    assert world.says("chat") == "False QuotasPending: The quotas are not yet counted in serving."
    assert world.settle().condition("chat").status == "True"


CHOICES = {
    "a SKU": ({"products": ["A100"]}, ["a100"]),
    "either of two SKUs": ({"products": ["A100", "L4"]}, ["a100", "l4"]),
    "a label": ({"selector": {"matchLabels": {"tier": "gold"}}}, ["h100"]),
    "a label and a SKU": ({"selector": {"matchLabels": {"tier": "gold"}}, "products": ["L4"]}, []),
    "In": ({"selector": {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["tin"]}]}}, ["l4"]),
    "NotIn also matches no label": (
        {"selector": {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["tin"]}]}},
        ["a100", "h100"],
    ),
    "Exists": ({"selector": {"matchExpressions": [{"key": "tier", "operator": "Exists"}]}}, ["h100", "l4"]),
    "DoesNotExist": ({"selector": {"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}}, ["a100"]),
    "MIG slices": ({"resource": MIG}, ["mig"]),
    "another vendor": ({"resource": "amd.com/gpu", "productLabel": "amd.com/name", "products": ["MI300X"]}, ["amd"]),
    "time-sliced cards, unasked": ({}, ["a100", "h100", "l4"]),
    "time-sliced cards, by name": ({"products": ["T4-SHARED"]}, ["sliced"]),
}


@pytest.mark.parametrize(("choice", "taken"), CHOICES.values(), ids=CHOICES)
def test_a_reservation_takes_only_the_nodes_that_it_describes(choice, taken):
    mig = {names.GPU: 0, MIG: 56}
    nodes = [
        node("h100", labels={"tier": "gold"}),
        node("a100", product="A100"),
        node("l4", 4, "L4", labels={"tier": "tin"}),
        node("sliced", 32, "T4-SHARED"),
        node("amd", product=None, resource="amd.com/gpu", labels={"amd.com/name": "MI300X"}),
        replace(node("mig"), capacity=mig, allocatable=mig),
    ]
    assert World(nodes, reservation(workload(1000, 1), nodes=choice)).held() == taken


def test_a_reservation_that_takes_any_sku_leaves_the_scarce_one_to_another():
    picky = reservation(workload(1, 8), name="picky", namespaces=["search"], nodes={"products": ["H100"]})
    world = World(fleet(2), fleet(3, prefix="old", product="A100"), reservation(), picky)
    assert world.held("picky") == ["gpu-0", "gpu-1"]


SHORTFALLS = {
    "too few": (fleet(2), {}, "Short of 8 GPUs for a peak of 16, after the loss of 1 node. Add nodes"),
    "no GPUs": ([node("cpu", 0)], {}, "No node has nvidia.com/gpu. Check the device plugin"),
    "a misspelt SKU": (fleet(3), {"nodes": {"products": ["H-100"]}}, "values of nvidia.com/gpu.product are: H100."),
    "too small": (fleet(6, 4), {}, "(too small for a pod of 8). Split the replica with podsPerReplica"),
    "down": ([*fleet(2), node("x", ready=False)], {}, "Not counted: x (NotReady)."),
    "cordoned": ([*fleet(2), node("x", cordoned=True)], {}, "Not counted: x (cordoned)."),
    "sliced": (
        [*fleet(2), node("x", product="T4-SHARED")],
        {},
        "x (T4, shared: spec.nodes asks for whole GPUs)",
    ),
    "busy": ([*fleet(3), pod("nb", "lab", 1, "gpu-1")], {}, "gpu-1 (busy with GPU pods of lab, which no pool lists)"),
    "one zone": (fleet(6, zone="a"), {"failover": {"unit": "Zone"}}, "The nodes are in 1 zone: add nodes in another"),
    "no zone label": (
        [*fleet(2, zone="a"), *fleet(2, prefix="x")],
        {"failover": {"unit": "Zone"}},
        "x-0, x-1 (no label topology.kubernetes.io/zone)",
    ),
}


@pytest.mark.parametrize(("things", "spec", "message"), SHORTFALLS.values(), ids=SHORTFALLS)
def test_a_shortfall_names_its_cause(things, spec, message):
    world = World(things, reservation(**spec))
    assert world.says("chat").startswith("False Shortfall: ")
    assert message in world.says("chat")


def test_a_short_reservation_takes_no_node_that_would_not_help():
    world = World(fleet(2), node("small", 4), reservation(), burst_pool())
    assert world.held("training") == ["small"]


def test_a_shortfall_ends_when_a_node_joins():
    world = World(fleet(2), reservation(), burst_pool()).add(node("new"))
    assert (world.held(), world.status("chat").shortfall_gpus) == (["gpu-0", "gpu-1", "new"], 0)


def rival(**spec):
    return reservation(name="search", namespaces=["search"], failover=NO_FAILOVER, **spec)


def test_reservations_want_24_gpus_of_16():
    chat = reservation(workload(1, 8), failover=NO_FAILOVER)
    world = World(fleet(2), chat, rival(lending={"to": ["research"], "maxGpus": 16})).wait("24h")
    assert (world.held("chat"), world.held("search"), len(world.changes)) == (["gpu-0"], ["gpu-1"], 2)
    assert (world.status("search").shortfall_gpus, world.status("search").lendable_gpus) == (8, 0)
    assert "gpu-0 (held by chat)" in world.says("search")


def test_at_equal_precedence_the_incumbent_keeps_its_nodes_even_from_an_older_one():
    world = World(fleet(3), reservation(workload(1, 8), failover=NO_FAILOVER)).wait("1m").add(rival())
    world.edit("chat", workloads=[workload(3, 8)]).wait("1h")
    assert (len(world.held("chat")), len(world.held("search"))) == (1, 2)


def test_higher_precedence_takes_idle_nodes_and_never_those_that_serve():
    world = World(fleet(3), reservation(), serving("chat-0", on="gpu-1"), serving("chat-1", on="gpu-2"))
    world.add(rival(precedence=1)).wait("1m")
    assert (world.held("search"), world.held("chat"), world.evicted) == (["gpu-0"], ["gpu-1", "gpu-2"], [])


def test_a_reservation_that_lost_nodes_to_precedence_refills_with_those_only_it_can_use():
    world = World(fleet(3), fleet(2, prefix="old", product="A100"), reservation(), burst_pool())
    world.add(rival(precedence=1, nodes={"products": ["H100"]})).wait("1m")
    assert [world.condition(name).status for name in ("chat", "search")] == ["True", "True"]
    assert world.held("chat")[1:] == ["old-0", "old-1"]


def test_one_reservations_surplus_goes_to_another_before_training_is_evicted():
    world = World(fleet(5), reservation(), burst_pool()).add(training("job-0"), training("job-1"))
    world.put(rival())
    world.edit("chat", workloads=[workload(1, 8)], failover=NO_FAILOVER).wait("1m")
    assert (len(world.held("search")), world.evicted) == (2, [])


def test_growing_closes_drains_and_swaps_a_burst_node():
    world = World(fleet(4), reservation(healing=AT_ONCE), burst_pool()).add(training("job-0"))
    world.changes.clear()
    world.edit("chat", workloads=[workload(3, 8)])
    assert world.managed("gpu-3").taints == {pool_taint("training"), moving_taint("chat")}
    assert "gpu-3" in dict(world.plan.reserved_nodes.reserved)["chat"]
    assert world.says("chat") == "False NodesPending: Taking gpu-3, once these pods have left: research/job-0."
    assert world.wait("29s").managed("gpu-3").pool == "training"
    assert world.wait("1s").managed("gpu-3").pool == "chat"
    assert [change.step for change in world.changes if change.node.name == "gpu-3"] == [
        NodeAction.CLOSE,
        NodeAction.SWAP,
    ]
    assert world.evictions() == {"job-0": Cause.DRAIN}


def test_a_node_that_leaves_a_reservation_is_guarded_until_it_has_left():
    world = World(fleet(4), reservation(), burst_pool())
    held = set(world.held("chat"))
    world.edit("chat", workloads=[workload(1, 8)])
    [leaving] = [name for name in held if moving_taint("training") in world.managed(name).taints]
    assert set(dict(world.plan.reserved_nodes.reserved)["chat"]) == held
    assert world.wait("1s").managed(leaving).pool == "training"
    assert set(dict(world.plan.reserved_nodes.reserved)["chat"]) == held - {leaving}


def test_a_move_is_cancelled_when_the_spec_is_put_back():
    world = World(fleet(4), reservation(), burst_pool())
    before = world.managed("gpu-3")
    world.edit("chat", workloads=[workload(3, 8)]).edit("chat", workloads=[workload(2, 8)])
    assert world.managed("gpu-3") == before


def test_shrinking_gives_back_empty_nodes_and_the_rest_as_they_empty():
    world = World(fleet(4), reservation(workload(3, 8)), burst_pool()).add([serving(f"chat-{n}") for n in range(3)])
    world.edit("chat", workloads=[workload(1, 8)]).wait("1h")
    assert world.held() == ["gpu-0", "gpu-1", "gpu-2"]
    assert "Serving uses 24 GPUs and spec.workloads declares 8" in world.says("chat", "FailoverReady")
    assert world.delete("chat-0", "chat-1").wait("1s").held() == ["gpu-0", "gpu-2"]
    assert world.evicted == []


def test_a_node_that_no_pool_wants_is_left_clean():
    world = World(fleet(3), reservation()).edit("chat", workloads=[workload(1, 8)]).wait("1s")
    assert (world.managed("gpu-2"), world.status("chat").nodes, world.plan.wake_at) == (
        ManagedNodeFields(),
        ("gpu-0", "gpu-1"),
        None,
    )


def test_a_serving_pod_that_lands_during_a_move_cancels_it():
    world = World(fleet(3), reservation(), burst_pool()).edit("chat", workloads=[workload(1, 8)])
    assert moving_taint("training") in world.managed("gpu-2").taints
    world.add(serving("late-0", on="gpu-2")).wait("1s")
    assert world.managed("gpu-2").taints == {pool_taint("chat")}


def test_a_change_of_sku_leaves_serving_where_it_runs():
    world = World(fleet(3), fleet(3, prefix="new", product="B200"), reservation(), burst_pool()).add(serving("chat-0"))
    world.edit("chat", nodes={"products": ["B200"]}).wait("1m")
    assert world.held() == ["gpu-0", "new-0", "new-1", "new-2"]
    assert world.delete("chat-0").wait("1s").held() == ["new-0", "new-1", "new-2"]


def test_a_pod_without_gpus_that_selects_the_pool_keeps_its_node_there():
    world = World(fleet(3), reservation()).add(serving("router-0", 0, "gpu-2")).delete("chat").wait("1m")
    assert world.held() == ["gpu-2"]
    assert world.says("chat").startswith("False Deleting: Waits for its serving pods to go: serving/router-0. ")


@pytest.mark.parametrize("moves_to_training", [False, True])
def test_a_namespace_that_leaves_the_spec_keeps_serving(moves_to_training):
    world = World(fleet(4), reservation(), burst_pool()).add(serving("chat-0")).edit("chat", namespaces=["other"])
    if moves_to_training:
        world.edit("training", teams=[team("serving")])
    assert (world.wait("1h").evicted, world.status("chat").leaving_namespaces) == ([], ("serving",))
    assert world.delete("chat-0").status("chat").leaving_namespaces == ()


def test_deleting_a_reservation_waits_for_its_pods_and_keeps_their_spare():
    world = World(fleet(4), reservation(), burst_pool()).add(serving("chat-0")).delete("chat").wait("1h")
    assert world.says("chat").startswith("False Deleting: Waits for its serving pods to go: serving/chat-0. ")
    assert len(world.held()) == 3
    world.delete("chat-0").wait("1s")
    assert ("chat" in world, len(world.held("training")), world.quota("serving", "bulkhead-serving")) == (
        False,
        4,
        None,
    )


def test_deleting_every_pool_leaves_nothing_behind_and_evicts_nobody():
    world = World(fleet(4), reservation(), burst_pool()).add(training("job-0")).delete("chat", "training").wait("1s")
    assert {each.managed for each in world.nodes.values()} == {ManagedNodeFields()}
    assert (world.resources, world.counted, world.admission.pools, world.evicted) == ({}, {}, (), [])


def test_autoscalers_are_kept_from_reserved_nodes_and_anothers_annotation_survives():
    theirs = frozenset({"karpenter.sh/do-not-disrupt"})
    world = World(
        node("a", managed=ManagedNodeFields(autoscaler_annotations=theirs)), node("b"), reservation(workload(1, 8))
    )
    assert (
        world.managed("a").autoscaler_annotations == world.managed("b").autoscaler_annotations == AUTOSCALER_ANNOTATIONS
    )
    world.delete("chat").wait("1s")
    assert (world.managed("a"), world.managed("b")) == (
        ManagedNodeFields(autoscaler_annotations=theirs),
        ManagedNodeFields(),
    )


DRIFT = {
    "the taints": {"taints": frozenset()},
    "the label": {"pool": None},
    "another pool's label": {"pool": "training", "pool_class": "burst"},
    "a loan label": {"loan": "forged"},
    "the annotation": {"state": None},
    "the autoscaler annotations": {"autoscaler_annotations": frozenset()},
    "everything": ManagedNodeFields()._asdict(),
}


@pytest.mark.parametrize("edit", DRIFT.values(), ids=DRIFT)
def test_marks_changed_by_hand_are_put_back(edit):
    world = World(fleet(5), reservation(), burst_pool())
    before = world.managed("gpu-1")
    world.mark("gpu-1", **edit)
    assert world.managed("gpu-1")[:4] == before[:4]
    assert (world.managed("gpu-1").autoscaler_annotations, len(world.changes)) == (before.autoscaler_annotations, 6)
    assert world.managed("gpu-1").state.own_annotations == before.state.own_annotations != ()
    assert world.changes[-1].step is (NodeAction.LOAN if edit.get("loan") else NodeAction.REPAIR)


INTRUDERS = {
    "training": (training("x"), True),
    "training with no GPU": (training("x", 0), True),
    "training under the serving class": (training("x", priority_class=names.SERVING_CLASS), True),
    "training that names a loan": (training("x", loan="forged"), True),
    "a stranger's GPU pod": (pod("x", "lab", 1), True),
    "a stranger's MIG pod": (pod("x", "lab", 1, resource=MIG), True),
    "a stranger's resource claim": (pod("x", "lab", 0, claims=True), True),
    "a stranger's pod with no GPU": (pod("x", "lab", 0), False),
    "a stranger's pod with a network card": (pod("x", "lab", 1, resource="rdma/hca"), False),
    "the GPU operator's validator": (pod("x", "gpu-operator", 1), False),
}


@pytest.mark.parametrize(("intruder", "evicted"), INTRUDERS.values(), ids=INTRUDERS)
def test_what_slips_onto_a_reserved_node(intruder, evicted):
    world = World(fleet(4), reservation(), burst_pool()).add(replace(intruder, node="gpu-0"))
    assert world.evictions() == ({"x": Cause.INTRUDER} if evicted else {})


def test_an_intruder_is_evicted_even_if_every_mark_went_with_it():
    world = World(fleet(4), reservation(), burst_pool()).wait("1m")
    world.put(training("x", on="gpu-0"))
    assert world.mark("gpu-0", **ManagedNodeFields()._asdict()).evictions() == {"x": Cause.INTRUDER}


def test_a_name_stays_with_the_pool_that_has_it():
    world = World(fleet(4), burst_pool(name="chat")).add(reservation())
    loser = ("InferenceReservation", "chat")
    assert world.says(loser) == "False NameConflict: The BurstPool chat has this name already. Rename one of the two."
    assert world.managed("gpu-0").pool_class == "burst"
    assert world.delete(("BurstPool", "chat")).wait("1s").condition(loser).status == "True"
    assert [world.managed(name).pool_class for name in world.nodes] == ["inference"] * 3 + [None]


def test_a_namespace_stays_with_the_kind_of_pool_that_has_it():
    world = World(fleet(4), reservation()).wait("1m").add(burst_pool())
    world.edit("chat", namespaces=["serving", "research", "kube-system"])
    assert (world.status("chat").namespaces, world.status("training").namespaces) == (("serving",), ("research",))
    assert (
        "False NamespaceConflict: Left out: kube-system (exempt), research (in the BurstPool training)."
        in world.says("chat")
    )


def test_burst_pools_that_overlap():
    world = World(fleet(2), burst_pool(name="zeta")).wait("1m").add(burst_pool(name="alpha"), node("new"))
    assert world.held("zeta") == ["gpu-0", "gpu-1", "new"]
    assert world.says("alpha").startswith("False NodeConflict: Some matching nodes are held by zeta. Narrow spec.nodes")
    assert world.delete("zeta").held("alpha") == ["gpu-0", "gpu-1", "new"]


def test_a_burst_node_stays_while_its_driver_restarts():
    world = World(fleet(1), burst_pool()).change("gpu-0", capacity={names.GPU: 0}, allocatable={names.GPU: 0})
    assert (world.held("training"), world.status("training").gpus) == (["gpu-0"], 0)


def test_a_pool_that_cannot_be_read_keeps_its_nodes_and_stops_no_other():
    world = World(fleet(4), reservation(), burst_pool())
    world.given["invalid"] = {world["chat"].metadata.uid: "spec.colour: Extra inputs are not permitted"}
    world.edit("chat", workloads=[workload(0, 1)]).add(node("new")).wait("1h")
    assert world.says("chat").startswith("False InvalidSpec: spec.colour")
    assert (len(world.held()), world.held("training")) == (3, ["gpu-3", "new"])


def test_warn_labels_and_does_nothing_else():
    world = World(fleet(4), reservation(mode="Warn"), burst_pool(mode="Warn")).add(training("x", on="gpu-0"))
    assert [world.managed(name).pool for name in world.nodes] == ["chat", "chat", "chat", "training"]
    assert not any(each.managed.taints or each.managed.autoscaler_annotations for each in world.nodes.values())
    assert (world.wait("1h").evicted, world.counted, world.plan.reserved_nodes.reserved) == ([], {}, ())
    assert world.says("chat").startswith("True WarnMode")


def test_warn_drains_no_enforced_burst_node():
    world = World(fleet(3), burst_pool()).add(training("job-0")).add(reservation(mode="Warn")).wait("1h")
    assert (world.held(), world.evicted) == (["gpu-1", "gpu-2"], [])
    assert "gpu-0 (busy with training, which Warn mode does not evict)" in world.says("chat")


def test_from_warn_to_enforce_and_back():
    world = World(fleet(3), reservation(mode="Warn"), burst_pool(mode="Warn")).add(training("x", on="gpu-0"))
    world.edit("chat", mode="Enforce").wait("1h")
    assert (world.managed("gpu-0").tainted, world.evicted) == (True, [])
    assert not any(each.managed.taints for each in world.edit("chat", mode="Warn").nodes.values())


def test_a_burst_pool_admits_work_only_within_its_term():
    hour = timedelta(hours=1)
    world = World(fleet(1), burst_pool(startsAt=MONDAY_NOON + hour, endsAt=MONDAY_NOON + 3 * hour))
    assert world.says("training", "Open") == "False NotStarted: Admits nothing until 2027-01-04T13:00:00Z."
    assert (world.admission.closed, world.plan.wake_at) == ({"training"}, MONDAY_NOON + hour)
    assert world.wait("1h").add(training("job-0")).admission.closed == set()
    assert world.wait("2h").says("training") == "True Ended: Admits nothing since 2027-01-04T15:00:00Z."
    assert (world.admission.closed, world.evicted, world.held("training")) == ({"training"}, [], ["gpu-0"])
