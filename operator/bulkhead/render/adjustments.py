"""Tells users when a mutation changes a value that they chose.

A mutating policy cannot warn. So it labels the pod and describes the change in an annotation, and a validating policy
that selects on the label repeats the annotation as a warning. The annotation also outlives the warning, which only
the pod's controller may see.
"""

from collections.abc import Collection

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.render import policy
from bulkhead.render.policy import Check, Patch, add

_KEY = names.ADJUSTED.replace("/", "~1")
_ADJUSTED = "variables.adjustment != ''"

PATCHES = (
    Patch(f"{_ADJUSTED} && !has(object.metadata.labels)", [add("/metadata/labels", "{}")]),
    Patch(f"{_ADJUSTED} && !has(object.metadata.annotations)", [add("/metadata/annotations", "{}")]),
    Patch(
        _ADJUSTED,
        [add(f"/metadata/labels/{_KEY}", "'true'"), add(f"/metadata/annotations/{_KEY}", "variables.adjustment")],
    ),
)
"""For a mutation whose variable `adjustment` describes what it changes, or is empty."""


def warning(exempt: Collection[str]) -> tuple[Json, Json]:
    """The policy that warns, and its binding. Its selector spares every other pod the cost of evaluating it."""
    matching = policy.matching(["pods"], ["CREATE"], exempt)
    matching["matchConstraints"]["objectSelector"] = {"matchLabels": {names.ADJUSTED: "true"}}
    text = f"object.metadata.?annotations[?'{names.ADJUSTED}'].orValue('')"
    return policy.validating(policy.ADJUSTMENTS, matching, {}, [Check(f"{text} == ''", text)], "Warn")
