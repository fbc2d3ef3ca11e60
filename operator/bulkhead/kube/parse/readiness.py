"""Reads from a pod's status whether it is ready, and if not, what the scheduler or the kubelet recorded.

A kubelet words one fault differently from moment to moment, as its back-off comes and goes. The record stays the same
for as long as the fault does, so that a status which quotes it is not written again and again.
"""

from datetime import datetime, timedelta
from sys import intern

from bulkhead.api.conditions import LONGEST_CAUSE, Reason
from bulkhead.api.names import Json
from bulkhead.kube.parse.quantities import LATEST, moment
from bulkhead.planner.records.pods import Readiness

_PULL_FAILURES = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
)
_SHORTEST_PROOF, _LONG_RUN = timedelta(seconds=30), timedelta(minutes=10)
"""A kubelet forgets a container's crashes once it has run for the second of these."""
_FIRST_REPORT = timedelta(seconds=2)
"""A kubelet sets startTime and the first Ready=False together. A later change to False is one from True."""


def readiness(status: Json, created: datetime) -> Readiness:
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    ready, scheduled = conditions.get("Ready", {}), conditions.get("PodScheduled", {})
    changed, started = _time(ready, "lastTransitionTime"), _time(status, "startTime")
    found = Readiness(
        ready=ready.get("status") == "True",
        since=changed or created,
        admitted=bool(started),
        lost=ready.get("status") == "False" and bool(changed and started and changed - started > _FIRST_REPORT),
    )
    if scheduled.get("status") == "False":
        return found._replace(recorded=intern(scheduled.get("message", "")[:LONGEST_CAUSE]))
    recorded = ""
    for container in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        name, waiting = container["name"], (container.get("state") or {}).get("waiting") or {}
        if waiting.get("reason") in _PULL_FAILURES:
            pull = f"the image {container.get('image', '')[:LONGEST_CAUSE]} cannot be pulled"
            return found._replace(fault=Reason.IMAGE_PULL_FAILED, recorded=pull)
        if loop := _crash_loop(container):
            crash = f"the container {name} keeps exiting{loop[0]}"
            return found._replace(fault=Reason.CRASH_LOOP, recorded=crash, fault_until=loop[1])
        if not recorded and waiting.get("reason") not in (None, "PodInitializing"):
            recorded = f"the container {name} waits in {waiting['reason']} {waiting.get('message', '')}".strip()
    if not found.ready:
        recorded = recorded or conditions.get("Initialized", {}).get("message") or ready.get("message", "")
    return found._replace(recorded=intern(recorded[:LONGEST_CAUSE]))


def _crash_loop(container: Json) -> tuple[str, datetime] | None:
    """How a container that keeps exiting last ended, and when its present run will have shown that it has stopped.

    That is once the run has lasted twice as long as the one before.
    """
    state = container.get("state") or {}
    backs_off = (state.get("waiting") or {}).get("reason") == "CrashLoopBackOff"
    exits = container.get("restartCount", 0) + ("running" not in state)
    if (exits < 2 and not backs_off) or (
        "terminated" in state and container.get("ready")
    ):  # An init container is done.
        return None
    last = state.get("terminated") or (container.get("lastState") or {}).get("terminated") or {}
    began, ended = _time(last, "startedAt"), _time(last, "finishedAt")
    # A container that could not be started at all is said to have started in 1970.
    ran = ended - began if began and ended and began.year > 1970 else timedelta()
    if not backs_off and (not last or ran >= _LONG_RUN):
        return None
    how = f" ({last.get('reason', 'Error')[:64]}, exit code {last.get('exitCode')})" if last else ""
    running_since = _time(state.get("running") or {}, "startedAt")
    return how, running_since + min(_LONG_RUN, max(_SHORTEST_PROOF, 2 * ran)) if running_since else LATEST


def _time(part: Json, field: str) -> datetime | None:
    return moment(part[field]) if part.get(field) else None
