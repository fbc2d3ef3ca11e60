"""What pools ask an autoscaler for, and nodes that come with their pool's label. The tests add the nodes by hand."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.planner.records.node_fields import AUTOSCALER_ANNOTATIONS, ManagedNodeFields
from bulkhead.scheduling.selectors import HOSTNAME
from tests.planner.builders import (
    AT_ONCE,
    burst_pool,
    deployment,
    discovering,
    node,
    pod,
    replicas,
    reservation,
    serving,
    team,
    training,
    workload,
)
from tests.planner.world import World

FOUR = {"maxNodes": 4}


def nodes(*names_, **more):
    return [node(name, labels={HOSTNAME: name}, **more) for name in names_]


def comes(world, name, **more):
    return world.add(nodes(name, created=world.now, **more))


def asked(world):
    """The GPUs of each placeholder. None may stay on a node."""
    pods = [pod for pod in world.pods.values() if pod.placeholder_of]
    assert not [pod for pod in pods if pod.node]
    return [pod.gpus(names.GPU) for pod in pods]


@pytest.mark.parametrize("karpenter", [False, True])
def test_a_shortfall_is_asked_for_within_max_nodes_and_each_node_that_comes_is_claimed(karpenter):
    world = World(nodes("a"), reservation(workload(3, 8), provisioning={"maxNodes": 2}), karpenter=karpenter)
    assert asked(world) == [8, 8]
    assert "2 nodes with 8 GPUs. None has come since 2027-01-04T12:00:00Z" in world.says("chat", "Provisioned")
    assert (asked(comes(world.wait("5m"), "b")), world.held()) == ([8], ["a", "b"])
    assert "since 2027-01-04T12:05:00Z" in world.says("chat", "Provisioned")
    assert asked(comes(world, "c")) == []
    assert world.says("chat", "Provisioned").startswith("False MaxNodesReached")
    assert asked(world.delete("b")) == [8]
    assert asked(world.edit("chat", provisioning=None)) == []


@pytest.mark.parametrize("write", range(24))
def test_a_crash_at_any_write_brings_no_node_beyond_max_nodes(write):
    world = World(nodes("a"), reservation(workload(5, 8)))
    world.crash_after = world.writes + write
    world.put_edit("chat", provisioning={"maxNodes": 3})
    for turn in range(20):  # The autoscaler answers each placeholder at once.
        world.step()
        world.now += timedelta(seconds=1)
        waiting = [pod for pod in world.pods.values() if not pod.node]
        world.put(nodes(*(f"new-{turn}-{number}" for number in range(len(waiting[:1]))), created=world.now))
    assert (len(world.settle().held()), len(world.nodes), asked(world)) == (4, 4, [])


def test_with_no_node_to_learn_from_it_asks_for_one_first():
    world = World(reservation(workload(12, 2), provisioning=FOUR))
    assert (asked(world), asked(comes(world, "a"))) == ([2], [8, 8, 8])


def test_a_placeholder_that_lands_on_the_new_node_is_no_reason_to_ask_again():
    model = deployment("model", 2)
    world = World(discovering(provisioning=FOUR), model, replicas(model))
    [first] = (pod for pod in world.pods.values() if pod.placeholder_of)
    world.put(nodes("a", created=world.now), replace(first, node="a", unschedulable=False))
    world.step()
    assert [node.name for node in world.plan.cluster.nodes.values() if node.pods.placeholders] == ["a"]
    assert [change.target for change in world.plan.nodes] == ["chat"]
    assert asked(world.settle()) == [8, 8]


def test_it_asks_in_the_zone_that_is_short_and_for_nothing_that_would_not_help():
    pool = reservation(failover={"unit": "Zone"}, provisioning=FOUR)
    world = World(nodes("a", "b", zone="east"), nodes("c", zone="west"), pool)
    assert "1 node with 8 GPUs in west" in world.says("chat", "Provisioned")
    assert "1 node with 8 GPUs outside east" in World(nodes("a", "b", zone="east"), pool).says("chat", "Provisioned")
    assert asked(World(nodes("a", "b"), pool)) == []


def after_a_loss(**provisioning):
    world = World(nodes(*"abcd"), reservation(provisioning=FOUR | provisioning, healing=AT_ONCE), burst_pool())
    return world.add(serving("chat-0"), serving("chat-1"), training("run")).delete(world.status("chat").spare_nodes[0])


def test_training_is_spared_if_a_node_comes_in_time():
    world = after_a_loss().wait("9m")
    assert "Training keeps its nodes until 2027-01-04T12:10:00Z" in world.says("chat", "Provisioned")
    assert (comes(world, "e").wait("1h").evicted, world.condition("chat").status, asked(world)) == ([], "True", [])


@pytest.mark.parametrize(
    "patience_ends",
    [
        lambda world: world.wait("10m"),
        lambda world: world.change(world.held()[0], ready=False),
        lambda world: world.add(serving("chat-2")),
        lambda world: world.edit("chat", provisioning={"maxNodes": 0}),
    ],
    ids=["waitFor is over", "a replica's node is dead", "a serving pod waits", "no node may be asked for"],
)
def test_training_is_evicted_when(patience_ends):
    world = after_a_loss()
    assert patience_ends(world).wait("2m").evictions() == {"run": "Drain"}


def full_of_training(**provisioning):
    world = World(nodes(*"abcdef"), reservation(provisioning=FOUR | provisioning), burst_pool())
    return world.add(serving("chat-0"), serving("chat-1"), [training(f"run-{number}") for number in range(3)])


def test_a_growing_reservation_asks_before_it_takes_from_training():
    world = full_of_training().edit("chat", workloads=[workload(4, 8)]).wait("9m")
    assert (asked(world), world.held("training")) == ([8, 8], [*"def"])
    assert (comes(comes(world, "g"), "h").wait("1h").evicted, world.held("training")) == ([], [*"def"])


def test_a_waiting_pod_takes_only_its_own_node_from_training():
    world = full_of_training().add(serving("chat-2"), serving("chat-3")).edit("chat", workloads=[workload(5, 8)])
    assert asked(world) == [8, 8]
    assert (len(world.wait("9m").evicted), len(world.held("training")), world.pods["chat-3"].node != "") == (1, 2, True)


def test_after_wait_for_it_goes_on_asking_for_the_nodes_whose_training_is_finishing():
    world = full_of_training().edit("chat", workloads=[workload(3, 8)]).wait("11m")
    assert (world.condition("chat").status, len(world.held("training")), asked(world)) == ("True", 2, [8])
    assert (comes(world, "g").wait("25h").evicted, world.held("training"), asked(world)) == ([], [*"def"], [])


def test_a_node_on_which_a_placeholder_lands_is_still_idle():
    world = full_of_training().edit("chat", workloads=[workload(4, 8)]).wait("11m")
    assert "g" in comes(world, "g").held()
    assert (asked(world.wait("1m")), len(world.held("training"))) == ([8], 2)


def test_a_schedule_does_not_wait_past_its_start():
    entry = {"name": "launch", "startsAt": "2027-01-04T13:00:00Z", "endsAt": "2027-01-04T15:00:00Z"}
    world = full_of_training(waitFor="5h").edit("chat", schedule=[entry | {"workloads": [workload(1, 8)]}])
    assert world.wait("30m").evicted == []
    assert (len(world.wait("30m").evicted), len(world.held())) == (1, 4)


def test_a_node_that_the_pods_need_beyond_their_gpus_is_asked_for_first_too():
    world = full_of_training()
    world.change("c", other_taints=({"key": "example.com/broken", "effect": "NoSchedule"},)).wait("9m")
    assert (asked(world), world.held("training")) == ([8], [*"def"])
    assert ("g" in comes(world, "g").wait("1h").held(), world.evicted, asked(world)) == (True, [], [])


def test_a_node_that_is_leaving_does_not_count_against_max_nodes():
    world = comes(full_of_training(maxNodes=1).delete("c"), "g")
    assert (asked(world.change("g", leaving=True).wait("9m")), world.held("training")) == ([8], [*"def"])


def test_the_nodes_that_only_a_status_lists_get_their_annotation():
    world = comes(World(nodes("a", "b"), reservation(provisioning=FOUR)), "c")
    assert world.mark("c", provisioned_for=None).managed("c").provisioned_for == "chat"
    assert world.changes[-1].step == "Update"
    assert world.delete("chat").wait("1m").managed("c") == ManagedNodeFields(provisioned_for="chat")


def test_a_serving_pod_that_missed_its_placement_is_made_again_although_no_node_has_come():
    early = pod("chat-0", "serving", owner_kind="ReplicaSet")
    world = World(early, mutation="admissionregistration.k8s.io/v1").add(reservation(provisioning=FOUR))
    assert "chat-0" not in world.wait("5s").pods


def test_a_burst_pool_asks_for_the_nodes_that_its_waiting_pods_fill():
    world = World(nodes("a"), burst_pool(provisioning=FOUR)).add(training("run"))
    world.add(training("trough", priority=-5), training("wide", 16), [training(f"w-{n}", 4) for n in range(3)])
    assert asked(world.delete("trough")) == [8, 8]
    assert asked(comes(world, "b")) == [8]
    assert asked(world.delete(*(name for name, pod in world.pods.items() if name[:2] == "w-" and not pod.node))) == []


def test_a_smaller_node_that_comes_for_somebody_else_is_not_taken_for_the_answer():
    world = comes(World(nodes("a", "b"), reservation(provisioning=FOUR), burst_pool()), "small", gpus=1)
    assert (asked(world), world.held("training"), world.status("chat").provisioning.nodes) == ([8], ["small"], ())


def test_a_gang_gets_all_its_nodes_although_none_is_used_before_the_last_has_come():
    members = [training(f"gang-{n}", machine=(("cpu", 1000 + n),), unschedulable=True, gated=True) for n in range(3)]
    world = World(burst_pool(provisioning=FOUR), members)  # The gate keeps this world's scheduler from them.
    assert (asked(world), asked(comes(world, "a")), asked(world.wait("1h"))) == ([8], [8, 8], [8, 8])


def test_a_pod_that_missed_its_placement_makes_an_empty_pool_grow():
    world = World(burst_pool(provisioning=FOUR)).add(pod("first", "research"), pod("other", "research", pool="old"))
    assert (asked(world), world.pods["other"].tolerations) == ([8], ())
    assert comes(world, "a").pods["first"].node == "a"


def test_a_pool_on_demand_asks_only_once_it_is_open():
    world = World(burst_pool(provisioning=FOUR, onDemand={}, owner="finance")).add(training("waits", tolerations=()))
    assert (asked(world), asked(world.wait("10m"))) == ([], [8])
    assert comes(world, "a").pods["waits"].node == "a"


def test_kueue_may_admit_what_the_autoscaler_could_bring():
    world = World(nodes("a"), burst_pool(team(), queue={"kueue": {}}, provisioning=FOUR), kueue="v1beta2")
    assert world.plan.queues[0].flavors[0].gpus == 40
    assert comes(world.add(training("one"), training("two")), "b").plan.queues[0].flavors[0].gpus == 40


def test_a_teams_pod_is_never_taken_for_a_placeholder():
    lookalike = training("mine", priority_class=names.TROUGH_CLASS, labels=((names.PLACEHOLDER, "training"),))
    assert "mine" in World(nodes("a"), burst_pool()).add(lookalike).pods


def labelled(name, pool):
    return replace(nodes(name)[0], managed=ManagedNodeFields(pool=pool))


def test_a_node_that_came_with_a_pools_label_goes_to_no_other():
    world = World(nodes("a", "b"), reservation(), burst_pool(), labelled("c", "training")).wait("1h")
    assert world.held("training") == ["c"]
    assert "c (pinned to training" in world.says("chat")
    assert "c" in world.delete("training").wait("1m").held()


def test_a_pinned_node_that_is_not_needed_stays_and_is_left_to_the_autoscaler():
    world = World(nodes("b", "c", "d"), reservation(), burst_pool()).add(labelled("a", "chat")).wait("1h")
    assert (world.held(), world.managed("a").autoscaler_annotations) == ([*"abcd"], frozenset())
    assert world.delete("b").managed("a").autoscaler_annotations == AUTOSCALER_ANNOTATIONS
