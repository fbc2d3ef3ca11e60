"""Demand comes from the workloads, and status is never green while one of them cannot start."""

from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.planner.plan import plan
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import Requirement
from tests.planner.builders import (
    NO_FAILOVER,
    autoscaler,
    burst_pool,
    deployment,
    discovering,
    fleet,
    node,
    replicas,
    reservation,
    serving,
    workload,
)
from tests.planner.world import World

CHAT = deployment("chat", 2)


def on(product):
    return {"constraints": Constraints(node_affinity=(((Requirement(names.GPU_PRODUCT, "In", (product,)),),),))}


def required(world):
    return world.status("chat").required_gpus


def test_a_peak_is_the_ceiling_plus_the_surge():
    chat = deployment("chat", 2, 4, surge=1, ready=2)
    world = World(fleet(8), discovering(), chat, autoscaler(chat, 5)).add(replicas(chat))

    [entry] = world.status("chat").workloads
    assert (entry.source, entry.autoscaler, entry.peak, entry.gpus, entry.ready) == (
        "Deployment/chat",
        "chat",
        6,
        24,
        2,
    )
    assert (required(world), len(world.held())) == (24, 4)
    assert [world.says("chat", each)[:4] for each in ("ServingReady", "DemandCovered", "FailoverReady")] == ["True"] * 3


def test_the_drills_replicas_stand_in_for_the_peak_and_do_not_add_to_it():
    world = World(fleet(8), discovering(), burst_pool(), CHAT, autoscaler(CHAT, 4)).add(replicas(CHAT))
    held = world.held()

    world.add([serving(f"drill-{number}", labels=((names.DRILL, "abc"),)) for number in range(2)]).wait("5m")

    assert (required(world), world.held()) == (32, held)
    assert [each.source for each in world.status("chat").workloads] == ["Deployment/chat"]


def test_it_grows_at_once_and_shrinks_only_after_the_wait_to_the_most_that_was_needed_meanwhile():
    world = World(fleet(8), discovering(), burst_pool(), CHAT)
    assert required(world.add(autoscaler(CHAT, 6))) == 48
    assert required(world.add(autoscaler(CHAT, 4)).wait("29m").add(autoscaler(CHAT, 2))) == 48
    assert required(world.wait("1m")) == 32
    assert required(world.wait("29m")) == 32
    assert (required(world.wait("1m")), len(world.wait("2s").held()), world.status("chat").shrink) == (16, 3, None)


def test_a_workload_that_is_deleted_keeps_its_room_through_the_wait():
    world = World(fleet(4), discovering(), CHAT)
    world.controllers.clear()
    [entry] = world.wait("1s").wait("29m").status("chat").workloads
    assert (entry.peak, entry.reserved, len(world.held())) == (0, 2, 3)
    assert (world.wait("2m").held(), world.status("chat").workloads) == ([], ())


def test_room_that_one_workload_gives_up_goes_to_the_next():
    world = World(fleet(8), discovering(), CHAT)
    for name in ("blue", "green", "blue"):
        world.controllers.clear()
        assert required(world.add(deployment(name, 2))) == 16


def test_demand_stops_at_max_gpus_with_the_wanted_replicas_first():
    big, small = deployment("big", 1), deployment("small", 4, 2)
    world = World(fleet(8), discovering(most=24), big, small, autoscaler(big, 2**31 - 2))

    assert {each.name: each.reserved for each in world.status("chat").workloads} == {"big": 2, "small": 4}
    assert world.says("chat", "DemandCovered").startswith("False MaxGpusReached")
    assert "Raise spec.discovery.maxGpus to 32," in world.add(autoscaler(big, 3)).says("chat", "DemandCovered")


def test_an_entry_with_a_workloads_name_is_its_floor_and_any_other_is_added():
    world = World(fleet(8), discovering(workload(3, 8, "chat"), workload(1, 2, "planned")), CHAT)
    assert required(world) == 26
    assert required(world.add(autoscaler(CHAT, 4))) == 34


