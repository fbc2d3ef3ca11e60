"""A burst pool that opens when work has waited, and shuts when it is idle or has been open for too long."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from bulkhead.api import names
from bulkhead.controller import events
from bulkhead.planner.records.actions import StatusUpdate
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import Requirement
from tests.planner.builders import burst_pool, fleet, pod, team, training
from tests.planner.world import World

OWN = {"nodes": {"products": ["H100"]}}
RENTED = {"name": "rented", "owner": "finance", "nodes": {"products": ["B200"]}, "onDemand": {"maxDuration": "4h"}}


def full(gpus=16):
    """The team's own pool is full, and it may rent two nodes."""
    nodes = fleet(1) + fleet(2, prefix="rented", product="B200")
    return World(nodes, burst_pool(**OWN), burst_pool(team(gpus=gpus), **RENTED)).add(training("busy"))


def waits(name, gpus=8, **record):
    """As admission leaves it: free to use either pool, and tolerating only its own."""
    return replace(training(name, gpus), **{"pool": None} | record)


def episodes(world):
    return [(each.reason, round(each.gpu_hours, 2)) for each in world.status("rented").episodes]


def test_it_opens_after_the_wait_counts_gpu_hours_and_shuts_when_idle():
    world = full().add(waits("first")).wait("9m59s")
    assert (world.pods["first"].node, world.says("rented", "Open")[:14]) == ("", "False NoDemand")
    assert world.wait("1s").pods["first"].node == "rented-0"
    [episode] = world.status("rented").episodes
    assert (episode.cause, episode.owner) == ("The pod research/first had waited 10m for 8 GPUs.", "finance")

    assert world.wait("1h").add(waits("second")).pods["second"].node == "rented-1"
    assert episodes(world.wait("30m").delete("first", "second").wait("14m59s")) == [(None, 16)]
    before = world["rented"]
    assert episodes(world.wait("1s")) == [("Idle", 16)]
    [closed] = events.of_update(StatusUpdate(before, world.status("rented"), keep=True))
    assert closed.message == "Shut (Idle) after 1h45m and 16.00 GPU-hours. The owner is finance."

    assert not world.add(waits("third")).wait("9m").pods["third"].node
    assert world.wait("1m").pods["third"].node
    assert world.condition("rented").status == "True"


@pytest.mark.parametrize("own_nodes", [2, 1])
def test_pods_that_are_older_than_their_teams_quota_get_no_more_than_its_limit_in_each_pool(own_nodes):
    nodes = fleet(own_nodes) + fleet(2, prefix="rented", product="B200")
    world = World(nodes, burst_pool(team(gpus=8), **OWN), burst_pool(team(gpus=8), **RENTED))

    world.add([pod(f"job-{number}", "research") for number in range(4)]).wait("11m")

    assert sorted(each.node for each in world.pods.values() if each.node) == ["gpu-0", "rented-0"]


def test_at_max_duration_running_pods_finish_and_nothing_more_gets_in_until_they_have():
    world = full().add(waits("long", 8), waits("longer", 5), waits("odd", 3)).wait("10m").wait("4h")
    world.delete("odd", "longer").add(waits("late")).wait("1h")
    assert (world.pods["long"].node != "", world.pods["late"].node) == (True, "")
    assert world.says("rented", "Open").startswith("False MaxDurationReached")
    assert episodes(world.delete("long").wait("9m")) == [("MaxDuration", 72)]
    assert world.wait("1m").pods["late"].node


def test_a_pod_that_was_let_in_and_still_waits_does_not_outlast_the_episode():
    world = full(gpus=64).add(waits("a"), waits("b"), waits("c", owner_kind="Job")).wait("4h9m")
    assert "c" in world.pods
    assert set(world.wait("1m").pods) == {"busy", "a", "b"}


def test_a_bare_pod_that_starts_after_the_end_is_on_the_record():
    world = full(gpus=64).add(waits("a"), waits("b"), waits("c")).wait("4h10m")
    world.change("c", gated=True).delete("a", "b").change("c", gated=False).wait("1h")
    assert episodes(world) == [("MaxDuration", 72)]


def test_a_team_gets_no_more_than_its_limit_there():
    world = full(gpus=8).add(waits("a")).wait("1s").add(waits("b")).wait("1h")
    assert (world.pods["a"].node, world.pods["b"].node) == ("rented-0", "")


H100 = Constraints(node_affinity=(((Requirement(names.GPU_PRODUCT, "In", ("H100",)),),),))
NO_CAUSE = {
    "it selects its own pool": waits("p", pool="training"),
    "it needs another product": waits("p", constraints=H100),
    "it is wider than a node": waits("p", 16),
    "trough work": waits("p", priority=-5),
    "a queue holds it": waits("p", gated=True),
    "it is not a team's": waits("p", namespace="stranger"),
}


@pytest.mark.parametrize("pod", NO_CAUSE.values(), ids=NO_CAUSE)
def test_it_stays_shut(pod):
    world = full().add(pod).wait("1h")
    assert (episodes(world), world.pod_changes) == ([], [])


def test_no_pod_is_let_in_before_its_episode_is_stored():
    world = full().add(waits("first"))
    world.now = world.plan.wake_at
    world.step()
    assert (len(episodes(world)), world.pod_changes) == (1, [])


def test_an_episode_ends_with_its_rules():
    world = full().add(waits("first")).wait("70m").edit("rented", onDemand=None).wait("1h")
    assert (episodes(world), world.condition("rented", "Open")) == ([("SpecChanged", 8)], None)


@pytest.mark.parametrize("spec", [{"owner": None}, {"queue": {"kueue": {}}}], ids=["no owner", "a queue"])
def test_the_spec_is_refused(spec):
    with pytest.raises(ValidationError, match="onDemand"):
        burst_pool(**RENTED | spec)


def without_status(world):
    """The pool as a backup tool or Git brings it back."""
    return world.delete("rented").add(burst_pool(team(gpus=16), **RENTED))


def test_a_pool_that_is_restored_without_status_keeps_its_deadline_although_its_first_pod_has_ended():
    world = full().add(waits("first")).wait("10m").wait("3h").add(waits("second")).delete("first").wait("30m")
    [before] = world.status("rented").episodes
    [after] = without_status(world).status("rented").episodes
    assert (after.started_at, after.ended_at, after.gpu_hours) == (before.started_at, None, 4)
    assert world.wait("30m").says("rented", "Open").startswith("False MaxDurationReached")


def test_a_pool_that_had_shut_at_max_duration_stays_shut_when_it_is_restored_without_status():
    world = full().add(waits("long")).wait("10m").wait("5h")
    assert not without_status(world).add(waits("late")).wait("1h").pods["late"].node
    assert world.says("rented", "Open").startswith("False MaxDurationReached")


def test_a_team_cannot_open_a_pool_by_annotating_its_pod():
    world = full()
    world.add(waits("forged", episode=world.now)).wait("1m")
    assert (world.status("rented").episodes, world.pods["forged"].node) == ((), "")
