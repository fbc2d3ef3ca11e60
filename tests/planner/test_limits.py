"""Quotas, overflow and Kueue's queues."""

from dataclasses import replace
from datetime import timedelta

from bulkhead.api import names
from bulkhead.planner.limits.queues import Flavor, PoolQueue
from bulkhead.planner.plan import plan
from bulkhead.planner.records.pods import UNBOUND, PodList
from tests.planner.builders import (
    MONDAY_NOON,
    NO_FAILOVER,
    borrow,
    burst_pool,
    fleet,
    lending,
    node,
    overflowing,
    reservation,
    serving,
    team,
    training,
    workload,
)
from tests.planner.world import World

KUEUE = "kueue.x-k8s.io/v1beta2"
OVERFLOW = {"burstPool": "training", "maxGpus": 16}


def limits(world):
    return {(namespace, name[9:]): hard["requests.nvidia.com/gpu"] for (namespace, name), hard in world.counted.items()}


def test_the_serving_quota_is_a_backstop_that_needs_no_operator_and_outlasts_the_nodes():
    world = World(fleet(3), reservation())
    assert limits(world) == {("serving", "serving"): 72}
    world.change("gpu-0", ready=False).change("gpu-1", allocatable={}, capacity={})
    assert limits(world.delete("gpu-2").wait("1h"))["serving", "serving"] >= 48


def test_pods_that_can_never_start_leave_the_free_gpus_their_quota():
    world = World(fleet(3), reservation(), serving("chat-0"), [serving(f"wide-{n}", 16) for n in range(9)])
    assert limits(world) == {("serving", "serving"): 8 + 9 * 16 + 16}
    assert world.condition("chat").status == "True"


def test_a_limit_covers_all_the_namespaces_and_not_the_pods_of_a_dead_node():
    world = World(fleet(3), reservation(namespaces=["serving", "eval"], limit={"maxGpus": 20}), serving("chat-0"))
    assert limits(world) == {("serving", "serving"): 20, ("eval", "serving"): 12}
    assert limits(world.change("gpu-0", ready=False)) == {("serving", "serving"): 28, ("eval", "serving"): 20}


def test_a_namespaces_quotas_add_up_over_its_pools():
    pools = [burst_pool(team(gpus=24, must_finish=8), team("prep", 8)), burst_pool(team(gpus=4), name="cloud")]
    assert limits(World(fleet(6), reservation(), reservation(name="batch", mode="Warn"), pools)) == {
        ("serving", "serving"): 144,
        ("research", "burst"): 28,
        ("research", "preemptible"): 28,
        ("research", "must-finish"): 8,
        ("prep", "burst"): 8,
        ("prep", "must-finish"): 0,
    }


def test_each_resource_has_its_own_limit():
    world = World(burst_pool(team(gpus=8)), burst_pool(team(gpus=4), name="amd", nodes={"resource": "amd.com/gpu"}))
    assert world.quota("research", "bulkhead-burst") == {"requests.nvidia.com/gpu": 8, "requests.amd.com/gpu": 4}


def test_a_pool_whose_term_has_ended_adds_nothing():
    rented = burst_pool(team(gpus=32), name="rented", endsAt=MONDAY_NOON + timedelta(hours=1))
    world = World(burst_pool(team(gpus=8)), rented)
    assert [limits(world.wait(span))["research", "burst"] for span in ("59m", "1m")] == [40, 8]


def test_a_namespace_that_does_not_exist_gets_no_quota_and_is_named():
    world = World(fleet(3), reservation(), namespaces=set())
    assert (world.counted, world.says("chat")) == ({}, "True AsDeclared: Holds 3 nodes. No such namespace: serving.")


def overflowed(**snapshot):
    world = World(fleet(6), reservation(overflow=OVERFLOW), burst_pool(), **snapshot)
    return world.add(serving("chat-0"), serving("chat-1"), overflowing("chat-2", on="gpu-3"))


def test_overflow_runs_on_the_burst_pool_up_to_its_limit():
    world = overflowed()
    assert (limits(world)["serving", "serving"], world.admission.full) == (32, set())
    world.add(overflowing("chat-3", on="gpu-4")).wait("1h")
    assert (world.admission.full, world.condition("chat", "OverflowReady").reason) == ({"chat"}, "LimitReached")
    assert (world.held("training"), world.evicted) == (["gpu-3", "gpu-4", "gpu-5"], [])
    assert world.delete("chat-3").admission.full == set()