def test_pods_stand_in_for_a_controller_that_is_not_known():
    pods = [serving(f"rollout-{n}", 4, controller="ReplicaSet/rollout") for n in range(3)]
    world = World(fleet(4), discovering()).add(pods, serving("bare", 2))
    assert {each.source: each.gpus for each in world.status("chat").workloads} == {"ReplicaSet/rollout": 12, "Pods": 2}
    assert all(pod.node for pod in world.pods.values())


NOT_DEMAND = {
    "work that yields": deployment("eval", 4, template={"priority_class": names.TROUGH_CLASS}),
    "another namespace": deployment("other", 4, namespace="research"),
    "another product": deployment("embedder", 4, 1, template=on("L4")),
    "another resource": deployment("amd", 4, template={"resource": "amd.com/gpu"}),
    "a pod wider than any node": deployment("wide", 1, 16),
}


@pytest.mark.parametrize("other", NOT_DEMAND.values(), ids=NOT_DEMAND)
def test_what_could_not_use_the_reservation_does_not_grow_it(other):
    world = World(fleet(8), node("l4", 4, "L4"), discovering(nodes={"products": ["H100"]}), CHAT, other)
    assert (required(world), world.says("chat")[:4]) == (16, "True")


def test_a_workload_that_is_scaled_to_zero_has_a_spare_that_its_template_could_use():
    idle = deployment("chat", 0, template=on("H100"))
    world = World(fleet(2, prefix="a100", product="A100"), fleet(2), discovering(), idle, autoscaler(idle, 1))
    assert (world.held(), world.says("chat", "FailoverReady")[:4]) == (["gpu-0", "gpu-1"], "True")

    world.change("gpu-1", other_taints=({"key": "quarantine", "effect": "NoSchedule"},))
    assert "the taint quarantine:NoSchedule" in world.says("chat", "FailoverReady")


def test_without_discovery_drift_is_reported_with_the_lines_that_cover_it():
    chat = deployment("chat", 2, 2, surge=3)
    world = World(fleet(8), reservation(workload(6, 2, "chat", maxSurge=3)), chat, autoscaler(chat, 6))
    assert world.says("chat", "DemandCovered").startswith("True")

    said = world.add(autoscaler(chat, 12)).says("chat", "DemandCovered")
    assert said.startswith("False DemandExceedsSpec: The workloads could ask for 26 GPUs. 18 are reserved.")
    assert said.endswith("- {name: chat, replicas: 12, gpusPerReplica: 2, maxSurge: 1}")
    assert (required(world), world.says("chat")[:4]) == (18, "True")
    world.edit("chat", workloads=[workload(12, 2, "chat", maxSurge=1)])
    assert world.says("chat", "DemandCovered").startswith("True")


def test_the_same_gpus_in_pods_that_the_nodes_cannot_hold_are_not_covered():
    world = World(fleet(8), reservation(workload(15, 1), failover=NO_FAILOVER), deployment("odd", 3, 5))
    assert "would not hold pods of these sizes" in world.says("chat", "DemandCovered")


def serving_two(controller=CHAT):
    return World(fleet(2), reservation(failover=NO_FAILOVER), controller).add(replicas(controller, 2))


def test_a_replica_with_no_room_is_named_with_the_cause():
    world = serving_two().add(replace(CHAT, replicas=3), replicas(CHAT, 3)[-1])
    assert world.says("chat", "ServingReady") == (
        "False ReplicasUnschedulable: Deployment serving/chat has 1 pod with no node. "
        "It does not fit gpu-0, gpu-1 (too little nvidia.com/gpu is free)."
    )
    assert (world.status("chat").workloads[0].waiting, world.says("chat")[:4]) == (1, "True")
    assert world.add(CHAT).delete("chat-2").says("chat", "ServingReady").startswith("True")


def test_a_pod_that_the_scheduler_never_judges_counts_after_a_few_seconds():
    world = serving_two().delete("chat-1").add(replicas(CHAT, gated=True)[-1])
    assert world.wait("4s").says("chat", "ServingReady").startswith("True")
    assert world.wait("1s").says("chat", "ServingReady").endswith("A scheduling gate holds it back.")


