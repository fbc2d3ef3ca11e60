"""ServingReady means ready."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api.conditions import Reason
from bulkhead.kube.parse.quantities import LATEST
from bulkhead.planner.records.controllers import Owner
from bulkhead.planner.records.pods import Readiness, Rejection
from tests.planner.builders import MONDAY_NOON, deployment, fleet, node, pod, replicas, reservation, serving, workload
from tests.planner.world import World

CHAT = deployment("chat", 2)
ROUTER = deployment("router", 2, gpus=0)
CRASHING = {"fault": Reason.CRASH_LOOP, "recorded": "the container main keeps exiting"}


def unready(world, **more):
    return Readiness(False, world.now, **more)


def ready(world, **more):
    return Readiness(True, world.now, **more)


def verdict(world):
    return world.says("chat", "ServingReady").partition(":")[0]


def loading(controller=CHAT):
    world = World(fleet(5), reservation(workload(4, 8)), controller)
    return world.add(replicas(controller, readiness=unready(world)))


def routing(*readiness, controller=ROUTER, on="cpu"):
    world = World(fleet(3), node("cpu", 0), reservation(), supporting_controllers=[controller])
    pods = [
        pod(f"router-{index}", "serving", 0, on, controller=controller.source, readiness=Readiness(state, world.now))
        for index, state in enumerate(readiness)
    ]
    return world.add(pods)


@pytest.mark.parametrize(("seconds", "words"), [(600, "10m"), (90, "1m30s"), (3600, "1h")])
def test_replicas_that_are_not_ready_count_from_their_own_deadline(seconds, words):
    world = loading(replace(CHAT, progress_deadline=seconds))
    assert verdict(world.wait(f"{seconds - 1}s")) == "True AsDeclared"
    assert world.wait("1s").says("chat", "ServingReady") == (
        "False ProgressDeadlineExceeded: Deployment serving/chat has 0 of 2 replicas ready, past its progress deadline "
        f"of {words}. The pod chat-0 is not ready on gpu-0. `bulkhead why` has its Events."
    )
    assert world.says("chat")[:4] == "True"
    writes = world.writes
    assert world.wait("24h").writes == writes
    world.change("chat-0", readiness=ready(world))
    assert verdict(world) == "False ProgressDeadlineExceeded"
    world.change("chat-1", readiness=ready(world))
    assert (verdict(world), world.status("chat").unready) == ("True AsDeclared", ())


def test_the_deadline_is_not_forgotten_with_the_status():
    world = loading().wait("9m")
    world._store(world["chat"].but(status=world.status("chat").but(unready=())))
    assert verdict(world.settle().wait("1m")) == "False ProgressDeadlineExceeded"


def test_an_argo_rollout_gives_its_replica_sets_their_deadline():
    revision = deployment("chat-abc", 2, kind="ReplicaSet")
    world = loading(revision)
    rollout = Owner(("serving", "Rollout/chat"), "", MONDAY_NOON, progress_deadline=1800)
    world.given["owners"] = [rollout, Owner(revision.key, "Rollout/chat", MONDAY_NOON)]
    assert verdict(world.settle().wait("29m")) == "True AsDeclared"
    assert verdict(world.wait("1m")) == "False ProgressDeadlineExceeded"


def test_a_rollout_that_is_short_for_an_hour_and_keeps_moving_is_healthy():
    world = World(fleet(3), reservation(), CHAT).add(replicas(CHAT))
    for turn in range(8):
        del world.pods[f"chat-{turn}"]
        world.add(replicas(CHAT, turn + 3, readiness=unready(world))[-1])
        assert verdict(world.wait("8m")) == "True AsDeclared"
        world.pods[f"chat-{turn + 2}"] = replace(world.pods[f"chat-{turn + 2}"], readiness=ready(world))


def test_a_scale_up_has_the_whole_deadline_however_old_the_workload():
    world = World(fleet(5), reservation(workload(4, 8)), CHAT).add(replicas(CHAT)).wait("5h")
    assert verdict(world.add(replace(CHAT, replicas=4))) == "True AsDeclared"
    world.add(replicas(CHAT, 4, readiness=unready(world))[2:])
    assert verdict(world.wait("9m")) == "True AsDeclared"


def test_pods_that_are_replaced_before_any_is_late_do_not_restart_the_deadline():
    world = loading().wait("6m")
    assert verdict(world.add(replicas(CHAT, readiness=unready(world))).wait("4m")) == "False ProgressDeadlineExceeded"
    assert verdict(world.add(replicas(CHAT, readiness=unready(world)))) == "False ProgressDeadlineExceeded"


def test_the_leader_of_a_group_that_keeps_being_made_again_is_no_progress():
    big = deployment("big", 1, kind="LeaderWorkerSet", pods_per_replica=2, ready=0)
    world = World(fleet(5), reservation(workload(4, 8)), big)
    for _ in range(4):
        leader, worker = replicas(big, gang="group-0")
        world.add(replace(leader, readiness=ready(world)), replace(worker, readiness=unready(world))).wait("3m")
    assert verdict(world) == "False ProgressDeadlineExceeded"


def test_pods_that_a_controller_never_creates_count_at_the_deadline():
    world = World(fleet(3), reservation(), CHAT).wait("10m")
    assert world.says("chat", "ServingReady").endswith("Its controller has not created their pods.")


def test_a_failed_pull_counts_at_once_and_not_while_the_model_loads_after_a_retry():
    world = loading().change("chat-0", readiness=Readiness(False, MONDAY_NOON, fault=Reason.IMAGE_PULL_FAILED))
    assert verdict(world) == "False ImagePullFailed"
    assert verdict(world.wait("20s").change("chat-0", readiness=Readiness(False, MONDAY_NOON))) == "True AsDeclared"


def test_replicas_that_have_all_ceased_to_be_ready_are_not_starting():
    world = World(fleet(3), reservation(), CHAT).add(replicas(CHAT)).wait("1h")
    assert verdict(world.change("chat-0", readiness=unready(world, lost=True))) == "True AsDeclared"
    assert verdict(world.change("chat-1", readiness=unready(world, lost=True))) == "False ReadinessLost"
    assert verdict(world.wait("1m").add(replicas(CHAT, readiness=unready(world)))) == "False ReadinessLost"
    assert verdict(world.wait("1m").change("chat-0", readiness=ready(world))) == "True AsDeclared"


def test_the_only_replica_is_down_until_its_replacement_has_loaded():
    lone = deployment("chat", 1)
    world = World(fleet(3), reservation(), lone).add(replicas(lone)).wait("1h")
    assert verdict(world.change(world.pods["chat-0"].node, ready=False)) == "False NodeDown"
    assert verdict(world.wait("10s").add(replicas(lone, readiness=unready(world))).wait("5m")) == "False NodeDown"
    assert verdict(world.change("chat-0", readiness=ready(world))) == "True AsDeclared"


@pytest.mark.parametrize("controller", ["Job/evaluate", ""])
@pytest.mark.parametrize("how", [{}, {"lost": True}, CRASHING], ids=["slow", "half done", "crashing"])
def test_a_gpu_pod_that_runs_to_completion_need_not_be_ready(controller, how):
    world = World(fleet(3), reservation())
    world.add(serving("task", 1, controller=controller, runs_to_completion=True, readiness=unready(world, **how)))
    assert verdict(world.wait("1h")) == "True AsDeclared"


def test_a_crash_loop_counts_at_once_and_until_a_pod_is_ready():
    world, fault = loading(), Reason.CRASH_LOOP
    assert verdict(world.change("chat-0", readiness=unready(world, fault=fault))) == f"False {fault}"
    assert verdict(world.wait("1m").add(replicas(CHAT, readiness=unready(world)))) == f"False {fault}"
    assert verdict(world.wait("1m").change("chat-0", readiness=ready(world))) == "True AsDeclared"


def test_a_crash_loop_does_not_flap_while_its_pod_is_ready_between_crashes():
    world = World(fleet(3), reservation(), CHAT).add(replicas(CHAT))
    for _ in range(3):
        world.change("chat-0", readiness=unready(world, **CRASHING, fault_until=LATEST))
        writes = world.writes
        world.wait("40s").change("chat-0", readiness=ready(world, **CRASHING, fault_until=world.now + timedelta(0, 30)))
        assert (verdict(world.wait("29s")), world.writes) == ("False CrashLoop", writes)
    assert verdict(world.wait("1s")) == "True AsDeclared"
    assert verdict(
        world.wait("1h").change("chat-0", readiness=unready(world, **CRASHING, fault_until=MONDAY_NOON))
    ) == ("True AsDeclared")


def test_a_wait_for_capacity_does_not_become_the_workloads_fault():
    world = World(fleet(1), reservation(), CHAT)
    world.add(replicas(CHAT, readiness=unready(world, recorded="0/1 nodes are available")))
    world.change("chat-0", readiness=ready(world))
    assert world.wait("20m").says("chat", "ServingReady").endswith("The scheduler says: 0/1 nodes are available")
    world.pods["chat-1"] = replace(world.pods["chat-1"], readiness=unready(world))
    assert verdict(world.add(node("gpu-1")).wait("5m")) == "False ReplicasUnschedulable"
    assert verdict(world.wait("5m")) == "False ProgressDeadlineExceeded"


def test_a_fault_of_capacity_gives_the_reason_and_status_keeps_each_workloads():
    world = loading().add(deployment("zoo", 1, failure="exceeded quota"))
    world.change("chat-0", readiness=unready(world, **CRASHING))
    assert world.says("chat", "ServingReady").endswith("exceeded quota Also in trouble: Deployment serving/chat.")
    assert [entry.reason for entry in world.status("chat").unready] == ["ReplicasRefused", "CrashLoop"]


@pytest.mark.parametrize(
    ("reason", "blamed"), [("UnexpectedAdmissionError", "NodeRejectsPods"), ("SysctlForbidden", "PodsRejected")]
)
def test_a_rejection_counts_at_once_and_not_for_ever(reason, blamed):
    world = loading().wait("1s")
    world.given["rejections"] = [Rejection(serving("old", on="gpu-3", controller=CHAT.source), world.now, reason, "no")]
    assert verdict(world.settle()) == f"False {blamed}"
    assert world.says("chat", "ServingReady").endswith(f"The kubelet of gpu-3 rejected a pod: {reason}: no")
    assert verdict(world.wait("1m")) == "True AsDeclared"


def test_an_idle_worker_of_a_ray_service_is_no_trouble_while_another_serves():
    group = deployment("ray/gpu", 2, kind="RayCluster", ready=None)
    world = World(fleet(3), reservation(), group).add(replicas(group))
    first, second = world.pods
    idle = unready(world, may_be_idle=True, lost=True)
    assert verdict(world.change(first, readiness=idle).wait("1h")) == "True AsDeclared"
    assert verdict(world.change(second, readiness=idle)).startswith("False")
    world.change(second, readiness=ready(world)).change(first, readiness=idle._replace(**CRASHING))
    assert verdict(world) == "False CrashLoop"


def test_a_router_with_no_gpu_counts():
    assert verdict(routing(True, True).wait("1h")) == "True AsDeclared"
    world = routing(True, False)
    assert verdict(world.wait("9m")) == "True AsDeclared"
    assert "Deployment serving/router has 1 of 2 replicas ready" in world.wait("1m").says("chat", "ServingReady")
    assert verdict(routing(controller=replace(ROUTER, failure="forbidden"))) == "False ReplicasRefused"
    assert verdict(routing(True, True).change("cpu", ready=False)) == "False NodeDown"


def test_a_router_may_wait_for_a_node_while_another_replica_serves():
    world = routing(True).add(pod("router-1", "serving", 0, controller=ROUTER.source, pool="none"))
    assert verdict(world.wait("9m")) == "True AsDeclared"
    assert verdict(world.change("router-0", readiness=unready(world))) == "False ReplicasUnschedulable"
    assert verdict(world.change("router-0", readiness=ready(world)).wait("10m")) == "False ReplicasUnschedulable"


NO_GPU = {
    "an unknown controller's": ({"controller": "CloneSet/cache"}, "False ProgressDeadlineExceeded"),
    "a Job's": ({"controller": "Job/download", "runs_to_completion": True}, "True AsDeclared"),
    "a DaemonSet's": ({"controller": "DaemonSet/logs", "daemon_set": "logs"}, "True AsDeclared"),
    "a bare one": ({}, "True AsDeclared"),
    "one that yields": ({"controller": "CloneSet/balloon", "priority": -1}, "True AsDeclared"),
}


@pytest.mark.parametrize(("record", "expected"), NO_GPU.values(), ids=NO_GPU)
def test_which_other_pods_with_no_gpu_count(record, expected):
    world = routing(True, True)
    world.add(pod("other", "serving", 0, "cpu", readiness=unready(world), **record))
    world.add(pod("elsewhere", "default", 0, "cpu", controller="CloneSet/cache", readiness=unready(world)))
    assert verdict(world.wait("10m")) == expected
