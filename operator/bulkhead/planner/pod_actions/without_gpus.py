"""Gives a pool's toleration to the pods with no GPU that the scheduler has turned down.

They get it only then, so they stay off the GPU nodes while there is room elsewhere. A team's pod gets its own pools'.
A serving namespace's pod gets that of the first of these in which it fits:

    its reservation, if it would take no room that a replica could not get back
    a burst pool
    its reservation all the same, unless it is batch work that can wait for other nodes. FailoverReady counts that room

A team's pod or a Job's that only waits for room outside the pools first gives a node autoscaler its turn. It then comes
into a burst pool only as far as it fits, and not while training there waits beside idle GPUs.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from bulkhead.api import names
from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.fit import reach
from bulkhead.planner.fit.misfits import misfits
from bulkhead.planner.fit.node_view import NodeView, Occupancy
from bulkhead.planner.fit.replicas import would_strand_its_workers
from bulkhead.planner.fit.waiting_work import WaitingWork
from bulkhead.planner.pools.model import Burst, Pool, Reservation
from bulkhead.planner.records.actions import Tolerate
from bulkhead.planner.records.node_fields import LAST_RESORT, pool_taint
from bulkhead.planner.records.pods import UNBOUND, Pod
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling import volumes
from bulkhead.scheduling.model import NodeInfo, PodInfo
from bulkhead.scheduling.selectors import Toleration, tolerated

_JOBS = ("Job", "Workflow")
_BATCH_OWNERS = ("", *_JOBS)
_AUTOSCALERS_TURN = timedelta(minutes=5)
_MOST_AT_ONCE = 20
"""How many pods one plan lets into a reservation. Judging them takes quadratic time, and a write starts a new plan."""


def tolerations(cluster: ClusterState, allocation: Allocation) -> Iterator[Tolerate]:
    seen = cluster.snapshot.observed.admission
    waiting = [
        pod
        for pod in (cluster.snapshot.pods.get(UNBOUND, ()) if seen else ())
        if pod.unschedulable and not (pod.nominated or pod.deletion_timestamp or pod.daemon_set or pod.loan)
        if cluster.pools.of(pod.namespace) and not cluster.is_gpu_pod(pod)
    ]
    chooser = _Chooser(cluster, allocation)
    for pod in sorted(waiting, key=lambda pod: (pod.created, pod.name)):
        if labels := tuple(
            label for label in chooser.labels_for(pod) if not tolerated(pool_taint(label), pod.tolerations)
        ):
            yield Tolerate(pod, pools=labels, message="It has no GPU, and found no node outside the pools.")


class _Chooser:
    """Chooses a pool for one waiting pod after another."""

    def __init__(self, cluster: ClusterState, allocation: Allocation) -> None:
        self._cluster, self._allocation, self._reach = cluster, allocation, reach.Reach(cluster)
        self._homes: dict[Hashable, list[ManagedNode]] = {}
        self._fitting: dict[tuple[Hashable, Pool], list[ManagedNode]] = {}
        self._on_their_way: dict[Pool, list[PodInfo]] = defaultdict(list)
        self._let_in = Counter[Pool]()
        self._too_large: set[tuple[Hashable, Pool]] = set()
        self._starved: dict[Burst, bool] = {}

    def labels_for(self, pod: Pod) -> list[str]:
        """The values of the pool taints that the pod should tolerate."""
        seen = self._cluster.snapshot.observed.admission
        pools = [pool for pool in reach.open_without_gpus(self._cluster, pod) if pool.enforced and not pool.failed]
        if all(tolerated(pool_taint(pool.name), pod.tolerations) and not _has_former_names(pool) for pool in pools):
            return []
        serves = pod.namespace in self._cluster.pools.serving
        if (not serves or pod.owner_kind in _JOBS) and any(node.current_pool is None for node in self._homes_of(pod)):
            if not self._cluster.clock.reached(pod.created + _AUTOSCALERS_TURN):
                return []
            pools = [pool for pool in pools if not isinstance(pool, Burst) or self._takes_a_turn(pod, pool)]
        if serves:
            nodes = self._for_serving(pod, pools)
        else:  # Admission refuses the toleration until it knows the team.
            known = seen.usable_by(pod.namespace) if seen else ()
            nodes = [n for n in self._homes_of(pod) if n.current_pool in pools and n.obj.managed.pool in known]
        return sorted({node.obj.managed.pool or "" for node in nodes if node.obj.managed.tainted})

    def _takes_a_turn(self, pod: Pod, pool: Burst) -> bool:
        """One plan lets in a pod for each node at most, so that no backlog takes whatever room comes free."""
        cluster, nodes, resource = self._cluster, self._allocation.pools[pool].nodes, pool.node_spec.resource
        if pool not in self._starved:
            idle = max((node.obj.usable(resource) - cluster.pods_on(node).used(resource) for node in nodes), default=0)
            self._starved[pool] = any(0 < p.gpus(resource) <= idle for p in WaitingWork(cluster, pool, nodes).pods())
        if self._starved[pool] or self._let_in[pool] >= len(nodes) or not self._fits_now(pod, pool):
            return False
        self._let_in[pool] += 1
        return True

    def _for_serving(self, pod: Pod, pools: Sequence[Pool]) -> Sequence[ManagedNode]:
        last_resort: Sequence[ManagedNode] = ()
        for pool in pools:
            if not (nodes := self._fits_now(pod, pool)):
                continue
            if isinstance(pool, Reservation) and would_strand_its_workers(self._cluster, pool, pod, nodes):
                continue
            is_in = tolerated(pool_taint(pool.name), pod.tolerations)
            if isinstance(pool, Reservation) and not is_in and self._let_in[pool] >= _MOST_AT_ONCE:
                return ()
            if not isinstance(pool, Reservation) or is_in or self._leaves_room(pod, pool, nodes):
                self._let_in[pool] += isinstance(pool, Reservation) and not is_in
                self._on_their_way[pool].append(pod.info._replace(priority=1 << 31))
                return nodes
            last_resort = last_resort or nodes
        is_batch = pod.owner_kind in _BATCH_OWNERS and last_resort
        can_wait = is_batch and any(not isinstance(node.current_pool, Reservation) for node in self._homes_of(pod))
        return () if can_wait else last_resort

    def _leaves_room(self, pod: Pod, pool: Reservation, nodes: Sequence[ManagedNode]) -> bool:
        """Whether as many replicas could start, even if all the pods that are being let in went to one node."""
        serving = self._allocation.serving[pool]
        if serving.why_it_cannot_preempt(pod.priority) is None:
            return True
        if (key := (reach.needs(pod), pool)) in self._too_large:
            return False
        filters, view = serving.demand.filters, NodeView(self._cluster, pool, Occupancy.AT_REST)
        added = (*self._on_their_way[pool], pod.info._replace(priority=1 << 31))
        infos = {node: view.node_info(node, node.obj.usable(pool.node_spec.resource)) for node in nodes}
        preferred = [info for node, info in infos.items() if LAST_RESORT not in node.obj.managed.taints]
        for info in preferred if any(_holds(info, added) for info in preferred) else infos.values():
            before, after = filters.classify(info), filters.classify(info._replace(pods=(*info.pods, *added)))
            if any(filters.slots(after, index) < filters.slots(before, index) for index in range(len(filters.pods))):
                self._too_large.add(key)
                return False
        return True

    def _homes_of(self, pod: Pod) -> list[ManagedNode]:
        """One of each group of alike nodes that could run the pod."""
        if (key := reach.needs(pod)) not in self._homes:
            self._homes[key] = [alike[0] for alike, _ in self._reach.homes(pod)]
        return self._homes[key]

    def _fits_now(self, pod: Pod, pool: Pool) -> list[ManagedNode]:
        """The pool's nodes that only its taint keeps the pod from. One node stands for those that are like it."""
        if (key := (reach.needs(pod), pool)) not in self._fitting:
            cluster, nodes = self._cluster, self._allocation.pools[pool].nodes
            if not reach.names_nodes(volumes.resolve(pod.info, cluster.snapshot.storage)):
                nodes = [node for node, _ in cluster.alike(nodes)]
            nodes = [node for node in nodes if node.current_pool is pool]
            let_in = replace(pod, tolerations=(*pod.tolerations, Toleration(names.POOL, exists=True)))
            if isinstance(pool, Reservation):  # It is not let in to preempt a replica.
                let_in = replace(let_in, preempts=False)
            answers = misfits(cluster, let_in, nodes)
            self._fitting[key] = [node for node in nodes if answers[node.name] is None]
        return self._fitting[key]


def _holds(node: NodeInfo, added: Sequence[PodInfo]) -> bool:
    pods = (*node.pods, *added)
    asked = {name for pod in added for name, _ in pod.requests}
    return all(sum(pod.request(name) for pod in pods) <= node.allocatable.get(name, 0) for name in asked)


def _has_former_names(pool: Pool) -> bool:
    return isinstance(pool, Reservation) and bool(pool.former_names)