def test_a_refusal_is_quoted_from_the_dry_run_before_the_controllers_older_one():
    world = serving_two().add(replace(CHAT, replicas=4, failure="exceeded quota: old"))
    assert world.says("chat", "ServingReady").endswith("serving/chat cannot create a pod: exceeded quota: old")

    world.given["refused_workloads"] = {CHAT.key: "violates PodSecurity"}
    assert world.settle().says("chat", "ServingReady").endswith("violates PodSecurity")
    assert world.status("chat").workloads[0].refused == 2


@pytest.mark.parametrize(("kind", "fix"), [("Deployment", "replaceAfter"), ("StatefulSet", "out-of-service")])
def test_a_replica_on_a_dead_node_counts_until_it_is_replaced(kind, fix):
    chat = deployment("chat", 2, kind=kind)
    world = World(fleet(3), reservation(), chat).add(replicas(chat)).change("gpu-0", ready=False)
    assert world.says("chat", "ServingReady").startswith(f"False NodeDown: {kind} serving/chat has pods on gpu-0")
    assert fix in world.change("chat-0", deletion_timestamp=world.now).says("chat", "ServingReady")
    assert world.add(replicas(chat, 3)[-1]).says("chat", "ServingReady").startswith("True")


def test_a_replica_whose_node_was_deleted_counts_until_it_is_replaced():
    world = World(fleet(3), reservation(), CHAT).add(replicas(CHAT))
    snapshot = world.snapshot()
    left = {name: each for name, each in snapshot.nodes.items() if name != "gpu-0"}

    [report] = plan(replace(snapshot, nodes=left), world.now).pools
    found = report.status.condition("ServingReady")
    assert (found.status, found.reason) == ("False", "NodeDown")
    assert found.message.startswith("Deployment serving/chat has pods on gpu-0, which no longer exists.")


def test_a_replica_that_a_negative_default_class_makes_yield_still_counts_when_it_waits():
    chat = deployment("chat", 3)
    world = World(fleet(2), reservation(failover=NO_FAILOVER), chat)
    world.add(replicas(chat, priority_class="cluster-default", priority=-1))
    said = world.says("chat", "ServingReady")
    assert said.startswith("False ReplicasUnschedulable: Deployment serving/chat has 1 pod with no node.")
    assert "cluster-default is negative" in said


CANNOT_RUN = {
    "a typo in its selector": (on("H1OO"), "the labels"),
    "a pool that does not exist": ({"pool": "chta"}, "the labels"),
    "more memory than any node has": ({"machine": (("memory", 1 << 50),)}, "the memory"),
}
MACHINE = {"memory": 1 << 40, "cpu": 64_000, "pods": 110}


@pytest.mark.parametrize("known", [True, False], ids=["a Deployment", "pods alone"])
@pytest.mark.parametrize(("record", "lacking"), CANNOT_RUN.values(), ids=CANNOT_RUN)
def test_what_no_node_could_run_is_no_demand_and_is_reported(record, lacking, known):
    typo = deployment("typo", 4, template=record)
    world = World(fleet(8, machine=MACHINE), discovering(), burst_pool(), CHAT)
    world.add([typo] if known else [], replicas(typo, gated=True, **record)).wait("5m")  # World ignores selectors

    assert (required(world), len(world.held())) == (16, 3)
    said = world.says("chat", "DemandCovered")
    assert said.startswith(f"False NoNodeFits: No matching node has {lacking} for one pod of Deployment serving/typo.")


def test_a_workload_whose_old_pods_run_stays_demand_whatever_its_new_template_says():
    world = World(fleet(8), discovering(), CHAT).add(replicas(CHAT))
    assert required(world.add(deployment("chat", 2, template=on("H1OO"))).wait("1h")) == 16


def test_a_sleeping_workload_keeps_its_room_while_the_label_that_it_selects_flaps():
    idle = deployment("chat", 0, template=on("H100"))
    world = World(fleet(3), discovering(), idle, autoscaler(idle, 2))
    for name in world.nodes:
        world.change(name, labels={})
    assert (required(world.wait("29m")), len(world.held())) == (16, 3)


def test_with_no_matching_node_yet_a_fitting_one_may_come():
    assert required(World(node("cpu", 0, None), discovering(), deployment("chat", 2, template=on("H100")))) == 16
