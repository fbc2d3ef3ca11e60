"""A node that keeps rejecting serving pods is out, and a pod that is itself at fault takes no node out."""

from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.planner.records.pods import Readiness, Rejection
from bulkhead.planner.state.rejections import Suspicion
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import NODE_NAME, Requirement
from tests.planner.builders import burst_pool, deployment, fleet, replicas, reservation, serving, training, workload
from tests.planner.world import World

CHAT = deployment("chat", 2)


def partition(running=1):
    """chat has gpu-0 and gpu-1, and the spare gpu-2. Its replica runs on gpu-0."""
    return World(fleet(5), reservation(), burst_pool(), CHAT).add(replicas(CHAT, running)).wait("1m")


def reject(world, on="gpu-1", times=3, reason="UnexpectedAdmissionError", pod=None, **more):
    pod = replace(pod or replicas(CHAT)[-1], node=on)
    rejections = [Rejection(pod, world.now, reason, "Allocate failed", **more)] * times
    world.given["rejections"] = [*world.given.get("rejections", ()), *rejections]
    return world.settle()


def closed(world):
    return [name for name, node in world.nodes.items() if node.rejects_pods]


def step(world, name="gpu-1"):
    found = Suspicion.of(world.nodes[name])
    return found and ("closed" if found.closed else "on trial" if found.closures else "suspect")


def test_it_is_closed_and_replaced_and_status_says_so():
    world = reject(partition())
    assert closed(world) == ["gpu-1"]
    assert "has a node out: gpu-1" in world.says("chat", "FailoverReady")
    assert world.add(replicas(CHAT)[-1]).pods["chat-1"].node == "gpu-2"

    del world.given["rejections"]  # The failed pods are collected, and the operator restarts.
    world.wait("40s")
    assert (world.held(), closed(world)) == (["gpu-0", "gpu-2", "gpu-3"], ["gpu-1"])
    assert world.says("chat", "FailoverReady").startswith("True")
    assert "Closed for rejecting serving pods: gpu-1. The next try is at 2027-01-04T12:06:00Z" in world.says("chat")
    writes = world.writes
    assert world.wait("4m").writes == writes


def test_it_is_tried_again_after_twice_as_long_each_time_and_then_forgotten():
    world = partition()
    for minutes in (5, 10, 20, 40, 60, 60):
        assert step(reject(world.wait("1s")).wait(f"{60 * minutes - 1}s")) == "closed"
        assert step(world.wait("1s")) == "on trial"
    assert step(world.wait("1h")) is None


@pytest.mark.parametrize("restart", [{"ready": False}, {"allocatable": {names.GPU: 0}}], ids=str)
def test_a_restart_of_the_node_or_its_device_plugin_opens_it(restart):
    world = reject(partition()).wait("1s").change("gpu-1", **restart)
    assert step(world.change("gpu-1", ready=True, allocatable={names.GPU: 8})) == "on trial"


def test_with_no_replica_running_it_is_only_suspect_until_one_runs_elsewhere():
    world = reject(partition(0))
    assert step(world) == "suspect"
    assert step(world.add(replicas(CHAT, 1, on="gpu-2", readiness=Readiness(False, admitted=False)))) == "suspect"
    assert step(world.change("chat-0", readiness=Readiness(False))) == "closed"


def test_or_until_the_pod_has_kept_coming_back_and_it_opens_if_the_next_node_does_no_better():
    world = reject(partition(0))
    assert step(reject(world.wait("29s"))) == "suspect"
    assert step(reject(world.wait("1s"))) == "closed"
    assert not closed(reject(world.wait("1s"), "gpu-2"))


def test_a_pod_that_every_node_rejects_closes_none():
    world = partition(0)
    for _ in range(10):
        for name in ("gpu-0", "gpu-1", "gpu-2"):
            assert not closed(reject(world.wait("10s"), name))
    assert world.says("chat", "ServingReady").startswith("False PodsRejected")
    assert [step(world.wait("6m"), name) for name in world.held()] == [None] * 3


PINNED = Constraints(node_affinity=(((Requirement(NODE_NAME, "In", ("gpu-1",)),),),))
NOT_THE_NODES = {
    "too few": {"times": 1},
    "it named the node": {"named_its_node": True},
    "its spec is refused": {"reason": "SysctlForbidden"},
    "it does not suit the NUMA policy": {"reason": "TopologyAffinityError"},
    "the node is full": {"on": "gpu-0"},
    "it is too wide": {"pod": serving("wide", 16)},
    "it selects only that node": {"pod": serving("pinned", 4, constraints=PINNED)},
    "it is a team's": {"pod": training("job"), "on": "gpu-3"},
    "it yields": {"pod": serving("filler", priority=-1)},
}


@pytest.mark.parametrize("how", NOT_THE_NODES.values(), ids=NOT_THE_NODES)
def test_what_closes_no_node(how):
    world = reject(partition(), **how)
    assert not closed(reject(world.wait("1m"), **how))


def test_a_node_that_has_admitted_such_a_pod_since_is_not_closed():
    world = World(fleet(5), reservation(workload(4, 4)), burst_pool()).wait("1m")
    small = serving("small", 4, on="gpu-1")
    world.given["rejections"] = [Rejection(small, world.now, "UnexpectedAdmissionError", "")] * 3
    world.now = world.now.replace(second=1)
    assert step(world.add(small)) is None


def test_a_new_node_is_not_blamed_for_the_one_that_had_its_name():
    world = partition()
    assert step(reject(world.change("gpu-1", created=world.now))) is None


def test_one_workload_cannot_close_the_fleet():
    world = partition()
    for name in ("gpu-1", "gpu-2", "gpu-3", "gpu-4"):
        reject(world, name)
    assert closed(world) == ["gpu-1", "gpu-2"]


def test_the_taint_goes_with_the_last_reservation():
    world = reject(partition()).delete("chat-0").delete("chat").wait("5s")
    assert step(world) is None
