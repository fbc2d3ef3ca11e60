"""Finds the set-ups in which an autoscaler can never give a pool a node, or stops spreading nodes over zones.

Karpenter's NodePools are on the cluster, so they are read. Cluster Autoscaler's node groups are the provider's, and all
that shows here is whether it runs, with which flags, and whether a node came.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.conditions import Reason, Type, some
from bulkhead.api.names import Json
from bulkhead.diagnose.doctor.findings import CheckResult, Result
from bulkhead.diagnose.doctor.node_pools import INSTANCE_TYPE, NodePool
from bulkhead.planner.allocation import placeholders
from bulkhead.planner.allocation.placeholders import KARPENTER_LABEL
from bulkhead.planner.allocation.wanted_nodes import WantedNode
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.pods import UNBOUND
from bulkhead.planner.state.cluster import ClusterState

_TOO_LONG = timedelta(minutes=15)
_LONGEST_QUOTE = 400
_NODE_LABELS = (names.POOL, names.CLASS, names.LOAN, names.HALF, names.REPLICA_SIZE)


def problems(
    cluster: ClusterState, node_pools: Sequence[NodePool], events: Sequence[Json] = (), *, cluster_autoscaler: bool
) -> Iterator[CheckResult]:
    """`events` are Karpenter's, about pods."""
    for pool in cluster.pools.by_name.values():
        if pool.provisioning:
            yield from _cannot_ask(cluster, pool, node_pools, cluster_autoscaler=cluster_autoscaler)
            yield from _refused_by_karpenter(cluster, pool, events)
        elif pool.enforced and not pool.obj.spec.provisioning:
            yield from _never_asks(pool, node_pools)
        if isinstance(pool, Reservation):
            yield from _cannot_renew(cluster, pool, node_pools)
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
    widest = pool.demand.widest_pod if isinstance(pool, Reservation) else 1
    gpus = (pool.provisioning and pool.provisioning.gpus_per_node) or max(1, widest)
    pod = placeholders.placeholder(cluster, pool, WantedNode(gpus), "")
    nodes = (node.obj for node in cluster.nodes.values())
    sizes = dict(sorted((node.labels.get(INSTANCE_TYPE, ""), node.size(pod.resource)) for node in nodes))
    sizes = {name: size for name, size in sizes.items() if size}  # A new node shows no GPU until its driver runs.
    causes = {node_pool.name: next(node_pool.obstacles(pod, sizes), None) for node_pool in node_pools}
    able = [node_pool for node_pool in node_pools if not causes[node_pool.name]]
    if not able:
        why = some(f"{name} {cause}" for name, cause in causes.items()) or "there is none"
        fix = (
            f"Mend that in a NodePool. It needs the labels of spec.nodes, and not {names.CLASS}: see "
            "docs/tasks/autoscalers.md. If Cluster Autoscaler provides these nodes, set provisioning.autoscaler."
        )
        yield CheckResult(Result.FAIL, f"No NodePool can launch a node for {pool.name}: {why}.", fix)
    elif all(node_pool.full(pod) for node_pool in able):
        why = some(f"{node_pool.name} is at its limit of {node_pool.full(pod)}" for node_pool in able)
        message = f"No NodePool has room for one more node of {pool.name}: {why}."
        yield CheckResult(Result.WARN, message, "Raise its spec.limits.")


def _refused_by_karpenter(cluster: ClusterState, pool: Pool, events: Sequence[Json]) -> Iterator[CheckResult]:
    """Only Karpenter knows its instance types, so its last word on a waiting placeholder is quoted."""
    waiting = {pod.uid for pod in cluster.snapshot.pods.get(UNBOUND, ()) if pod.placeholder_of == pool.name}
    in_order = sorted(events, key=lambda event: event.get("lastTimestamp") or "")
    last = {uid: event for event in in_order if (uid := event["involvedObject"].get("uid")) in waiting}
    if refusals := [event.get("message", "") for event in last.values() if event.get("reason") == "FailedScheduling"]:
        message = f"Karpenter launches no node for {pool.name}: {refusals[0][:_LONGEST_QUOTE]}"
        yield CheckResult(Result.FAIL, message, "Give a NodePool an instance type that holds a replica, within limits.")


def _cannot_renew(cluster: ClusterState, pool: Reservation, node_pools: Sequence[NodePool]) -> Iterator[CheckResult]:
    """Warns, long before expiry, of a reservation that could not ask for the one more node that a renewal takes."""
    held = (node.obj.labels.get(KARPENTER_LABEL) for node in cluster.nodes.values() if node.current_pool is pool)
    expiring = {node_pool.name for node_pool in node_pools if node_pool.expires}.intersection(held)
    came = pool.obj.status.provisioning.nodes if pool.obj.status.provisioning else ()
    if expiring and not (pool.provisioning and len(came) < pool.provisioning.max_nodes):
        message = f"The nodes of {pool.name} expire, and it cannot ask for the one more node that renewing them takes."
        fix = "Raise its provisioning.maxNodes by one" if pool.provisioning else "Set its spec.provisioning"
        yield CheckResult(Result.WARN, message, f"{fix}, or set expireAfter: Never in the NodePool {some(expiring)}.")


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
