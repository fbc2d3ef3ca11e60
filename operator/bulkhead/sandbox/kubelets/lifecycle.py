"""The life of an admitted pod, as a pure function of the pod and the clock.

As under a real kubelet, a pod that is deleted or past its deadline stays Running, and keeps its GPUs, until its
containers have stopped. Only then does it turn Failed, and only after that is it removed.
"""

import math
from dataclasses import dataclass

from bulkhead.api.names import Json
from bulkhead.sandbox.kubelets.admission import Rejection
from bulkhead.sandbox.kubelets.records import KubeletPod
from bulkhead.sandbox.nodes import timestamp

_SIGTERM, _SIGKILL = 143, 137


@dataclass(frozen=True, slots=True)
class Transition:
    """What a kubelet does next for a pod: write its status, remove it, or look again at `wake`."""

    status: Json | None = None
    remove: bool = False
    wake: float = math.inf
    signalled: float | None = None
    """When the containers got SIGTERM. No object records it, so the caller hands it back."""


def step(pod: KubeletPod, now: float, signalled: float | None = None) -> Transition:
    if pod.finished:
        return Transition(remove=pod.deleting and not pod.released)
    if pod.started is None or pod.phase == "Pending":
        if pod.deleting:
            return Transition({"phase": "Failed"})
        return Transition(_running(pod, now, ready=not pod.ready_after))

    overdue, completes = pod.started + pod.deadline, pod.started + pod.complete_after
    if signalled is None and (pod.deleting or now >= overdue):
        signalled = now
    stops = math.inf if signalled is None else signalled + min(pod.stop_after, pod.grace)
    if now >= min(stops, completes):
        interrupted = _SIGKILL if pod.stop_after >= pod.grace else _SIGTERM
        status = _ended(pod, now, pod.exit_code if completes <= stops else interrupted)
        if overdue <= min(now, completes):
            message = "Pod was active on the node longer than the specified deadline"
            status |= {"phase": "Failed", "reason": "DeadlineExceeded", "message": message}
        return Transition(status, signalled=signalled)

    warm = pod.started + pod.ready_after if pod.ready_after else now
    if not pod.ready and now >= warm:
        return Transition(_running(pod, now, ready=True), signalled=signalled)
    return Transition(
        wake=min(moment for moment in (overdue, completes, stops, warm, math.inf) if moment > now), signalled=signalled
    )


def refused(refusal: Rejection, now: float) -> Transition:
    message = f"Pod was rejected: {refusal.message}"
    return Transition({"phase": "Failed", "reason": refusal.reason, "message": message, "startTime": timestamp(now)})


def stranded(pod: KubeletPod, now: float) -> Transition:
    """On a dead node a pod stops being Ready, and nothing else ever happens to it."""
    return Transition({"conditions": _conditions(now, Ready=False)} if pod.ready else None)


def _running(pod: KubeletPod, now: float, *, ready: bool) -> Json:
    started = timestamp(pod.started or now)
    first = {"Initialized": True, "PodReadyToStartContainers": True, "PodScheduled": True}
    return {
        "phase": "Running",
        "startTime": started,
        "conditions": _conditions(now, **(first if pod.phase == "Pending" else {}), ContainersReady=ready, Ready=ready),
        "containerStatuses": _containers(pod, {"running": {"startedAt": started}}, ready),
    }


def _ended(pod: KubeletPod, now: float, code: int) -> Json:
    terminated = {
        "exitCode": code,
        "reason": "Error" if code else "Completed",
        "startedAt": timestamp(pod.started or now),
        "finishedAt": timestamp(now),
    }
    return {
        "phase": "Failed" if code else "Succeeded",
        "conditions": _conditions(now, PodReadyToStartContainers=False, ContainersReady=False, Ready=False),
        "containerStatuses": _containers(pod, {"terminated": terminated}, ready=False),
    }


def _conditions(now: float, **states: bool) -> list[Json]:
    at = timestamp(now)
    return [{"type": name, "status": str(state), "lastTransitionTime": at} for name, state in states.items()]


def _containers(pod: KubeletPod, state: Json, ready: bool) -> list[Json]:
    common = {"imageID": "", "restartCount": 0, "ready": ready, "started": "running" in state, "state": state}
    return [{"name": name, "image": image, **common} for name, image in pod.containers]
