"""Finds the set-ups in which an autoscaler can never give a pool a node, or stops spreading nodes over zones.

Karpenter's NodePools are on the cluster, so they are read. Cluster Autoscaler's node groups are the provider's, and all
that shows here is whether it runs, with which flags, and whether a node came.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.conditions import Reason, Type, some
from bulkhead.api.names import Json
from bulkhead.diagnose.doctor.findings import CheckResult, Result
from bulkhead.planner.allocation import placeholders
from bulkhead.planner.allocation.placeholders import KARPENTER_LABEL, WantedNode
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import Requirement, Taint, tolerated

_PROVIDERS_LABELS = ("kubernetes.io", "k8s.io", "k8s.aws", "karpenter.sh", "azure.com", "amazonaws.com", "k8s.gcp")
"""Karpenter learns the labels of these domains from the instance types. A NodePool must define any other."""
_TOO_LONG = timedelta(minutes=15)
_NODE_LABELS = (names.POOL, names.CLASS, names.LOAN, names.HALF)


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
            [Taint(taint["key"], taint.get("value", ""), taint["effect"]) for taint in spec.get("taints") or ()],
            spec.get("expireAfter") != "Never",
        )

    def lacks(self, wanted: Requirement) -> str | None:
        """Why no node of this NodePool would meet a requirement. None if one could."""
        key, own = wanted.key, [rule for rule in self.requirements if rule.key == wanted.key]
        if key in self.labels:
            return None if wanted.matches(self.labels) else f"has {key}={self.labels[key]}"
        if not own:
            known = key.partition("/")[0].endswith(_PROVIDERS_LABELS)
            return None if known or wanted.matches({}) else f"does not define the label {key}"
        values = [value for rule in (wanted, *own) if rule.operator == "In" for value in rule.values]
        possible = not values or any(all(rule.matches({key: value}) for rule in (wanted, *own)) for value in values)
        return None if possible else f"rules out the pool's values of {key}"


def problems(
    cluster: ClusterState, node_pools: Sequence[NodePool], *, cluster_autoscaler: bool
) -> Iterator[CheckResult]:
    for pool in cluster.pools.by_name.values():
        if pool.provisioning:
            yield from _cannot_ask(cluster, pool, node_pools, cluster_autoscaler=cluster_autoscaler)
        elif pool.enforced and not pool.obj.spec.provisioning:
            yield from _never_asks(pool, node_pools)
        if isinstance(pool, Reservation):
            held = (
                node.obj.labels.get(KARPENTER_LABEL) for node in cluster.nodes.values() if node.current_pool is pool
            )
            if expiring := {node_pool.name for node_pool in node_pools if node_pool.expires}.intersection(held):
                message = f"Karpenter replaces the nodes of {pool.name} when they expire, whatever protects them."
                yield CheckResult(
                    Result.WARN, message, f"Set spec.template.spec.expireAfter: Never in the NodePool {some(expiring)}."
                )
    for node_pool in node_pools:
        if (name := node_pool.labels.get(names.POOL)) and name not in cluster.pools.by_name:
            message = f"The NodePool {node_pool.name} labels its nodes for the pool {name}, which does not exist."
            yield CheckResult(Result.WARN, message, f"Correct {names.POOL} in its template.")


def zone_balancing(pods: Iterable[Json]) -> Iterator[CheckResult]:
    """Cluster Autoscaler balances only groups whose nodes have the same labels, and Bulkhead's differ by node."""
    for pod in pods:
        for container in pod["spec"]["containers"]:
            line = " ".join((*container.get("command", ()), *container.get("args", ())))
            balances = re.search(r"--balance-similar-node-groups(?!=(?i:f|0))", line)
            if not balances or re.search(r"--balancing-label\b", line):
                continue
            ignored = re.findall(r"--balancing-ignore-label[= ]([\w./-]+)", line)
            if flags := [f"--balancing-ignore-label={label}" for label in _NODE_LABELS if label not in ignored]:
                message = (
                    f"Cluster Autoscaler in {pod['metadata']['namespace']} will take node groups that differ in "
                    "Bulkhead's labels for dissimilar, and stop balancing them over zones."
                )
                yield CheckResult(Result.WARN, message, "\n  ".join(["Add to its arguments:", *flags]))
                return


def _cannot_ask(
    cluster: ClusterState, pool: Pool, node_pools: Sequence[NodePool], *, cluster_autoscaler: bool
) -> Iterator[CheckResult]:
    status, condition = pool.obj.status.provisioning, pool.obj.status.condition(Type.PROVISIONED)
    since = status.last_arrival or status.since if status and status.asked_nodes else None
    if condition and condition.reason == Reason.PLACEHOLDER_REFUSED:
        fix = f"Let pods with the label {names.PLACEHOLDER} into the operator's namespace."
        yield CheckResult(Result.FAIL, f"{pool.name}: {condition.message}", fix)
    elif since and cluster.clock.reached(since + _TOO_LONG):
        fix = (
            "Check the autoscaler's limits, and that a template has the labels of spec.nodes. Its Events say why:\n"
            f"  kubectl describe pods -A -l {names.PLACEHOLDER}={pool.name}"
        )
        yield CheckResult(
            Result.WARN, f"{pool.name} asks for nodes, and none has come since {format_time(since)}.", fix
        )
    if not placeholders.uses_karpenter(cluster, pool):
        if not cluster_autoscaler:
            message = f"{pool.name} has provisioning, and neither Karpenter nor Cluster Autoscaler was found."
            yield CheckResult(Result.WARN, message, "Install one, unless your provider runs it out of sight.")
        return
    pod = placeholders.placeholder(cluster, pool, WantedNode(1), "")
    causes = {
        node_pool.name: next(filter(None, map(node_pool.lacks, pod.requirements)), None)
        or next((f"has the taint {t.key}" for t in node_pool.taints if not tolerated(t, pod.tolerations)), None)
        for node_pool in node_pools
    }
    if all(causes.values()):
        why = some(f"{name} {cause}" for name, cause in causes.items()) or "there is none"
        fix = (
            f"Give a NodePool the labels of spec.nodes, and not {names.CLASS}: see docs/tasks/autoscalers.md. If "
            "Cluster Autoscaler provides these nodes, set provisioning.autoscaler."
        )
        yield CheckResult(Result.FAIL, f"No NodePool can launch a node for {pool.name}: {why}.", fix)


def _never_asks(pool: Pool, node_pools: Sequence[NodePool]) -> Iterator[CheckResult]:
    """Warns of a pool without `provisioning` that has a NodePool, since Karpenter launches no node for its pods."""
    pinned = [node_pool for node_pool in node_pools if node_pool.labels.get(names.POOL) == pool.name]
    required = list(placeholders.pool_requirements(pool))
    suited = [node_pool for node_pool in node_pools if required and not any(map(node_pool.lacks, required))]
    if isinstance(pool, Burst) and pool.obj.spec.queue and (pinned or suited):
        message = f"Kueue admits no more than {pool.name} has, so no pod ever waits for a new node."
        yield CheckResult(Result.WARN, message, "Set its spec.provisioning.")
    elif suited and not pinned:
        message = f"The pods of {pool.name} select {names.POOL}, which no NodePool defines, so Karpenter ignores them."
        yield CheckResult(
            Result.WARN, message, f"Set its spec.provisioning, or put that label in the NodePool {suited[0].name}."
        )
