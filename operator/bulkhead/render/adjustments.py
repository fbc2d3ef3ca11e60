"""Tells users when a mutation changes a value that they chose.

A mutating policy cannot warn. So it labels the pod and describes the change in an annotation, and a validating policy
that selects on the label repeats the annotation as a warning. The annotation also outlives the warning, which only
the pod's controller may see.
"""

from collections.abc import Collection

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.render import patch, policy
from bulkhead.render.policy import Validation

PATCH = patch.when(
    "variables.adjustment != ''",
    patch.ensure("/metadata/labels"),
    patch.ensure("/metadata/annotations"),
    patch.set_key("/metadata/labels", names.ADJUSTED, "'true'"),
    patch.set_key("/metadata/annotations", names.ADJUSTED, "variables.adjustment"),
)
"""For a mutation whose variable `adjustment` describes what it changes, or is empty."""


def warning(exempt: Collection[str]) -> tuple[Json, Json]:
    """The policy that warns, and its binding. Its selector spares every other pod the cost of evaluating it."""
    matching = policy.matching(["pods"], ["CREATE"], exempt)
    matching["matchConstraints"]["objectSelector"] = {"matchLabels": {names.ADJUSTED: "true"}}
    text = policy.annotation(names.ADJUSTED)
    return policy.validating(policy.ADJUSTMENTS, matching, {}, [Validation(f"{text} == ''", text)], "Warn")
