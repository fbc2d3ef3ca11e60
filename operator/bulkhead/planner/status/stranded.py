"""The condition WorkloadsFit, which names the waiting pods that the pools have left no node."""

from collections import defaultdict

from bulkhead.api import names
from bulkhead.api.conditions import ConditionResult, Reason, some
from bulkhead.planner.fit.reach import Reach
from bulkhead.planner.pools.model import Pool
from bulkhead.planner.records.pods import UNBOUND
from bulkhead.planner.state.cluster import ClusterState


def stranded(cluster: ClusterState) -> dict[Pool, ConditionResult]:
    """By the pools of the pods' namespaces. A pool has the condition only while it is false.

    Borrowers and trough work are left out, since they are meant to wait for nodes that others leave idle.
    """
    reach, found = Reach(cluster), defaultdict[Pool, dict[str, str]](dict)
    for pod in cluster.snapshot.pods.get(UNBOUND, ()):
        if not pod.unschedulable or pod.deletion_timestamp or pod.loan or pod.priority_class == names.TROUGH_CLASS:
            continue
        pools = [pool for pool in cluster.pools.of(pod.namespace) if not pool.failed]
        if pools and not pod.daemon_set and (why := reach.why_stranded(pod)):
            for pool in pools:
                name = f"{pod.namespace}/{pod.workload or pod.name}"
                found[pool][name] = min(why, found[pool].get(name, why))
    return {pool: _condition(reasons) for pool, reasons in found.items()}


def _condition(reasons: dict[str, str]) -> ConditionResult:
    first, *others = sorted(reasons)
    more = f" Also stranded: {some(others)}." if others else ""
    return ConditionResult(False, Reason.STRANDED, f"{first} has no node to run on. {reasons[first]}{more}")
