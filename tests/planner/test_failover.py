"""FailoverReady follows every constraint that kube-scheduler does, and healing takes only nodes that would help."""

from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.planner.records.evictions import Cause
from bulkhead.scheduling.model import AffinityTerm, Constraints
from bulkhead.scheduling.selectors import HOSTNAME, NODE_NAME, Requirement
from tests.planner.builders import (
    ANY_TAINT,
    borrow,
    burst_pool,
    fleet,
    lending,
    node,
    pod,
    reservation,
    serving,
    training,
    workload,
)
from tests.planner.world import World

QUARANTINE = ({"key": "example.com/quarantine", "effect": "NoSchedule"},)
CPUS = {"cpu": 64_000, "pods": 110}
EAST_ONLY = Constraints(node_affinity=(((Requirement(names.ZONE, "In", ("east",)),),),))
SHY = Constraints(anti_affinity=(AffinityTerm(HOSTNAME, (Requirement("app", "In", ("noisy",)),), ("kube-system",)),))


def neighbour(on, **record):
    return pod(f"agent-{on}", "kube-system", 0, on, tolerations=ANY_TAINT, priority=2_000_000_000, **record)


SPOILERS = {
    "a taint": ({}, lambda world, on: world.change(on, other_taints=QUARANTINE), "tolerate the taint example.com/"),
    "no CPU": (
        {"machine": (("cpu", 32_000),)},
        lambda world, on: world.add(neighbour(on, machine=(("cpu", 40_000),))),
        "too little cpu is free",
    ),
    "another zone": (
        {"constraints": EAST_ONLY},
        lambda world, on: world.change(on, labels=world.nodes[on].labels | {names.ZONE: "west"}),
        "rules out the topology.kubernetes.io/zone",
    ),
    "anti-affinity": (
        {"constraints": SHY},
        lambda world, on: world.add(neighbour(on, labels=(("app", "noisy"),))),
        "its anti-affinity rules out",
    ),
}


def at_work(**record):
    """Serving on gpu-0, the spare gpu-1, and training on gpu-2 and gpu-3."""
    world = World(fleet(4, zone="east", machine=CPUS), reservation(workload(1, 8)), burst_pool())
    return world.add(serving("chat-0", **record), training("cheap", 1, "gpu-2"), training("dear", 8, "gpu-3"))


@pytest.mark.parametrize(("record", "spoil", "why"), SPOILERS.values(), ids=SPOILERS)
def test_a_spare_that_serving_cannot_use_is_named_and_replaced_by_one_that_it_can(record, spoil, why):
    world = at_work(**record)
    spoil(world, "gpu-2")
    assert world.says("chat", "FailoverReady").startswith("True")

    spoil(world, "gpu-1")
    said = world.says("chat", "FailoverReady")
    assert said.startswith(
        "False NoSpare: After the loss of 1 node, a replacement for serving/chat would not fit gpu-1"
    )
    assert why in said
    assert world.wait("29s").evicted == []
    assert world.wait("1m").evictions() == {"dear": Cause.FAILOVER}
    assert (world.says("chat", "FailoverReady")[:4], world.status("chat").spare_nodes) == ("True", ("gpu-3",))


@pytest.mark.parametrize(("record", "spoil", "why"), SPOILERS.values(), ids=SPOILERS)
def test_no_training_is_evicted_when_no_node_would_help(record, spoil, why):
    world = at_work(**record)
    for name in ("gpu-1", "gpu-2", "gpu-3"):
        spoil(world, name)
    assert world.wait("1h").evicted == []
    assert why in world.says("chat", "FailoverReady")


def test_a_spare_that_is_leaving_is_out_with_no_delay():
    world = at_work().change("gpu-1", leaving=True)
    assert world.says("chat", "FailoverReady").startswith("False")
    assert world.wait("1s").evictions() == {"cheap": Cause.FAILOVER}


def test_a_constraint_that_cannot_be_judged_is_named():
    world = at_work(constraints=Constraints(unjudged=("the rules of the scheduler volcano",)))
    assert world.says("chat", "FailoverReady").endswith("Not checked: the rules of the scheduler volcano.")


@pytest.mark.parametrize(("scheduler", "ready"), [("default-scheduler", "True"), ("volcano", "False")])
def test_only_the_default_scheduler_is_trusted_to_preempt_what_runs_on_the_spare(scheduler, ready):
    world = World(fleet(2, machine=CPUS), reservation(workload(1, 8)))
    world.add(serving("chat-0", machine=(("cpu", 32_000),), scheduler=scheduler))
    world.add(pod("indexer", "kube-system", 0, "gpu-1", tolerations=ANY_TAINT, machine=(("cpu", 40_000),)))
    assert world.says("chat", "FailoverReady").startswith(ready)


def test_a_spare_in_another_fabric_is_no_spare_for_a_replica_that_spans_nodes():
    spec = reservation(workload(1, 16, podsPerReplica=2), nodes={"fabricLabel": "fabric"})
    world = World(fleet(3, fabric="a"), spec).add(serving("big-0"), serving("big-1"))
    assert world.says("chat", "FailoverReady").startswith("True")

    world.change("gpu-2", labels=world.nodes["gpu-2"].labels | {"fabric": "b"})
    assert world.says("chat", "FailoverReady").startswith("False")
    world.add(node("other", fabric="b"), node("same", fabric="a")).wait("1m")
    assert world.says("chat", "FailoverReady").startswith("True")


