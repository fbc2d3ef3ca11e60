"""A rollout gets only the room without which it could not move, and its early pods wait their turn."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.planner.records.controllers import Strategy, Surge
from bulkhead.planner.state.cluster import ClusterState
from tests.planner.builders import NO_FAILOVER, burst_pool, deployment, discovering, fleet, replicas, serving, training
from tests.planner.world import World

QUARTER = Surge(25, is_percent=True)


@pytest.mark.parametrize(
    ("strategy", "peak", "needed", "full"),
    [
        (Strategy(QUARTER, QUARTER), 16, 0, 4),
        (Strategy(QUARTER, QUARTER), 4, 0, 1),
        (Strategy(QUARTER, QUARTER), 3, 1, 1),
        (Strategy(QUARTER, QUARTER), 0, 0, 0),
        (Strategy(Surge(100, is_percent=True)), 16, 1, 16),
        (Strategy(Surge(3), Surge(1)), 2, 0, 2),
        (Strategy(Surge(0), Surge(10, is_percent=True)), 2, 0, 0),
        (Strategy(), 5, 0, 0),
    ],
)
def test_the_room_for_a_rollout(strategy, peak, needed, full):
    assert (strategy.room(peak), strategy.room(peak, full=True)) == (needed, full)


def at_the_peak(unavailable, **spec):
    """Four replicas, each on a node of its own, and training on the last two nodes."""
    chat = replace(deployment("chat", 4), strategy=Strategy(Surge(2), Surge(unavailable)))
    world = World(fleet(7), discovering(**{"failover": NO_FAILOVER} | spec), burst_pool(), chat)
    old = replicas(chat, labels=(("pod-template-hash", "old"),))
    return world.add(old, training("cheap", 1, "gpu-5"), training("dear", 8, "gpu-6"))


def new(*numbers):
    own = {"controller": "Deployment/chat", "workload": "chat", "labels": (("pod-template-hash", "new"),)}
    return [serving(f"new-{number}", **own) for number in numbers]


def waiting(world):
    return [pod.name for pods in ClusterState.of(world.snapshot(), world.now).waiting.values() for pod in pods]


def test_surge_pods_that_wait_their_turn_are_no_trouble_and_take_nothing():
    world = at_the_peak(unavailable=1)
    held = world.held()
    world.add(new(0, 1)).wait("10m")

    assert [pod.name for pod in world.pods.values() if not pod.node] == ["new-0", "new-1"]
    assert (waiting(world), world.held(), world.evicted, len(held)) == ([], held, [], 4)
    assert (world.says("chat", "ServingReady")[:4], world.status("chat").workloads[0].waiting) == ("True", 0)


def test_the_last_new_pod_waits_its_turn_behind_the_last_old_one_that_is_stopping():
    world = at_the_peak(unavailable=1)
    world.add(new(0)).change("chat-0", deletion_timestamp=world.now + timedelta(minutes=10), grace=600)
    assert world.pods["new-0"].unschedulable
    assert (waiting(world), world.says("chat", "ServingReady")[:4]) == ([], "True")


def test_a_rollout_that_lost_a_node_waits_for_one_pod():
    world = at_the_peak(unavailable=1).add(new(0, 1)).change("gpu-0", ready=False)
    assert waiting(world) == ["new-0"]
    assert world.says("chat", "ServingReady").startswith("False ReplicasUnschedulable")


def test_the_one_pod_without_which_a_rollout_cannot_move_has_room_and_counts_if_it_has_none():
    world = at_the_peak(unavailable=0)
    assert len(world.held()) == 5
    world.add(new(0, 1))
    assert (bool(world.pods["new-0"].node), waiting(world)) == (True, [])

    world = at_the_peak(unavailable=0, most=32).add(new(0, 1))
    assert waiting(world) == ["new-0"]


def test_a_replica_that_waits_outside_a_rollout_does_not_wait_its_turn():
    world = at_the_peak(unavailable=1)
    world.change("chat-0", deletion_timestamp=world.now + timedelta(minutes=10), grace=600)
    world.add(replace(new(0)[0], labels=(("pod-template-hash", "old"),)))
    assert waiting(world) == ["new-0"]


def test_failover_says_that_a_rollout_is_passing_through_the_spare():
    world = at_the_peak(unavailable=1, failover={}).add(new(0, 1))
    assert "A rollout of Deployment serving/chat is passing through the spare." in world.says("chat", "FailoverReady")
    assert (len(world.wait("10m").held()), world.evicted) == (5, [])
