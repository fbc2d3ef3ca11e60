"""`why`'s answer as an Event on a waiting pod, for a team that may read only its own namespace.

The operator posts one Event for each group of alike pods, on the oldest. `why` reads it for any pod of the group.
"""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Final

from pydantic import TypeAdapter, ValidationError

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.diagnose.why import Answer
from bulkhead.planner.records.pods import Pod

REASON: Final = "Waiting"
_ANNOTATION = f"{names.GROUP}/answer"
_ANSWER = TypeAdapter(Answer)


def group(pod: Pod) -> Hashable:
    """Equal for pods that wait for the same cause. Labels are left out, since each pod of a Job may have its own."""
    return pod.info._replace(labels=()), pod.priority_class, pod.claims, pod.nominated, pod.may_borrow


def message(answer: Answer) -> str:
    """For `kubectl describe`, which shows no annotation of an Event."""
    more = ("`bulkhead why` prints those lines.",) if answer.lines else ()
    return " ".join((answer.cause, *answer.fixes, *more)).replace("\n", " ")


def annotations(answer: Answer) -> Mapping[str, str]:
    return {_ANNOTATION: _ANSWER.dump_json(answer).decode()}


def read(pod: Pod, neighbours: Iterable[Pod], events: Iterable[Json]) -> Answer | None:
    """The newest answer that the operator gave for this pod, or for one like it that still waits."""
    wanted = group(pod)
    alike = {member.uid for member in (pod, *neighbours) if not member.node and group(member) == wanted}
    about = (event for event in events if event["involvedObject"].get("uid") in alike)
    for event in sorted(about, key=lambda event: event["metadata"]["creationTimestamp"], reverse=True):
        with suppress(ValidationError):
            answer = _ANSWER.validate_json(event["metadata"].get("annotations", {}).get(_ANNOTATION, ""))
            when = event["metadata"]["creationTimestamp"]
            return replace(answer, cause=f"{answer.cause} (From the operator's Event at {when}.)")
    return None
