from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.kube.parse import controllers, records
from bulkhead.kube.parse.quantities import LATEST
from bulkhead.kube.parse.readiness import readiness

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC)


def at(seconds):
    return (NOON + timedelta(seconds=seconds)).isoformat()


def exited(began, ended, code=1):
    return {"terminated": {"reason": "Error", "exitCode": code, "startedAt": at(began), "finishedAt": at(ended)}}


def waits(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def read(state, last=None, restarts=0, part="containerStatuses", ready=False):
    container = {"name": "main", "image": "llm:9", "state": state, "lastState": last or {}, "restartCount": restarts}
    return readiness({part: [container | {"ready": ready}]}, NOON)


RUNNING = {"running": {"startedAt": at(1000)}}
STATES = {
    "a first crash": (read(exited(0, 5)), None),
    "running again after it": (read(RUNNING, exited(0, 5), 1), None),
    "a second crash": (read(exited(6, 9), exited(0, 5), 1), "CrashLoop"),
    "backing off": (read(waits("CrashLoopBackOff"), exited(0, 5), 1), "CrashLoop"),
    "running between crashes": (read(RUNNING, exited(0, 5), 2), "CrashLoop"),
    "one more crash after days": (read(exited(10, 200_000), exited(0, 5), 7), None),
    "an init container that crashes": (read(exited(6, 9), exited(0, 5), 3, "initContainerStatuses"), "CrashLoop"),
    "one that has succeeded": (read(exited(6, 9, 0), exited(0, 5), 3, "initContainerStatuses", ready=True), None),
    "a pull that fails": (read(waits("ErrImagePull")), "ImagePullFailed"),
    "a slow pull": (read(waits("ContainerCreating")), None),
    "a Secret that has yet to come": (read(waits("CreateContainerConfigError", "no secret")), None),
}


@pytest.mark.parametrize(("found", "fault"), STATES.values(), ids=STATES)
def test_faults(found, fault):
    assert found.fault == fault


@pytest.mark.parametrize(("status", "changed", "lost"), [("False", 1, False), ("False", 60, True), ("True", 60, False)])
def test_a_pod_has_lost_readiness_if_it_turned_unready_after_its_start(status, changed, lost):
    conditions = [{"type": "Ready", "status": status, "lastTransitionTime": at(changed)}]
    assert readiness({"startTime": at(0), "conditions": conditions}, NOON).lost is lost


@pytest.mark.parametrize(
    ("role", "phase", "idle"), [("worker", "Running", True), ("worker", "Pending", False), ("head", "Running", False)]
)
def test_only_a_running_worker_of_a_ray_service_may_be_idle(role, phase, idle):
    meta = {"name": "p", "labels": {"ray.io/serve": "true", "ray.io/node-type": role}}
    found = records.pod({"metadata": meta, "spec": {"containers": []}, "status": {"phase": phase}})
    assert found.readiness.may_be_idle is idle


PROBES = {
    "none": ({}, 600),
    "startup": ({"startupProbe": {"failureThreshold": 180, "initialDelaySeconds": 60}}, 600 + 1860),
    "readiness": ({"readinessProbe": {"initialDelaySeconds": 900}}, 600 + 900),
    "endless": ({"startupProbe": {"failureThreshold": 2**31 - 1, "periodSeconds": 2**31 - 1}}, 600 + 2**31 - 1),
}


@pytest.mark.parametrize(("probes", "seconds"), PROBES.values(), ids=PROBES)
def test_a_kind_with_no_progress_deadline_gets_the_time_that_its_probes_allow(probes, seconds):
    def template(**more):
        return {"spec": {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "8"}}} | more]}}

    group = {"size": 2, "leaderTemplate": template(**probes), "workerTemplate": template()}
    specs = {"StatefulSet": {"template": template(**probes)}, "LeaderWorkerSet": {"leaderWorkerTemplate": group}}
    for kind, spec in specs.items():
        [found] = controllers.controllers({"kind": kind, "metadata": {"name": "big", "namespace": "n"}, "spec": spec})
        assert found.progress_deadline == seconds


def test_a_fault_reads_the_same_through_its_back_off():
    assert read(waits("ErrImagePull", "denied")) == read(waits("ImagePullBackOff", "Back-off pulling image"))
    assert read(exited(6, 9), exited(0, 5), 1) == read(waits("CrashLoopBackOff", "back-off 20s"), exited(9, 12), 2)


@pytest.mark.parametrize(("ran", "proof"), [(1, 30), (100, 200), (500, 600)])
def test_a_crash_loop_is_over_once_a_run_has_lasted_twice_the_last(ran, proof):
    assert read(RUNNING, exited(0, ran), 2).fault_until == NOON + timedelta(seconds=1000 + proof)
    assert read(exited(0, ran), None, 2).fault_until == LATEST


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ({"reason": "OutOfcpu", "message": "Pod was rejected: Node didn't have enough resource"}, "OutOfcpu"),
        ({"reason": "UnexpectedAdmissionError"}, "UnexpectedAdmissionError"),
        ({"reason": "Evicted", "message": "The node was low on resource: ephemeral-storage."}, None),
        ({}, None),
    ],
)
def test_only_a_pod_that_was_never_admitted_is_a_rejection(status, reason):
    raw = {"metadata": {"name": "p"}, "spec": {"containers": []}, "status": {"phase": "Failed"} | status}
    assert getattr(records.rejection(raw), "reason", None) == reason