def test_a_full_overflow_leaves_the_quota_room_for_a_failover():
    world = overflowed().add(overflowing("chat-3", on="gpu-4")).change("gpu-0", ready=False)
    assert limits(world)["serving", "serving"] == 40


def test_the_quota_stops_guarding_the_overflow_only_once_the_mutation_is_seen_to():
    world = overflowed(mutation="v1")
    world.policies_load = False
    assert limits(world.add(overflowing("chat-3", on="gpu-4")))["serving", "serving"] == 32
    world.policies_load = True
    assert limits(world.settle())["serving", "serving"] == 72
    world.policies_load = False
    assert limits(world.delete("chat-3"))["serving", "serving"] == 32


def test_with_an_overflow_pods_that_hold_no_room_use_no_quota():
    world = overflowed().add(serving("wide", 16)).change("chat-0", deletion_timestamp=MONDAY_NOON + timedelta(hours=1))
    assert limits(world)["serving", "serving"] == 32 + 16 + 8


def test_room_that_starting_pods_are_about_to_fill_does_not_raise_the_quota_past_the_overflows_limit():
    world = World(fleet(4), reservation(workload(2, 8), failover=NO_FAILOVER, overflow=OVERFLOW), burst_pool())
    unbound = [overflowing("a"), overflowing("b"), overflowing("turned-down", unschedulable=True)]

    planned = plan(replace(world.snapshot(), pods={UNBOUND: PodList(unbound)}), world.now)

    [quota] = [each for each in planned.quotas if each.name == names.SERVING_CLASS]
    assert list(quota.hard.values()) == [16 + OVERFLOW["maxGpus"]]


def test_overflow_pins_no_node_and_holds_up_no_deletion():
    world = overflowed().delete("chat-0", "chat-1", "chat").wait("1s")
    assert ("chat" in world, len(world.held("training")), world.evicted) == (False, 6, [])


def test_a_node_with_overflow_is_not_drained_for_another_reservation():
    world = overflowed().add(training("job-0", on="gpu-4"), training("job-1", on="gpu-5"))
    world.add(reservation(workload(1, 8), name="search", namespaces=["search"])).wait("1m")
    assert world.held("search") == ["gpu-4", "gpu-5"]


def test_healing_prefers_an_empty_node_to_one_that_overflow_fills():
    assert overflowed().delete("gpu-2").wait("1s").status("chat").spare_nodes == ("gpu-4",)


def test_raising_the_floor_takes_in_the_node_that_overflow_fills():
    world = overflowed().add(training("job-0"), training("job-1")).edit("chat", workloads=[workload(3, 8)]).wait("1s")
    assert (world.managed("gpu-3").pool, world.evicted) == ("chat", [])


def test_overflow_to_a_pool_that_is_missing():
    world = World(fleet(3), reservation(overflow=OVERFLOW))
    assert world.says("chat", "OverflowReady").startswith("False PoolMissing: There is no BurstPool named training.")
    assert (limits(world)["serving", "serving"], world.condition("chat").status) == (72, "True")


def test_a_queue_follows_the_pools_real_size_by_fabric():
    queued = burst_pool(team(gpus=24, must_finish=8), queue={"kueue": {}}, nodes={"fabricLabel": "fabric"})
    world = World(fleet(2, prefix="a", fabric="a"), node("b-0", fabric="b"), queued, kueue=KUEUE)
    flavors = (Flavor("bulkhead-training.a", "a", 16), Flavor("bulkhead-training.b", "b", 8))
    assert world.plan.queues == (
        PoolQueue("training", names.GPU, "fabric", flavors, (), (("research", 24),), False, True),
    )
    world.change("a-0", ready=False).add(reservation(workload(1, 8), failover=NO_FAILOVER)).wait("1s")
    assert [flavor.gpus for flavor in world.plan.queues[0].flavors] == [0, 8]


def test_kueues_waiting_pods_meet_no_quota_of_ours_but_the_must_finish_share():
    world = World(fleet(4), reservation(lending=lending()), burst_pool(queue={"kueue": {}}), kueue=KUEUE)
    world.lend(borrow())
    assert [name for namespace, name in limits(world) if namespace == "research"] == ["must-finish"]


def test_a_missing_kueue_is_a_condition_and_quotas_stand_in():
    world = World(fleet(1), burst_pool(queue={"kueue": {}}))
    assert world.says("training", "QueueReady").startswith("False KueueMissing")
    assert (world.plan.queues, limits(world)["research", "burst"], world.condition("training").status) == (
        (),
        64,
        "True",
    )
