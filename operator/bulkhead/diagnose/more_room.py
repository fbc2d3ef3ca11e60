"""What to do for a pod whose pool has no room for it."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import timedelta

from bulkhead.api import names
from bulkhead.api.base import format_duration
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.conditions import Type, count, some
from bulkhead.planner.pod_actions.preemption import given_up
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.node_pods import gpus_of

NEW_POD = "A pod's spec cannot be edited, so change its template and create it again."


def for_serving(cluster: ClusterState, pool: Reservation) -> Iterator[str]:
    filled = pool.obj.status.condition(Type.FILLED)
    if filled and filled.status != "True":
        yield filled.message
    pods = (pod for there in cluster.snapshot.pods.values() for pod in there if not pod.deletion_timestamp)
    mine = [pod for pod in pods if cluster.serves(pod, pool) and pool in cluster.reservations_of(pod)]
    if (asked := gpus_of(mine, pool.node_spec.resource)) > pool.demand.gpus:
        field = "discovery.maxGpus" if pool.obj.spec.discovery else "workloads"
        yield (
            f"Serving asks for {count(asked, 'GPU')}, and the reservation declares {pool.demand.gpus:,}. "
            f"Raise its spec.{field}, or set spec.overflow."
        )
    elif out := [
        node.name
        for node in cluster.nodes.values()
        if node.current_pool is pool and node.state and node.state.out_since
    ]:
        yield f"Bring back {some(out)}, or wait until the reservation has healed."
    elif not filled or filled.status == "True":
        if not pool.obj.spec.discovery:
            yield "Declare pods of this size in the reservation's spec.workloads, if it has none."
        yield "Wait for spec.healing.after, when the reservation takes another node if it can get one."
        yield "Or restart small serving pods to pack them."
    if pool.obj.status.lent_gpus:
        yield "Lent nodes come back by themselves, within the reservation's reclaimWithin."


def for_training(cluster: ClusterState, pod: Pod, pool: Pool, nodes: Sequence[ManagedNode]) -> Iterator[str]:
    provisioned = pool.obj.status.condition(Type.PROVISIONED)
    if provisioned and provisioned.status == "False":
        yield provisioned.message
    elif not nodes:
        yield f"Add nodes that match spec.nodes of the BurstPool {pool.name}."
    else:
        ahead = [p for p in cluster.snapshot.pods.get(UNBOUND, ()) if p.pool == pool.name and p.created < pod.created]
        too = f" {count(len(ahead), 'older pod')} {'wait' if ahead[1:] else 'waits'} too." if ahead else ""
        yield f"Wait for other pods to end.{too}"
    if any(other.uid == pod.uid for other in given_up(cluster)):
        yield "Preempting for it has not helped, or would not, so Bulkhead has stopped."
        yield "Check its claims, and look for other teams' pods that tolerate every taint. Then create it again."
    share = cluster.snapshot.counted.get((pod.namespace, names.MUST_FINISH_CLASS), {})
    allowed = share.get(f"requests.{pool.node_spec.resource}", 0) >= pod.gpus(pool.node_spec.resource)
    if nodes and allowed and pod.priority_class != names.MUST_FINISH_CLASS:
        yield f"If it cannot wait, set priorityClassName: {names.MUST_FINISH_CLASS}, which preempts other training."
    for lender in cluster.pools.reservations:
        lending, lendable = lender.obj.spec.lending, lender.obj.status.lendable_gpus
        if lending and pod.namespace in lending.to and 0 < pod.gpus(lender.node_spec.resource) <= lendable:
            when = " in its lending windows" if lending.windows and lending.outside_windows == "Deny" else ""
            duration = format_duration(min(lending.max_duration, timedelta(hours=1)))
            yield (
                f"The reservation {lender.name} could lend {count(lendable, 'GPU')}{when}. If the work can stop at "
                "any moment and resume, ask with your own duration and reason:\n"
                f"bulkhead borrow {_borrow_name(cluster, pod)}-n {pod.namespace} --reservation {lender.name} "
                f"--gpus {pod.gpus(lender.node_spec.resource)} --duration {duration} --checkpointable "
                f"--reason {shlex.quote(f'{pod.workload or pod.name} waits for GPUs')}"
            )


def _borrow_name(cluster: ClusterState, pod: Pod) -> str:
    """The name that the pod's may-borrow label gives, if it is free. The pod moves onto no other borrow."""
    wanted, borrows = pod.may_borrow, cluster.snapshot.borrows
    taken = any((borrow.namespace, borrow.name) == (pod.namespace, wanted) for borrow in borrows)
    return f"{shlex.quote(wanted)} " if wanted and not taken else ""


def for_pool_loan(pod: Pod, borrow: BreakGlassBorrow) -> str:
    """What keeps the pod off the nodes that are lent to its burst pool."""
    status = borrow.status
    loan = f"the borrow {borrow.namespace}/{borrow.name}"
    longest = int(status.reclaim_within.total_seconds()) if status.reclaim_within else pod.grace
    if pod.priority_class != names.TROUGH_CLASS:
        return f"If it can stop at any moment, priorityClassName: {names.TROUGH_CLASS} lets it use {loan} too."
    if pod.grace > longest:
        return f"To use {loan} too, it needs a terminationGracePeriodSeconds of {longest} at most. {NEW_POD}"
    if pod.pool is not None:
        return f"To use {loan} too, create it again, and without a toleration of every taint."
    used = f"{status.used_gpus or 0:,} of its {count(status.gpus or 0, 'GPU')}"
    return f"Bulkhead lets it onto {loan} once that has room for it. Pods use {used}."
