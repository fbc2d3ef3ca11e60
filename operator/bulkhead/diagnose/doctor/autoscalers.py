"""Finds the set-ups in which an autoscaler can never give a pool a node.

Karpenter's NodePools are on the cluster, so they are read. Cluster Autoscaler's node groups are the provider's, and all
that shows here is whether it runs and whether a node came.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple, Self

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.conditions import Reason, Type, some
from bulkhead.api.names import Json
from bulkhead.planner.allocation import placeholders
from bulkhead.planner.allocation.placeholders import KARPENTER_LABEL, WantedNode
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import Requirement, Taint, tolerated

_PROVIDERS_LABELS = ("kubernetes.io", "k8s.io", "k8s.aws", "karpenter.sh", "azure.com", "amazonaws.com", "k8s.gcp")
"""Karpenter learns the labels of these domains from the instance types. A NodePool must define any other."""
_TOO_LONG = timedelta(minutes=15)


class Problem(NamedTuple):
    """`certain` is true where a pool asks for nodes and cannot get one."""

    certain: bool
    message: str
    fix: str


@dataclass(frozen=True)
class NodePool:
    """What Karpenter knows of the nodes that it would launch."""

    name: str
    labels: Mapping[str, str]
    requirements: Sequence[Requirement]
    taints: Sequence[Taint]
    expires: bool

    @classmethod
    def of(cls, raw: Json) -> Self:
        name, template = raw["metadata"]["name"], (raw.get("spec") or {}).get("template") or {}
        spec, labels = template.get("spec") or {}, (template.get("metadata") or {}).get("labels") or {}
        return cls(
            name,
            labels | {KARPENTER_LABEL: name},
            [
                Requirement(r["key"], r["operator"], tuple(r.get("values") or ()))
                for r in spec.get("requirements") or ()
            ],
            [Taint(each["key"], each.get("value", ""), each["effect"]) for each in spec.get("taints") or ()],
            spec.get("expireAfter") != "Never",
        )

    def lacks(self, wanted: Requirement) -> str | None:
        """Why none of its nodes would meet a requirement."""
        key, own = wanted.key, [each for each in self.requirements if each.key == wanted.key]
        if key in self.labels:
            return None if wanted.matches(self.labels) else f"has {key}={self.labels[key]}"
        if not own:
            known = key.partition("/")[0].endswith(_PROVIDERS_LABELS)
            return None if known or wanted.matches({}) else f"does not define the label {key}"
        values = [value for each in (wanted, *own) if each.operator == "In" for value in each.values]
        possible = not values or any(all(each.matches({key: value}) for each in (wanted, *own)) for value in values)
        return None if possible else f"rules out the pool's values of {key}"


def problems(cluster: ClusterState, node_pools: Sequence[NodePool], *, cluster_autoscaler: bool) -> Iterator[Problem]:
    for pool in cluster.pools.by_name.values():
        if pool.provisioning:
            yield from _cannot_ask(cluster, pool, node_pools, cluster_autoscaler=cluster_autoscaler)
        elif pool.enforced and not pool.obj.spec.provisioning:
            yield from _never_asks(pool, node_pools)
        if isinstance(pool, Reservation):
            held = (
                node.obj.labels.get(KARPENTER_LABEL) for node in cluster.nodes.values() if node.current_pool is pool
            )
            if expiring := {each.name for each in node_pools if each.expires}.intersection(held):
                message = f"Karpenter replaces the nodes of {pool.name} when they expire, whatever protects them."
                yield Problem(
                    False, message, f"Set spec.template.spec.expireAfter: Never in the NodePool {some(expiring)}."
                )
    for each in node_pools:
        if (name := each.labels.get(names.POOL)) and name not in cluster.pools.by_name:
            message = f"The NodePool {each.name} labels its nodes for the pool {name}, which does not exist."
            yield Problem(False, message, f"Correct {names.POOL} in its template.")


def _cannot_ask(
    cluster: ClusterState, pool: Pool, node_pools: Sequence[NodePool], *, cluster_autoscaler: bool
) -> Iterator[Problem]:
    status, condition = pool.obj.status.provisioning, pool.obj.status.condition(Type.PROVISIONED)
    since = status.last_arrival or status.since if status and status.asked_nodes else None
    if condition and condition.reason == Reason.PLACEHOLDER_REFUSED:
        fix = f"Let pods with the label {names.PLACEHOLDER} into the operator's namespace."
        yield Problem(True, f"{pool.name}: {condition.message}", fix)
    elif since and cluster.clock.reached(since + _TOO_LONG):
        fix = (
            "Check the autoscaler's limits, and that a template has the labels of spec.nodes. Its Events say why:\n"
            f"  kubectl describe pods -A -l {names.PLACEHOLDER}={pool.name}"
        )
        yield Problem(False, f"{pool.name} asks for nodes, and none has come since {format_time(since)}.", fix)
    if not placeholders.uses_karpenter(cluster, pool):
        if not cluster_autoscaler:
            message = f"{pool.name} has provisioning, and neither Karpenter nor Cluster Autoscaler was found."
            yield Problem(False, message, "Install one, unless your provider runs it out of sight.")
        return
    pod = placeholders.placeholder(cluster, pool, WantedNode(1), "")
    causes = {
        each.name: next(filter(None, map(each.lacks, pod.requirements)), None)
        or next((f"has the taint {t.key}" for t in each.taints if not tolerated(t, pod.tolerations)), None)
        for each in node_pools
    }
    if all(causes.values()):
        why = some(f"{name} {cause}" for name, cause in causes.items()) or "there is none"
        fix = (
            f"Give a NodePool the labels of spec.nodes, and not {names.CLASS}: see docs/tasks/autoscalers.md. If "
            "Cluster Autoscaler provides these nodes, set provisioning.autoscaler."
        )
        yield Problem(True, f"No NodePool can launch a node for {pool.name}: {why}.", fix)


def _never_asks(pool: Pool, node_pools: Sequence[NodePool]) -> Iterator[Problem]:
    """A pool that a NodePool was evidently made for, and whose pods Karpenter will never act on."""
    pinned = [each for each in node_pools if each.labels.get(names.POOL) == pool.name]
    required = list(placeholders.pool_requirements(pool))
    suited = [each for each in node_pools if required and not any(map(each.lacks, required))]
    if isinstance(pool, Burst) and pool.obj.spec.queue and (pinned or suited):
        message = f"Kueue admits no more than {pool.name} has, so no pod ever waits for a new node."
        yield Problem(False, message, "Set its spec.provisioning.")
    elif suited and not pinned:
        message = f"The pods of {pool.name} select {names.POOL}, which no NodePool defines, so Karpenter ignores them."
        yield Problem(False, message, f"Set its spec.provisioning, or put that label in the NodePool {suited[0].name}.")
