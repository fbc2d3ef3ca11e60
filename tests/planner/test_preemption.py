"""Evicting in kube-scheduler's place, and the quotas of DRA devices. The world's scheduler never preempts."""

from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.planner.records.devices import CLAIM_NOT_MADE, ClaimReference, DeviceClass, Devices
from bulkhead.scheduling.model import Constraints
from tests.planner.builders import (
    ANY_TAINT,
    MONDAY_NOON,
    NO_FAILOVER,
    borrow,
    borrower,
    burst_pool,
    fleet,
    lending,
    overflowing,
    pod,
    reservation,
    serving,
    team,
    training,
    workload,
)
from tests.planner.world import World

CLASS = "gpu.nvidia.com"
RESOURCE, KEY = names.device_resource(CLASS), f"{CLASS}.deviceclass.resource.k8s.io/devices"
NODES = {"nodes": {"deviceClass": CLASS}}
CLAIMED = {"resource": RESOURCE, "claim_references": (ClaimReference("gpus"),)}
TROUGH = CLAIMED | {"priority_class": names.TROUGH_CLASS}
URGENT = CLAIMED | {"priority_class": names.MUST_FINISH_CLASS}
LENDING = lending(withoutPreemption="Allow")


def dra(nodes, *things, backs=None):
    devices = Devices({CLASS: DeviceClass(frozenset(), extended_resource=backs)})
    return World(*fleet(nodes, resource=RESOURCE), *things, devices=devices)


def pool(gpus=64, must_finish=8):
    return burst_pool(team(gpus=gpus, must_finish=must_finish), team("other"), **NODES)


def held(world):
    taints = ((name, taint) for name, node in world.nodes.items() for taint in node.managed.taints)
    return [name for name, taint in taints if taint.key == names.PREEMPTING]


def test_the_node_is_held_so_that_the_victims_successors_cannot_take_it_back():
    quick, slow = training("quick", 4, "gpu-0", grace=1, **CLAIMED), training("slow", 4, "gpu-0", **CLAIMED)
    world = dra(1, pool(), quick, slow)

    world.add(training("urgent", **URGENT)).add(training("successor", 4, **CLAIMED)).wait("5s")
    assert (held(world), world.pods["successor"].node) == (["gpu-0"], "")
    world.wait("30s")

    assert (held(world), world.pods["urgent"].node) == ([], "gpu-0")
    assert world.evictions().keys() == {"quick", "slow"}


def test_a_reserved_node_is_held_while_pods_that_yield_leave_it_for_serving():
    quick, slow = serving("quick", 4, "gpu-0", grace=1, **TROUGH), serving("slow", 4, "gpu-0", **TROUGH)
    world = dra(1, reservation(workload(1, 8), failover=NO_FAILOVER, **NODES), quick, slow)

    world.add(serving("model", **CLAIMED)).add(serving("successor", 4, **TROUGH)).wait("35s")

    assert (held(world), world.pods["model"].node) == ([], "gpu-0")
    assert world.evictions().keys() == {"quick", "slow"}


def test_a_pod_that_may_take_days_to_stop_is_not_waited_for():
    lingering = training(
        "lingering", 8, "gpu-0", grace=864_000, deletion_timestamp=MONDAY_NOON + timedelta(10), **CLAIMED
    )
    world = dra(2, pool(), lingering, training("victim", 8, "gpu-1", grace=864_000, **CLAIMED))

    world.add(training("urgent", **URGENT)).wait("61m")

    assert world.pods["urgent"].node == "gpu-1"


def test_the_victims_rank_lowest_and_are_no_more_than_it_takes():
    ordinary = [training("whole", 8, "gpu-0", **CLAIMED), training("half", 4, "gpu-1", **CLAIMED)]
    trough = [training(f"trough-{n}", 2, "gpu-1", created=MONDAY_NOON + timedelta(n), **TROUGH) for n in range(2)]
    world = dra(2, pool(), *ordinary, *trough)

    world.add(training("urgent", 2, **URGENT)).wait("1m")

    assert world.evictions().keys() == {"trough-1"}


@pytest.mark.parametrize(
    ("share", "waiting"),
    [
        pytest.param(8, CLAIMED, id="an equal priority"),
        pytest.param(8, URGENT | {"preempts": False}, id="a pod that must not preempt"),
        pytest.param(8, URGENT | {"constraints": Constraints(blocker=CLAIM_NOT_MADE)}, id="a pod with no claim yet"),
        pytest.param(8, URGENT | {"gpus": 9}, id="a pod that no node could hold"),
        pytest.param(4, URGENT, id="must-finish work beyond its share"),
    ],
)
def test_nobody_is_evicted_for(share, waiting):
    world = dra(1, pool(must_finish=share), training("high", 8, "gpu-0", namespace="other", priority=999, **CLAIMED))

    world.add(training("waiting", **waiting)).wait("5m")

    assert not world.evicted
    assert not held(world)


def test_must_finish_work_beyond_its_share_yields_to_that_within_one():
    world = dra(1, pool(), training("claims-too-much", 8, "gpu-0", namespace="other", **URGENT))

    world.add(training("urgent", **URGENT)).wait("1m")

    assert world.pods["urgent"].node == "gpu-0"


@pytest.mark.parametrize(("unjudged", "attempts"), [((), 5), (("resource claims",), 1)])
def test_a_pod_that_never_starts_costs_a_limited_number_of_evictions(unjudged, attempts):
    world = dra(1, pool(), training("victim", 8, "gpu-0", **CLAIMED))
    # The world's scheduler passes over a gated pod.
    world.add(training("stuck", gated=True, unschedulable=True, constraints=Constraints(unjudged=unjudged), **URGENT))

    for number in range(8):
        world.wait("2m").add(training(f"successor-{number}", **CLAIMED))

    assert len([each for each in world.evicted if each.pod.node]) == attempts
    assert not held(world)


