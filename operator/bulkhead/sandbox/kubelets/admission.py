"""The kubelet's own check of a pod, which is all that stands in the way of one that names its node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bulkhead.api.names import Json
from bulkhead.sandbox.kubelets.records import KubeletNode, KubeletPod


@dataclass(frozen=True, slots=True)
class Rejection:
    reason: str
    message: str


def refusal(pod: KubeletPod, node: KubeletNode, neighbours: Iterable[KubeletPod]) -> Rejection | None:
    others = list(neighbours)
    for resource, amount in pod.requests.items():
        used, capacity = sum(other.requests.get(resource, 0) for other in others), node.allocatable.get(resource, 0)
        if used + amount > capacity:
            unit = 1 if resource == "cpu" else 1000
            return Rejection(
                f"OutOf{resource}",
                f"Node didn't have enough resource: {resource}, "
                f"requested: {amount // unit}, used: {used // unit}, capacity: {capacity // unit}",
            )
    if needs := pod.needs:
        selected = needs.selector.items() <= node.labels.items()
        if not selected or (needs.affinity and not any(_matches(term, node) for term in needs.affinity)):
            return Rejection("NodeAffinity", "Predicate NodeAffinity failed")
        # A kubelet ignores NoSchedule taints.
        if not all(any(_tolerates(toleration, taint) for toleration in needs.tolerations) for taint in node.no_execute):
            return Rejection("TaintToleration", "Predicate TaintToleration failed")
    return None


def _matches(term: Json, node: KubeletNode) -> bool:
    results = [_holds(requirement, node.labels) for requirement in term.get("matchExpressions", ())]
    results += [_holds(requirement, {"metadata.name": node.name}) for requirement in term.get("matchFields", ())]
    return bool(results) and all(results)


def _holds(requirement: Json, labels: Mapping[str, str]) -> bool:
    value, values, operator = labels.get(requirement["key"]), requirement.get("values", ()), requirement["operator"]
    if operator in ("In", "NotIn"):
        return (value in values) == bool(operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == bool(operator == "Exists")
    try:
        difference = int(value or "") - int(values[0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )
