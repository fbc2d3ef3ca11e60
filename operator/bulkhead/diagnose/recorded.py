"""Quotes what Kubernetes has recorded of a pod or a workload: its conditions, its containers' states and its Events."""

from collections.abc import Iterable, Iterator

from bulkhead.api.conditions import count
from bulkhead.api.names import Json

_MOST_EVENTS = 6
_IMPLIED = ("PodScheduled", "ContainersReady")
"""The scheduler's message is printed by itself, and Ready repeats the second."""
_TELLING_WHEN_TRUE = ("DisruptionTarget", "ReplicaFailure", "Failed", "Suspended")


def recorded(obj: Json, events: Iterable[Json]) -> list[str]:
    """One line for each thing that is amiss, and then the last Events, with warnings preferred."""
    status = obj.get("status") or {}
    lines = [*_conditions(status), *_containers(status)]
    if status.get("reason"):
        lines.insert(0, f"{status.get('phase', 'Status')}: {_words(status)}")
    last = sorted(events, key=lambda event: (event.get("type") == "Warning", when(event)))[-_MOST_EVENTS:]
    return lines + [_event(event, obj) for event in sorted(last, key=when)]


def related(pod: Json) -> set[tuple[str, str]]:
    """The kind and name of each claim of a pod. A volume that cannot be made has its Events there."""
    name, volumes = pod["metadata"]["name"], pod["spec"].get("volumes") or ()
    claims = [volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume]
    claims += [f"{name}-{volume['name']}" for volume in volumes if "ephemeral" in volume]
    return {("PersistentVolumeClaim", claim) for claim in claims}


def when(event: Json) -> str:
    """The time at which an Event last happened, in whichever field its writer uses."""
    time = (event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime")
    return f"{(time or event['metadata']['creationTimestamp'])[:19]}Z"


def _conditions(status: Json) -> Iterator[str]:
    for condition in status.get("conditions") or ():
        amiss = (condition["status"] == "True") == (condition["type"] in _TELLING_WHEN_TRUE)
        if amiss and condition["type"] not in _IMPLIED:
            since = f" since {condition['lastTransitionTime']}" if condition.get("lastTransitionTime") else ""
            yield ": ".join(filter(None, (f"{condition['type']} is {condition['status']}{since}", _words(condition))))


def _containers(status: Json) -> Iterator[str]:
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state, name, restarts = container.get("state", {}), container["name"], container.get("restartCount", 0)
        if "waiting" in state:
            yield f"Container {name} waits: {_words(state['waiting'])}"
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated")
        if ended and (ended.get("exitCode") or restarts):
            how = f"with code {ended.get('exitCode')} at {ended.get('finishedAt')}: {_words(ended)}"
            yield f"Container {name} has had {count(restarts, 'restart')}, and last exited {how}"


def _event(event: Json, obj: Json) -> str:
    about, times = event["involvedObject"], (event.get("series") or event).get("count") or 1
    of = "" if about["name"] == obj["metadata"]["name"] else f" of {about['kind']} {about['name']}"
    return f"{when(event)} Event{of}{f', {times:,} times' if times > 1 else ''}: {_words(event)}"


def _words(part: Json) -> str:
    return ": ".join(" ".join(part[key].split()) for key in ("reason", "message") if part.get(key))
