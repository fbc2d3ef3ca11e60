"""The kubelet's own check of a pod, which is all that stands in the way of one that names its node."""

from collections.abc import Iterable
from dataclasses import dataclass

from bulkhead.sandbox.kubelets.records import KubeletNode, KubeletPod
from bulkhead.scheduling.selectors import NODE_NAME, matches_all, tolerated


@dataclass(frozen=True, slots=True)
class Rejection:
    reason: str
    message: str


def refusal(pod: KubeletPod, node: KubeletNode, neighbours: Iterable[KubeletPod]) -> Rejection | None:
    if node.plugin_error is not None and any("/" in resource for resource in pod.requests):
        return Rejection("UnexpectedAdmissionError", f"Allocate failed due to {node.plugin_error}, which is unexpected")
    others = list(neighbours)
    for resource, amount in pod.requests.items():
        used, capacity = sum(other.requests.get(resource, 0) for other in others), node.allocatable.get(resource, 0)
        if used + amount > capacity:
            return Rejection(
                f"OutOf{resource}",
                f"Node didn't have enough resource: {resource}, "
                f"requested: {amount}, used: {used}, capacity: {capacity}",
            )
    if needs := pod.needs:
        if not matches_all(needs.node_affinity, {**node.labels, NODE_NAME: node.name}):
            return Rejection("NodeAffinity", "Predicate NodeAffinity failed")
        # A kubelet ignores NoSchedule taints.
        if not all(tolerated(taint, needs.tolerations) for taint in node.no_execute):
            return Rejection("TaintToleration", "Predicate TaintToleration failed")
    return None