def test_the_worst_pair_of_nodes_is_the_one_that_is_judged():
    spec = reservation(workload(2, 8, "big"), workload(2, 1, "small"), failover={"count": 2})
    world = World(fleet(5), spec).add(serving("big-0"), serving("big-1"))
    world.add(serving("small-0", 1, "gpu-2"), serving("small-1", 1, "gpu-3"))
    assert world.says("chat", "FailoverReady").startswith("False")  # Only one of the two big pods would fit.


def test_the_worst_loss_is_judged_where_there_are_too_many_to_try():
    spec = reservation(workload(3, 8, "big"), workload(28, 1, "small"), failover={"count": 3})
    world = World([replace(each, machine={"cpu": 1000 * (64 + i)}) for i, each in enumerate(fleet(10))], spec)
    small = [serving(f"small-{n}-{i}", 1, f"gpu-{n}", workload=f"small-{n}") for n in range(3, 8) for i in range(n - 2)]
    world.add([serving(f"big-{n}", 8, f"gpu-{n}") for n in range(3)], small)
    assert world.says("chat", "FailoverReady").startswith("False")  # Two empty nodes cannot take three big pods.


SLICED = {
    "MIG single": (56, {names.GPU_PRODUCT: "H100-MIG-1g.10gb"}),
    "time-slicing, product not renamed": (32, {"nvidia.com/gpu.replicas": "4"}),
    "MPS": (32, {"nvidia.com/gpu.sharing-strategy": "mps"}),
    "time-sharing on GKE": (48, {"cloud.google.com/gke-gpu-sharing-strategy": "time-sharing"}),
    "MIG on GKE": (56, {"cloud.google.com/gke-gpu-partition-size": "1g.10gb"}),
}


@pytest.mark.parametrize(("gpus", "labels"), SLICED.values(), ids=SLICED)
def test_a_slice_is_not_a_gpu_unless_the_pool_asks_for_slices(gpus, labels):
    nodes = [node("whole"), *fleet(2, gpus, "sliced", labels=labels)]
    assert World(nodes, reservation(workload(2, 4))).held() == ["whole"]
    asking = reservation(workload(2, 4), nodes={"selector": {"matchLabels": labels}})
    assert World(nodes, asking).held() == ["sliced-0", "sliced-1"]


def test_a_loan_is_recalled_only_for_a_pod_that_the_lent_node_would_help():
    world = World(fleet(3), reservation(lending=lending())).add(serving("chat-0"))
    world.lend(borrow())
    world.add(serving("other-0", constraints=Constraints(claims=("missing",)), gated=True, unschedulable=True))
    assert world.wait("5m").status().phase == "Active"

    assert world.add(serving("chat-1")).wait("5m").status().phase != "Active"


def test_a_node_with_a_foreign_pod_is_not_lent():
    earlier = pod("notebook", "research", 0, "gpu-1", tolerations=ANY_TAINT)
    world = World(fleet(3), earlier, serving("chat-0", 8, "gpu-0"), reservation(lending=lending()), burst_pool())
    assert (world.status("chat").spare_nodes, world.status("chat").lendable_gpus) == (("gpu-2",), 0)
    assert world.delete("notebook").status("chat").lendable_gpus == 8


@pytest.mark.parametrize(("controller", "ready"), [("", "True"), ("Deployment/chat", "False")])
def test_a_pin_to_one_node_binds_the_replacement_only_if_a_controller_would_repeat_it(controller, ready):
    pinned = Constraints(node_affinity=(((Requirement(NODE_NAME, "In", ("gpu-0",)),),),))
    world = World(fleet(3), reservation()).add(serving("chat-0", on="gpu-0", constraints=pinned, controller=controller))

    assert world.condition("chat", "FailoverReady").status == ready


def test_nodes_that_differ_only_in_hostname_are_told_apart_for_a_pod_that_selects_on_it():
    nodes = [node(f"gpu-{number}", labels={HOSTNAME: f"gpu-{number}"}) for number in range(4)]
    hosts = Constraints(node_affinity=(((Requirement(HOSTNAME, "In", ("gpu-0", "gpu-3")),),),))
    chat = reservation(workload(1, 8), failover={"count": 2}, healing={"after": "720h"})
    world = World(nodes[:3], chat).add(serving("chat-0", on="gpu-0", constraints=hosts))

    assert "would not fit gpu-1, gpu-2" in world.says("chat", "FailoverReady")


def test_the_pods_of_a_node_that_is_leaving_may_take_the_spare_from_a_wide_replica():
    chat = reservation(workload(1, 8), workload(1, 1), healing={"after": "720h"})
    nodes = [*fleet(2), node("small-0", 4), node("small-1", 4)]
    world = World(nodes, serving("wide-0", on="gpu-0"), serving("narrow-0", 1, on="small-0"), chat).settle()
    assert world.says("chat", "FailoverReady").startswith("True")

    world.change("small-0", leaving=True)

    assert world.held() == ["gpu-0", "gpu-1", "small-0", "small-1"]
    assert "other replacements could take the only place for serving/wide" in world.says("chat", "FailoverReady")


def test_a_node_that_is_not_yet_labelled_is_no_spare():
    world = World(fleet(3), reservation(workload(1, 8))).add(serving("chat-0"))
    world.claims_wait = True

    world.change("gpu-1", other_taints=QUARANTINE).wait("1m")
    assert world.says("chat", "FailoverReady") == "False NoSpare: The reservation is still taking gpu-2."

    world.claims_wait = False
    assert (world.settle().says("chat", "FailoverReady")[:4], world.status("chat").spare_nodes) == ("True", ("gpu-2",))