def test_a_hold_goes_with_the_pod_that_it_was_for():
    world = dra(1, pool(), training("victim", 8, "gpu-0", tolerations=ANY_TAINT, **CLAIMED))
    world.add(training("urgent", **URGENT))
    assert held(world)

    world.delete("urgent")

    assert not held(world)


def test_serving_takes_back_a_loan_before_it_evicts_training():
    overflow = {"burstPool": "training", "maxGpus": 8}
    chat = reservation(workload(1, 8), failover=NO_FAILOVER, overflow=overflow, lending=LENDING, **NODES)
    world = dra(2, chat, pool())
    world.add(training("trainer", **CLAIMED)).lend(borrow())
    world.add(borrower("tune", world["finetune"], **CLAIMED))
    high = CLAIMED | {"priority_class": names.SERVING_CLASS}

    world.add(overflowing("first", **high)).wait("2m")
    assert world.evictions().keys() == {"tune"}
    world.add(overflowing("second", **high)).wait("2m")

    assert world.evictions().keys() == {"tune", "trainer"}
    assert world.pods["second"].node in world.held("training")


def test_training_is_evicted_for_no_more_overflow_than_its_limit():
    chat = reservation(workload(1, 8), failover=NO_FAILOVER, overflow={"burstPool": "training", "maxGpus": 8}, **NODES)
    high = CLAIMED | {"priority_class": names.SERVING_CLASS}
    world = dra(3, chat, pool(), serving("first", 8, "gpu-0", **high))
    world.add(training("kept", **CLAIMED), training("trough", **TROUGH))

    world.add(overflowing("second", **high), overflowing("third", **high)).wait("5m")

    assert world.evictions().keys() == {"trough"}


def test_a_pod_that_has_no_claim_does_not_raise_the_quota_that_refused_it():
    chat = reservation(workload(1, 8), failover=NO_FAILOVER, overflow={"burstPool": "training", "maxGpus": 8}, **NODES)
    world = dra(2, chat, pool())
    world.add(overflowing("refused", gated=True, constraints=Constraints(blocker=CLAIM_NOT_MADE), **CLAIMED))
    assert world.quota("serving", names.DEVICE_QUOTA) == {KEY: 16}


def test_a_teams_quota_of_devices_grows_by_what_its_borrowers_ask_for():
    world = dra(4, reservation(lending=LENDING, **NODES), pool(8, 0))
    world.lend(borrow())
    assert world.quota("research", names.DEVICE_QUOTA) == {KEY: 8}

    world.add(*(borrower(f"tune-{n}", world["finetune"], 6, **CLAIMED) for n in range(2)))
    assert world.quota("research", names.DEVICE_QUOTA) == {KEY: 16}
    world.revoke().wait("2m")

    assert world.quota("research", names.DEVICE_QUOTA) == {KEY: 8}
    assert world.counted.keys() == {("research", names.DEVICE_QUOTA), ("other", names.DEVICE_QUOTA)}


def test_a_pod_whose_claim_the_quota_refused_does_not_keep_out_the_one_that_has_its_claim():
    refused = pod("refused", "research", gated=True, constraints=Constraints(blocker=CLAIM_NOT_MADE), **CLAIMED)

    world = dra(2, pool(8)).add(refused, pod("first", "research", **CLAIMED))

    assert [name for name, each in world.pods.items() if each.node] == ["first"]


def test_must_finish_work_displaces_its_teams_trough_work_from_a_full_quota():
    refused = training("refused", gated=True, constraints=Constraints(blocker=CLAIM_NOT_MADE), **TROUGH)
    world = dra(2, pool(8), training("trough", 8, "gpu-0", **TROUGH), refused)

    world.add(training("waits", gated=True, **URGENT))
    assert (world.quota("research", names.DEVICE_QUOTA), world.evicted) == ({KEY: 16}, [])
    world.delete("waits").add(training("urgent", **URGENT))

    assert (world.quota("research", names.DEVICE_QUOTA), world.evictions().keys()) == ({KEY: 8}, {"trough"})


def test_serving_has_a_quota_of_devices_only_for_a_limit_and_pods_that_yield_are_outside_it():
    world = dra(3, reservation(**NODES), backs=names.GPU)
    assert world.quota("serving", names.DEVICE_QUOTA) is None
    assert world.quota("serving", names.SERVING_CLASS).keys() == {f"requests.{names.GPU}"}

    world.edit("chat", limit={"maxGpus": 16}).add(serving("batch", 2, **TROUGH))

    assert world.quota("serving", names.DEVICE_QUOTA) == {KEY: 18}


def test_a_pool_keeps_its_nodes_while_its_class_is_gone():
    world = dra(4, reservation(**NODES), pool())
    before = world.held(), world.held("training")

    world.given["devices"] = Devices()
    world.wait("1h")

    assert (world.held(), world.held("training")) == before
    assert world.quota("research", names.DEVICE_QUOTA) == {KEY: 64}
    assert world.says("chat").startswith("False DeviceClassUnknown: The DeviceClass gpu.nvidia.com")


@pytest.mark.parametrize("backs", [None, names.GPU])
def test_a_teams_summary_is_on_its_quota_of_devices_alone(backs):
    quotas = dra(1, pool(16, 0), backs=backs).plan.quotas
    told = [(q.name, q.summary.limits[0].max_gpus) for q in quotas if q.summary and q.namespace == "research"]
    assert told == [(names.DEVICE_QUOTA, 16)]
