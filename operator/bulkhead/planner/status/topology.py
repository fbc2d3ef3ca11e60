"""The TopologyHeld condition: whether each replica that spans nodes lies within one fabric, or could start in one."""

from bulkhead.api.conditions import ConditionResult, Reason, Type, some
from bulkhead.planner.allocation.coverage import Coverage
from bulkhead.planner.fit.replicas import domains_with_room, placed_replicas
from bulkhead.planner.records import groups
from bulkhead.planner.records.pods import Pod
from bulkhead.scheduling.selectors import HOSTNAME


def topology_held(coverage: Coverage) -> dict[Type, ConditionResult]:
    """A reservation has the condition only if it has a fabricLabel, or a workload with exclusive topology."""
    pool, fabric_label = coverage.pool, coverage.pool.node_spec.fabric_label
    if pool.failed or not (keys := sorted({*pool.demand.topology_keys, fabric_label or ""} - {""})):
        return {}
    trouble = _misplaced_leader(coverage)
    if fabric_label:
        trouble = trouble or _split(coverage, fabric_label) or _not_steered(coverage, fabric_label)
    held = ConditionResult(True, Reason.AS_DECLARED, f"No replica spans more than one {some(keys)}.")
    return {Type.TOPOLOGY_HELD: trouble or held}


def _misplaced_leader(coverage: Coverage) -> ConditionResult | None:
    """A worker waits in its leader's exclusive domain, where no node is on its way, while another domain has room."""
    cluster, pool, allocation = coverage.cluster, coverage.pool, coverage.allocation
    for pod in cluster.waiting.get(pool, ()):
        key = coverage.serving.exclusive_topology(pod.kind)
        if not key or not pod.unschedulable or pod.nominated or groups.is_leader(pod.labels):
            continue
        if not (domain := groups.pinned_domain(pod.info, key)):
            continue
        roomy = domains_with_room(allocation.nodes, key)
        occupied = {
            node.obj.labels.get(key)
            for node in allocation.nodes
            if any(groups.replica_of(other.labels) for other in node.pods if other.namespace == pod.namespace)
        }
        growing = {node.obj.labels.get(key) for node in allocation.incoming}
        if (vacant := roomy - occupied) and domain not in roomy | growing:
            leader = pod.name.rpartition("-")[0]
            message = (
                f"The workers of {pod.namespace}/{leader} must follow it into the {key} {domain}, which has too "
                f"little room. {some(vacant)} has enough: `kubectl delete pod -n {pod.namespace} {leader}`."
            )
            return ConditionResult(False, Reason.LEADER_MISPLACED, message)
    return None


def _split(coverage: Coverage, key: str) -> ConditionResult | None:
    """A node that lacks the label is a fabric of its own."""
    cluster, split = coverage.cluster, {}
    for pods, _ in placed_replicas(cluster, coverage.pool, coverage.serving, cluster.nodes.values()):
        if len(fabrics := {cluster.nodes[pod.node].obj.labels.get(key) or pod.node for pod in pods}) > 1:
            split[pods[0].key] = fabrics
    if not split:
        return None
    first, *others = sorted(split)
    message = (
        f"The replica of {first} runs across the {key} {some(split[first])}: it started without room in one, or "
        "without Bulkhead's preferences. Delete that pod to start it again, once one has room."
    )
    return ConditionResult(False, Reason.REPLICA_SPLIT, message + (f" Also split: {some(others)}." if others else ""))


def _not_steered(coverage: Coverage, key: str) -> ConditionResult | None:
    """Some replica's next pods could land in several fabrics, and neither admission nor their own affinity says no."""
    cluster, pool, nodes = coverage.cluster, coverage.pool, coverage.allocation.nodes
    if len({node.obj.labels.get(key) or node.name for node in nodes}) < 2:
        return None
    serving = (pod for node in nodes for pod in cluster.pods_on(node).serving)
    for pod in serving:
        if coverage.serving.replica_size(pod.kind) < 2 or _keeps_together(pod, key):
            continue
        if not groups.replica_of(pod.labels):
            cause = "its pods do not say which replica they belong to, as a LeaderWorkerSet's and KubeRay's do"
        elif not cluster.snapshot.mutation:
            cause = "this cluster has no mutating admission policies"
        elif not pool.enforced:
            cause = "Warn mode changes no pod"
        else:
            continue
        message = (
            f"Nothing keeps a replica of {pod.controller or pod.name} in {pod.namespace} within one {key}: {cause}. "
            "Give its pods an affinity to each other on that label."
        )
        return ConditionResult(False, Reason.NOT_STEERED, message)
    return None


def _keeps_together(pod: Pod, key: str) -> bool:
    pinned = groups.pinned_domain(pod.info, key)
    return bool(pinned) or any(term.topology_key in (key, HOSTNAME) for term in pod.constraints.affinity)
