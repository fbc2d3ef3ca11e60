"""From `prepare` before it starts until it ends, an entry of the schedule is a floor like the spec's own."""

from datetime import timedelta

import pytest

from bulkhead.api.base import format_time
from tests.planner.builders import (
    MONDAY_NOON,
    autoscaler,
    deployment,
    discovering,
    fleet,
    reservation,
    training,
    workload,
)
from tests.planner.test_finishing import busy, finishing, grown
from tests.planner.world import World

CHAT = deployment("chat", 2)


def entry(starts, ends, *workloads, name="launch", **fields):
    """The times are hours from now."""
    starts_at, ends_at = (format_time(MONDAY_NOON + timedelta(hours=hours)) for hours in (starts, ends))
    return {"name": name, "startsAt": starts_at, "endsAt": ends_at, "workloads": workloads} | fields


def required(world):
    return world.status("chat").required_gpus


POOLS = {
    "discovered": lambda *floors, **spec: discovering(*floors, **spec),
    "declared": lambda *floors, **spec: reservation(*floors or [workload(2, 8, "chat")], **spec),
}


@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
def test_a_floor_begins_with_prepare_and_ends_with_no_wait(pool):
    world = World(fleet(8), pool(schedule=[entry(3, 5, workload(6, 8, "chat"))]), CHAT)
    assert required(world.wait("1h59m59s")) == 16
    assert (required(world.wait("1s")), world.status("chat").scheduled_gpus, len(world.held())) == (48, 32, 7)
    assert required(world.wait("2h59m59s")) == 48
    assert (required(world.wait("1s")), world.status("chat").shrink, len(world.wait("5s").held())) == (16, None, 3)


@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
@pytest.mark.parametrize("floors", [[workload(1, 8, "chat")], [workload(12, 8, "chat")], [workload(2, 4, "other")]])
def test_it_reserves_what_the_same_floors_in_the_spec_would(pool, floors):
    base = {floor["name"]: floor for floor in [workload(2, 8, "chat")]}
    larger = base | {floor["name"]: floor for floor in floors if floor["replicas"] > 1}
    scheduled = World(fleet(16), pool(*base.values(), schedule=[entry(0, 1, *floors)]), CHAT)
    assert required(scheduled) == required(World(fleet(16), pool(*larger.values()), CHAT))


def test_of_entries_that_overlap_the_largest_of_a_name_counts():
    entries = [entry(0, 2, workload(4, 8, "chat")), entry(0, 1, workload(5, 8, "chat"), workload(1, 2, "x"), name="b")]
    world = World(fleet(8), discovering(schedule=entries), CHAT)
    assert (required(world), required(world.wait("1h")), required(world.wait("1h"))) == (42, 32, 16)


def test_real_demand_that_fell_under_the_floor_still_waits_for_shrink_after():
    world = World(fleet(8), discovering(schedule=[entry(0, 1, workload(6, 8, "chat"))]), CHAT, autoscaler(CHAT, 4))
    world.wait("50m").add(autoscaler(CHAT, 2))
    assert (required(world.wait("10m")), required(world.wait("19m")), required(world.wait("1m"))) == (32, 32, 16)


def test_an_entry_that_the_nodes_cannot_meet_is_named_in_advance():
    world = World(fleet(8), discovering(schedule=[entry(48, 50, workload(8, 8, "chat"))]), CHAT)
    assert world.says("chat", "DemandCovered").endswith(
        "the schedule's entry launch needs 64 GPUs, and the matching nodes would be 8 short after the loss of 1 node. "
        "Add nodes, or lower its replicas."
    )
    assert world.add(fleet(1, prefix="new")).says("chat", "DemandCovered").startswith("True")


@pytest.mark.parametrize("prepare", ["0s", "30s"])
def test_the_nodes_are_empty_at_the_start_however_short_prepare_is(prepare):
    jobs = [training(f"job-{n}", on=f"gpu-{n}", grace=600) for n in (2, 3, 4)]
    world = busy(*jobs, schedule=[entry(1, 2, workload(2, 8, "llm"), prepare=prepare)])
    world.until(MONDAY_NOON + timedelta(hours=1))
    assert (len(world.held()), [pod.name for pod in world.pods.values() if pod.node in world.held()]) == (4, ["chat-0"])


@pytest.mark.parametrize(("seconds_left", "evictions"), [(20, 0), (300, 1)])
def test_training_is_not_evicted_for_an_entry_that_ends_before_it_would_be_gone(seconds_left, evictions):
    world = busy()
    ending = entry(
        -1, (world.now - MONDAY_NOON + timedelta(seconds=seconds_left)) / timedelta(hours=1), workload(1, 8, "llm")
    )
    assert len(world.edit("chat", schedule=[ending]).wait("10m").evicted) == evictions


def test_an_entry_that_no_node_can_run_reserves_and_evicts_nothing():
    world = grown(busy(schedule=[entry(2, 3, workload(2, 16, "llm"))]), 2).wait("150m")
    assert (required(world), len(finishing(world)), world.evicted) == (16, 1, [])
    assert world.status("chat").finishing[0].until > world.now + timedelta(hours=20)
    assert "No matching node has the GPUs for one pod of llm" in world.says("chat", "DemandCovered")


def test_the_rest_of_an_entry_is_reserved_beside_a_workload_that_no_node_can_run():
    assert required(busy(schedule=[entry(0, 1, workload(2, 16, "llm"), workload(1, 8, "small"))])) == 16
