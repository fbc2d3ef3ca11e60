"""Priority classes and quotas."""

from collections.abc import Collection

from pydantic import TypeAdapter

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.limits.quotas import Quota
from bulkhead.planner.records import teams
from bulkhead.render.policy import metadata

TEAM_SUMMARY = TypeAdapter(teams.TeamSummary)
_MISSED = f"{names.GROUP}/uncounted-gpus"
"""No quota evaluator knows this key, so it limits nothing."""
_PURPOSES = {
    names.SERVING_CLASS: "Serving pods of an InferenceReservation. They preempt borrowers.",
    names.NONPREEMPTING_SERVING_CLASS: "Serving pods that must not preempt. They rank with bulkhead-serving.",
    names.BELOW_SERVING_CLASS: "The highest priority of a pod with no GPU that may run on another's reserved nodes.",
    names.NONPREEMPTING_BELOW_SERVING_CLASS: "Pods that rank with bulkhead-below-serving and must not preempt.",
    names.MUST_FINISH_CLASS: "Training within a team's mustFinishGpus. It preempts other training.",
    names.HIGH_BURST_CLASS: "The highest priority of a team outside its mustFinishGpus.",
    names.NONPREEMPTING_HIGH_BURST_CLASS: "Training that ranks with bulkhead-burst-high and must not preempt.",
    names.BURST_CLASS: "Ordinary training in a BurstPool. It preempts trough work.",
    names.TROUGH_CLASS: "Training that fills idle GPUs of a BurstPool and yields to all other.",
    names.PLACEHOLDER_CLASS: "The pending pods with which Bulkhead asks an autoscaler for nodes. They preempt nothing.",
    names.BORROWED_CLASS: "Pods of a BreakGlassBorrow. They yield to serving.",
}


def priority_classes(exempt: Collection[str]) -> list[Json]:
    classes: list[Json] = [
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": metadata(name),
            "value": value,
            "preemptionPolicy": "Never" if name in names.NONPREEMPTING_CLASSES else "PreemptLowerPriority",
            "description": _PURPOSES[name],
        }
        for name, value in names.PRIORITIES.items()
    ]
    # The one setting of the operator's that commands need, on an object that is always there.
    classes[0]["metadata"]["annotations"] = {names.EXEMPT: ",".join(sorted(exempt))}
    return classes


def quota(limits: Quota) -> Json:
    scope = {
        "scopeName": "PriorityClass",
        "operator": "NotIn" if limits.excludes else "In",
        "values": list(limits.excludes or [limits.name]),
    }
    scoped = {} if limits.name == names.DEVICE_QUOTA else {"scopeSelector": {"matchExpressions": [scope]}}
    hard = {**limits.hard, _MISSED: limits.missed} if limits.missed else limits.hard
    told = limits.summary and {teams.ANNOTATION: TEAM_SUMMARY.dump_json(limits.summary).decode()}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": metadata(limits.name, limits.namespace) | ({"annotations": told} if told else {}),
        "spec": {"hard": {name: quantity(amount) for name, amount in hard.items()}} | scoped,
    }


def quantity(amount: int) -> str:
    """A number as a quantity, in the form in which the API server would write it back. It caps larger numbers."""
    amount = min(amount, 2**63 - 1)
    for suffix, unit in (("P", 10**15), ("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if amount and amount % unit == 0:
            return f"{amount // unit}{suffix}"
    return str(amount)
