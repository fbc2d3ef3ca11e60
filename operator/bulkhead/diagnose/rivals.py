"""Finds the workloads outside every pool that can take a reserved node from serving.

Admission lets a pod with no GPU onto any node, because monitoring agents must run everywhere. If that pod also ranks
with serving, it can preempt a replica for its CPU or memory, or hold a node that serving cannot take back. Nothing
tells it from an agent, so it is named and not refused.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.kube.parse.workloads import WorkloadTemplate
from bulkhead.planner.records.node_fields import pool_taint
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import Requirement, tolerated

FIX = (
    f"Give each a priority below {names.PRIORITIES[names.SERVING_CLASS]:,}, or narrow its tolerations. If you trust "
    "whoever creates pods in that namespace, add it to exemptNamespaces in Bulkhead's values."
)


def rivals(cluster: ClusterState, workloads: Iterable[WorkloadTemplate]) -> Iterator[str]:
    """A sentence for each namespace whose workloads rival serving on its reserved nodes."""
    pools, found = cluster.pools, defaultdict(list)
    accounted_for = {*pools.serving, *pools.training, *cluster.snapshot.exempt}
    for workload in workloads:
        pod = workload.pod
        ranks_with_serving = workload.priority >= names.PRIORITIES[names.SERVING_CLASS]
        outside = ranks_with_serving and pod.namespace not in accounted_for and not cluster.is_gpu_pod(pod)
        if outside and any(_reaches(cluster, workload, pool.name) for pool in pools.reservations):
            found[pod.namespace].append(f"{workload.kind} {workload.name}")
    for namespace, described in sorted(found.items()):
        yield (
            f"The namespace {namespace} is in no pool, and can take the CPU and memory of a reserved node from "
            f"serving, through {some(described)}."
        )


def _reaches(cluster: ClusterState, workload: WorkloadTemplate, reservation: str) -> bool:
    if node := cluster.nodes.get(workload.pod.node):
        return node.obj.managed.pool == reservation
    labels = {names.POOL: reservation, names.CLASS: names.INFERENCE}

    def allow(terms: Sequence[Requirement]) -> bool:
        return all(term.matches(labels) for term in terms if term.key in labels)

    return (
        tolerated(pool_taint(reservation), workload.pod.tolerations)
        and allow(workload.selector)
        and any(map(allow, workload.affinity or [()]))
    )
