"""No eviction for nothing: a node is reserved at once, and emptied only for something that uses it."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.planner.records.actions import NodeAction
from bulkhead.planner.records.evictions import Cause
from bulkhead.planner.records.node_fields import LAST_RESORT, ManagedNodeFields
from tests.planner.builders import (
    MONDAY_NOON,
    NO_FAILOVER,
    burst_pool,
    fleet,
    node,
    pod,
    reservation,
    serving,
    tolerating,
    training,
    workload,
)
from tests.planner.world import World

HOUR = timedelta(hours=1)


def busy(*pods, nodes=5, **spec):
    """Serving on gpu-0, the spare gpu-1, and by default a training pod on each of the rest."""
    world = World(fleet(nodes), reservation(workload(1, 8), **spec), burst_pool()).add(serving("chat-0"))
    return world.add(list(pods) or [training(f"job-{n}", on=f"gpu-{n}") for n in range(2, nodes)]).wait("1m")


def grown(world, replicas=3):
    return world.edit("chat", workloads=[workload(replicas, 8)]).wait("1s")


def finishing(world):
    return [entry.name for entry in world.status("chat").finishing]


def test_a_higher_ceiling_reserves_nodes_and_lets_their_work_finish():
    world = grown(busy()).add(training("next"))

    assert (world.held(), finishing(world), world.evicted) == (list(world.nodes)[:4], ["gpu-2", "gpu-3"], [])
    assert (world.status("chat").finishing_gpus, world.says("chat")[:4]) == (16, "True")
    assert world.status("chat").finishing[0].until == world.now + 24 * HOUR
    assert LAST_RESORT in world.managed("gpu-2").taints

    world.delete("job-2")
    assert (finishing(world), world.pods["next"].node, world.managed("gpu-2").state.finishing) == (["gpu-3"], "", False)


def test_work_is_evicted_when_its_time_has_run_out_and_a_budget_holds_for_drain_within():
    world = grown(busy(healing={"finishWithin": "2h"}))
    world.protected.add("job-3")
    assert world.wait("1h59m59s").evicted == []
    assert world.wait("1s").evictions() == {"job-2": Cause.DRAIN}
    assert world.wait("90s").evictions() == {"job-2": Cause.DRAIN, "job-3": Cause.DRAIN}


def test_each_new_replica_costs_one_node_of_work_and_the_spare_is_kept():
    world = grown(busy()).add(serving("chat-1"))
    assert (world.pods["chat-1"].node, world.evictions()) == ("gpu-1", {"job-2": Cause.FAILOVER})
    assert world.wait("1h").status("chat").spare_nodes == ("gpu-2",)
    assert finishing(world) == ["gpu-3"]


def test_a_waiting_pod_displaces_only_the_pods_whose_room_it_needs():
    pods = [training(f"job-{n}{half}", 4, f"gpu-{n}") for n in (1, 2) for half in "ab"]
    world = grown(busy(*pods, nodes=3, failover=NO_FAILOVER)).add(serving("chat-1", 4)).wait("1m")

    [eviction] = world.evicted
    assert (eviction.cause, eviction.beneficiary) == (Cause.DISPLACED, "serving/chat-1")
    assert world.pods["chat-1"].node == eviction.pod.node


def test_a_pod_that_waits_as_the_reservation_grows_starts_no_later_than_after_a_drain():
    def starts_at(**healing):
        world = busy(nodes=4, failover=NO_FAILOVER, healing=healing).add(training("job-1"), serving("chat-1"))
        began = world.now
        world.edit("chat", workloads=[workload(4, 8)])
        while not world.pods["chat-1"].node:
            world.wait("1s")
        return world.now - began, len(world.evicted)

    assert (starts_at(), starts_at(finishWithin="0s")) == ((timedelta(seconds=30), 1), (timedelta(seconds=30), 3))


NO_GAIN = {
    "a pod that no node could run waits": lambda world: world.add(serving("huge", 16)),
    "a pod that only another node could run waits": lambda world: world.add(serving("typo", pool="chta")),
    "the spare is away for less than the healing delay": lambda world: (
        world.change("gpu-1", ready=False).wait("29s").change("gpu-1", ready=True)
    ),
    "serving is scaled to zero and loses its idle nodes": lambda world: world.delete("chat-0", "gpu-0", "gpu-1"),
    "someone removes the state of a node": lambda world: world.mark("gpu-2", state=None),
}


@pytest.mark.parametrize("event", NO_GAIN.values(), ids=NO_GAIN)
def test_nothing_is_evicted_when(event):
    assert event(grown(busy())).wait("23h").evicted == []


@pytest.mark.parametrize("label", [None, "chat"], ids=["unlabelled", "with the pool's label"])
def test_idle_nodes_that_are_replaced_in_turn_cost_training_nothing(label):
    world = World(fleet(7), reservation(workload(4, 8)), burst_pool())
    world.add(serving("chat-0"), training("job-5"), training("job-6"))
    for number in (1, 2, 3, 4):
        assert len(finishing(world.delete(f"gpu-{number}").wait("4m"))) == 1
        world.add(node(f"new-{number}", managed=ManagedNodeFields(label))).wait("5s")
        assert (finishing(world), world.held("training")) == ([], ["gpu-5", "gpu-6"])
    assert world.wait("48h").evicted == []


def test_a_burst_node_that_empties_takes_the_place_of_one_that_is_finishing():
    world = grown(busy(), 2).delete("job-4").wait("5s")
    assert (world.held(), finishing(world), world.wait("48h").evicted) == (["gpu-0", "gpu-1", "gpu-4"], [], [])


@pytest.mark.parametrize("grace", [30, 900], ids=["work that may finish", "work that would be drained"])
def test_nodes_that_were_all_cut_off_come_back_as_they_were(grace):
    world = busy(*(training(f"job-{n}", on=f"gpu-{n}", grace=grace) for n in (2, 3, 4)))
    world.changes.clear()
    for name in world.nodes:
        world.change(name, ready=False)
    for name in world.wait("2m").nodes:
        world.change(name, ready=True).wait("2s")

    assert (world.wait("48h").evicted, world.held()) == ([], ["gpu-0", "gpu-1"])
    assert not [change for change in world.changes if change.step is NodeAction.CLOSE]


def test_a_node_that_comes_back_cancels_the_drain_that_its_outage_began():
    world = busy(training("slow", on="gpu-2", grace=100), nodes=3, healing={"finishWithin": "0s"})
    world.protected.add("slow")
    assert world.change("gpu-1", ready=False).wait("40s").managed("gpu-2").state.moving_to == "chat"
    assert (world.change("gpu-1", ready=True).wait("1h").evicted, world.held("training")) == ([], ["gpu-2"])


UNPREEMPTIBLE = {
    "a grace period past drainWithin": {"grace": 900},
    "a claim": {"claims": True},
    "serving's priority": {"priority": 2_000_000},
}


@pytest.mark.parametrize("record", UNPREEMPTIBLE.values(), ids=UNPREEMPTIBLE)
def test_work_that_serving_could_not_preempt_is_taken_last_and_drained(record):
    pods = training("stubborn", 1, "gpu-2", **record), training("beside", 4, "gpu-2"), training("large", 8, "gpu-3")
    world = grown(busy(*pods, nodes=4), 2)
    assert (finishing(world), world.evicted) == (["gpu-3"], [])

    grown(world, 3).wait("3m")
    assert (finishing(world), world.evictions()) == (["gpu-2", "gpu-3"], {"stubborn": Cause.DRAIN})


@pytest.mark.parametrize("record", [{"priority": 0}, {"preempts": False}, {"scheduler": "volcano"}], ids=str)
def test_no_work_is_left_where_serving_could_not_preempt_with_the_operator_dead(record):
    world = grown(busy().change("chat-0", **record), 2)
    assert world.evictions() == {"job-2": Cause.DRAIN}


def test_work_from_before_adoption_has_no_deadline_and_makes_no_spare():
    world = World(fleet(2), training("old", on="gpu-1"), serving("chat-0", on="gpu-0"), reservation(workload(1, 8)))
    assert (world.add(burst_pool()).wait("100h").evicted, finishing(world)) == ([], [])


def test_by_the_start_of_a_schedule_the_nodes_hold_no_training():
    start = MONDAY_NOON + 5 * HOUR
    launch = {"name": "launch", "startsAt": start, "endsAt": start + HOUR, "workloads": [workload(2, 8, "llm")]}
    world = busy(schedule=[launch]).until(start - HOUR + timedelta(seconds=1))
    assert [entry.until for entry in world.status("chat").finishing] == [start - timedelta(minutes=2)] * 2
    world.protected.add("job-3")

    assert world.until(start - timedelta(seconds=121)).evicted == []
    assert world.until(start).evictions() == {"job-2": Cause.SCHEDULE, "job-3": Cause.SCHEDULE}
    assert [other.name for other in world.pods.values() if other.node in world.held()] == ["chat-0"]


def test_evictions_that_do_not_get_a_serving_pod_its_node_back_off_and_say_so():
    world = World(fleet(1), reservation(workload(1, 8), failover=NO_FAILOVER))
    filler = pod(
        "eval", "serving", 8, "gpu-0", priority_class=names.TROUGH_CLASS, tolerations=tolerating("chat"), grace=1
    )
    world.add(filler, serving("chat-0", unschedulable=True, gated=True))  # The gate stands for an unknown cause.
    for _ in range(600):
        if "eval" not in world.wait("1s").pods:
            world.add(replace(filler, uid=f"again-{world.now}"))

    assert len(world.evicted) <= 10
    assert world.says("chat", "PreemptionHelps").startswith("False BackOff: Evictions do not get serving/chat-0")
    assert world.delete("chat-0").condition("chat", "PreemptionHelps") is None


def test_the_failover_takes_only_as_many_pods_of_a_node_as_it_needs():
    world = World(fleet(3), reservation(workload(7, 1)), burst_pool()).add(serving("chat-0", 1))
    world.add([training(f"job-{n}", 1) for n in range(8)]).wait("1m").delete("gpu-1").wait("5m")
    assert list(world.evictions().values()) == [Cause.FAILOVER]
    assert world.says("chat", "FailoverReady").startswith("True")


def test_a_pod_that_two_reservations_could_hold_displaces_once():
    def replica(name):
        return serving(name, pool=None, tolerations=tolerating("a", "b"))

    pools = [reservation(workload(1, 8), name=name, failover=NO_FAILOVER, nodes={"products": [name]}) for name in "ab"]
    world = World(fleet(2, prefix="a", product="a") + fleet(2, prefix="b", product="b"), *pools, burst_pool())
    world.add(replica("chat-0"), replica("chat-1"), training("job-0"), training("job-1")).wait("1m")
    world.edit("a", workloads=[workload(2, 8)]).edit("b", workloads=[workload(2, 8)]).wait("1m")
    assert list(world.add(replica("chat-2")).wait("1m").evictions().values()) == [Cause.DISPLACED]
    assert world.pods["chat-2"].node


def test_must_finish_work_hands_its_place_to_a_node_with_cheaper_work():
    jobs = [training(f"job-{n}", on=f"gpu-{n}", priority_class=names.MUST_FINISH_CLASS) for n in (2, 3)]
    world = grown(busy(*jobs, nodes=4), 2)
    assert finishing(world) == ["gpu-2"]
    world.put(training("cheap", 1, on="gpu-3", priority_class=names.TROUGH_CLASS))
    assert finishing(world.delete("job-3").wait("1m")) == ["gpu-3"]
    assert list(world.add(serving("chat-1")).wait("1m").evictions()) == ["cheap"]


def test_work_that_may_not_finish_is_told_why():
    world = World(fleet(3), reservation(workload(1, 8)), burst_pool(), mutation="v1")
    grown(world.add(serving("chat-0", priority=0, priority_class=""), training("job")).wait("1m"), 2)
    assert world.evictions() == {"job": Cause.DRAIN}
    assert "kubectl rollout restart" in world.evicted[0].message


SIZES = {"a large pod before small ones": (8, [1, 1, 1, 1]), "a small pod before a large one": (1, [8])}


@pytest.mark.parametrize(("lost", "running"), SIZES.values(), ids=SIZES)
def test_training_does_not_pay_for_where_the_replacement_of_a_dead_nodes_pod_might_land(lost, running):
    """The scheduler could put each small pod on another empty node, were both failures' replacements made at once."""
    world = World(fleet(9), reservation(workload(3, 8)), burst_pool())
    world.add(serving("lost", lost, on="gpu-0"), serving("other", 1, on="gpu-2"))
    world.add([serving(f"chat-{n}", gpus, on="gpu-1") for n, gpus in enumerate(running)])
    world.add([training(f"job-{n}", on=f"gpu-{n}") for n in range(4, 9)]).wait("1m")

    world.change("gpu-0", ready=False).wait("4m")

    assert (len(world.held("training")), world.evicted) == (4, [])
