"""Nodes with whole GPUs beside MIG slices, and serving that needs nodes outside its reservation."""

from dataclasses import replace
from fractions import Fraction

import pytest

from bulkhead.api import names
from bulkhead.planner.pools.gpu_resources import worth
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import Requirement
from tests.planner.builders import (
    NO_FAILOVER,
    burst_pool,
    deployment,
    discovering,
    fleet,
    node,
    pod,
    reservation,
    serving,
    team,
    workload,
)
from tests.planner.world import World

SLICE = "nvidia.com/mig-1g.10gb"
MUTATION = "admissionregistration.k8s.io/v1beta1"


def mixed(name, **others):
    resources = {names.GPU: 4, SLICE: 28} | others
    return replace(node(name), capacity=resources, allocatable=resources)


def rules(world, pool="chat"):
    return next(each for each in world.plan.admission.pools if each.name == pool)


@pytest.mark.parametrize(
    ("resource", "unit", "expected"),
    [
        ("nvidia.com/mig-3g.40gb", names.GPU, Fraction(3, 7)),
        ("nvidia.com/mig-1c.2g.20gb", SLICE, 2),
        (names.GPU, SLICE, 7),
        ("gpu.intel.com/millicores", "gpu.intel.com/i915", 0),
        ("example.com/npu", "example.com/npu", 1),
    ],
)
def test_what_a_resource_is_worth(resource, unit, expected):
    assert worth(resource, unit) == expected


@pytest.mark.parametrize("mutation", [None, MUTATION])
def test_adoption_keeps_the_node_of_a_replica_on_a_slice_and_taints_it_only_if_the_next_one_could_start(mutation):
    world = World(fleet(2), mixed("mixed"), pod("guard-0", "serving", 1, "mixed", resource=SLICE), mutation=mutation)
    world.add(reservation(workload(1, 4), failover=NO_FAILOVER), burst_pool())

    assert (world.held(), rules(world).other_resources, rules(world, "training").other_resources) == (
        ["mixed"],
        (SLICE,),
        (),
    )
    assert world.managed("mixed").tainted == bool(mutation)
    assert mutation or "serving workload serving/guard" in world.says("chat", "Tainted")
    [entry] = world.status("chat").workloads
    assert (entry.resource, entry.ready, entry.gpus) == (SLICE, 1, 1)


def test_limits_apply_to_each_resource_whose_worth_is_known():
    world = World(mixed("a"), mixed("b", **{"gpu.intel.com/millicores": 1000}))
    world.add(reservation(workload(1, 4), failover=NO_FAILOVER, limit={"maxGpus": 3}), burst_pool(team(gpus=2)))
    assert world.quota("serving", names.SERVING_CLASS) == {f"requests.{names.GPU}": 3, f"requests.{SLICE}": 21}
    assert world.quota("research", names.BURST_CLASS) == {f"requests.{names.GPU}": 2, f"requests.{SLICE}": 14}


@pytest.mark.parametrize(
    "chat", [reservation(workload(1, 8), failover=NO_FAILOVER), discovering()], ids=["", "no demand"]
)
def test_a_replica_that_waits_for_a_slice_is_reported_and_gets_a_node_from_the_burst_pool(chat):
    world = World(fleet(2), mixed("mixed"), chat, burst_pool(), mutation=MUTATION)
    world.add(pod("guard", "serving", 1, resource=SLICE))
    assert "has no node of the kind that it needs. It does not fit mixed" in world.says("chat", "ServingReady")

    world.wait("1m")
    assert (world.pods["guard"].node, world.managed("mixed").pool) == ("mixed", "chat")
    assert world.condition("chat", "ServingReady").status == "True"


def test_slices_beyond_the_spec_take_no_node():
    world = World(fleet(1), mixed("mixed"), serving("model", 1, "gpu-0"))
    world.add(reservation(workload(1, 1), failover=NO_FAILOVER), burst_pool())
    world.add([pod(f"guard-{n}", "serving", 1, resource=SLICE) for n in range(8)]).wait("1m")
    assert world.held() == ["gpu-0"]


def test_the_spare_must_have_slices_too():
    world = World(fleet(2), mixed("mixed"), serving("guard", 1, "mixed", resource=SLICE), reservation(workload(1, 4)))
    assert f"too little {SLICE} is free" in world.says("chat", "FailoverReady")

    world.add(mixed("second")).wait("1m")
    assert (world.held(), world.condition("chat", "FailoverReady").status) == (["mixed", "second"], "True")


def test_slices_that_unpooled_nodes_offer_too_are_not_pinned_and_need_no_spare():
    world = World(fleet(1), mixed("mixed"), node("sliced", 56, resource=SLICE))
    world.add(serving("guard", 1, "mixed", resource=SLICE), reservation(workload(1, 4)))
    assert (world.plan.admission.outside_resources, world.condition("chat", "FailoverReady").status) == (
        {SLICE},
        "True",
    )


def test_a_pod_that_waits_for_a_slice_opens_a_pool_on_demand():
    world = World(mixed("mixed"), burst_pool(onDemand={"afterWaiting": "1m"}, owner="finops"), mutation=MUTATION)
    world.add(pod("tune", "research", 8, resource=SLICE, pool="training")).wait("2m")
    assert (world.pods["tune"].node, world.status("training").episodes[0].gpus) == ("mixed", 2)


L4 = Constraints(node_affinity=(((Requirement(names.GPU_PRODUCT, "In", ("L4",)),),),))
H100_ONLY = reservation(workload(1, 8), nodes={"products": ["H100"]}, failover=NO_FAILOVER)


def test_a_burst_pool_leaves_the_node_that_serving_outside_the_reservation_is_about_to_use():
    embedder = deployment("embedder", 1, 1, template={"constraints": L4})
    world = World(fleet(2), node("l4", 4, "L4"), embedder, H100_ONLY, burst_pool())
    assert (world.held("training"), world.status("chat").workloads) == (["gpu-1"], ())


def test_serving_outside_the_reservation_is_not_green_while_it_waits_nor_held_to_the_backstop():
    world = World(fleet(1), node("l4", 4, "L4"), H100_ONLY, burst_pool())
    world.change("l4", cordoned=True).add(pod("embedder", "serving", 1, constraints=L4))
    assert world.condition("chat", "ServingReady").status == "False"

    world.change("l4", cordoned=False)
    assert (world.pods["embedder"].node, world.condition("chat", "ServingReady").status) == ("l4", "True")
    assert world.quota("serving", names.SERVING_CLASS) == {f"requests.{names.GPU}": 3 * (8 + 1)}
