"""No object stops a reconcile, and no mistake in one pool evicts serving or harms another pool."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.kube.parse import records
from bulkhead.planner import plan as planner
from bulkhead.planner.records.evictions import Cause
from tests.planner.builders import (
    NO_FAILOVER,
    borrow,
    borrower,
    burst_pool,
    fleet,
    lending,
    pod,
    reservation,
    serving,
    tolerating,
    training,
    workload,
)
from tests.planner.world import World

FOREVER = records.pod(
    {"metadata": {"name": "x"}, "spec": {"containers": [], "terminationGracePeriodSeconds": 99_999_999_999}}
).grace


def on_loan(**record):
    world = World(fleet(5), reservation(lending=lending(reclaimWithin="60s")), burst_pool()).add(serving("chat-0"))
    return world.add(borrower("guest", world.lend(borrow()), **record))


def delete_slowly(world, name, seconds):
    return world.change(name, grace=seconds, deletion_timestamp=world.now + timedelta(seconds=seconds))


def test_an_endless_grace_period_is_cut_to_the_drain():
    world = World(fleet(4), reservation(), burst_pool()).add(training("job", grace=FOREVER)).delete("gpu-2")
    assert [each.grace for each in world.evicted] == [120]
    assert world.wait("2m2s").held() == ["gpu-0", "gpu-1", "gpu-3"]


@pytest.mark.parametrize("seconds", [3600, FOREVER])
def test_a_borrower_that_deletes_itself_slowly_still_leaves_within_the_reclaim(seconds):
    world = delete_slowly(on_loan(), "guest", seconds).wait("10s").revoke().wait("62s")
    assert ("guest" in world.pods, world.lent()) == (False, [])


def test_an_intruder_that_deletes_itself_slowly_still_leaves_within_the_drain():
    world = World(fleet(3), reservation(), burst_pool()).wait("1m")
    world.put(training("intruder", 8, "gpu-0"))
    assert "intruder" not in delete_slowly(world, "intruder", 86_400).wait("2m3s").pods


@pytest.fixture
def poisoned(monkeypatch):
    """The names of the pools for which a phase raises, as a bug would."""
    names, real = set(), planner.proposals

    def proposals(coverage):
        if coverage.pool.name in names:
            raise OverflowError("date value out of range")
        return real(coverage)

    monkeypatch.setattr(planner, "proposals", proposals)
    return names


def test_a_pool_that_cannot_be_planned_says_so_and_ends_its_loans_while_the_others_go_on(poisoned):
    world = on_loan()
    poisoned.add("chat")
    world.add(reservation(workload(1, 8), name="search", namespaces=["search"], failover=NO_FAILOVER)).wait("5s")

    assert world.says("chat").startswith("False ReconcileFailed: Planning this pool failed (OverflowError")
    assert world.says("chat", "FailoverReady").startswith("False ReconcileFailed")
    assert (world.says("search")[:4], world.held(), world.status().phase) == (
        "True",
        ["gpu-0", "gpu-1", "gpu-2"],
        "Active",
    )
    assert (world.revoke().wait("62s").lent(), world.evictions()) == ([], {"guest": Cause.RECLAIM})

    poisoned.clear()
    assert world.settle().says("chat").startswith("True")


def test_a_pool_that_was_read_in_part_lends_nothing_and_loses_nothing():
    world = World(fleet(4), reservation(lending=lending()), burst_pool())
    world.given["invalid"] = {world["chat"].metadata.uid: "spec.workloads[0].later is not known"}
    world.edit("chat", workloads=[workload(0, 8)]).lend(borrow())

    assert (world.wait("1h").held(), world.lent()) == (["gpu-0", "gpu-1", "gpu-2"], [])
    assert world.status("chat").lendable_gpus == 0


def test_a_namespace_typo_and_a_recreated_reservation_evict_no_serving():
    world = World(fleet(4), reservation(), burst_pool()).add(serving("chat-0"), serving("chat-1")).wait("1m")
    world.edit("chat", namespaces=["sevring"]).wait("1m")
    del world.resources["InferenceReservation", "chat"]  # Its finalizer was removed by hand.
    world.add(reservation(namespaces=["sevring"])).wait("1h")

    assert (world.evicted, world.status("chat").leaving_namespaces) == ([], ("serving",))
    assert world.edit("chat", namespaces=["serving"]).wait("1h").evicted == []


def test_work_that_yields_is_not_serving_and_gives_way_to_it():
    world = World(fleet(1), reservation(workload(1, 8), failover=NO_FAILOVER))
    job = pod("eval", "serving", pool="chat", tolerations=tolerating("chat"), priority_class=names.TROUGH_CLASS)
    assert world.add(job).wait("1h").evicted == []

    world.add(replace(serving("chat-0"), preempts=False)).wait("1m")
    assert (world.evictions(), world.pods["chat-0"].node) == ({"eval": Cause.DISPLACED}, "gpu-0")
