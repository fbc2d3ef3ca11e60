"""Labels the nodes on which a replica that must stay within one domain can start.

The scheduler places a replica's first pod without asking whether the others will fit beside it. So each domain's room
is cut into places for whole replicas. The first node of a place is labelled with the replica's count of GPU pods, and
its other nodes with 0. A node that is left over gets no label. `render.group_placement` has pods prefer them.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from bulkhead.planner.allocation.assignment import Allocation
from bulkhead.planner.demand.peak import Peak
from bulkhead.planner.fit.replicas import placed_replicas
from bulkhead.planner.pools.model import Reservation
from bulkhead.planner.records import groups
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.planner.state.node_pods import gpus_of


def replica_sizes(cluster: ClusterState, allocation: Allocation) -> dict[ManagedNode, str]:
    """The value of the label for each node that gets it."""
    confined = (pool for pool in cluster.pools.reservations if pool.enforced and not pool.failed)
    places = (_Places(cluster, pool, allocation) for pool in confined if pool.demand.topology_keys)
    return {node: str(size) for found in places for node, size in found.sizes.items()}


class _Places:
    """Cuts one reservation's healthy nodes into places. The room of a replica that is not whole counts as free."""

    def __init__(self, cluster: ClusterState, pool: Reservation, allocation: Allocation) -> None:
        self._cluster, resource = cluster, pool.node_spec.resource
        self.sizes: dict[ManagedNode, int] = {}
        self._free = {
            node: gpus - gpus_of([pod for pod in cluster.pods_on(node).serving if not pod.deletion_timestamp], resource)
            for node in allocation.pools[pool].nodes
            if (gpus := node.obj.usable(resource))
        }
        self._leading: set[ManagedNode] = set()
        self._following: set[ManagedNode] = set()
        self._taken: set[tuple[str, str | None]] = set()
        whole: Counter[int] = Counter()
        for pods, size in placed_replicas(cluster, pool, allocation.serving[pool], self._free):
            nodes = [cluster.nodes[pod.node] for pod in pods]
            if len(pods) >= size:
                whole[size] += 1
                self._mark(nodes, size, allocation.serving[pool].exclusive_topology(pods[0].kind))
                continue
            for pod, node in zip(pods, nodes, strict=True):
                self._free[node] += pod.gpus(resource)
                (self._leading if groups.is_leader(pod.labels) else self._following).add(node)
        confined = (peak for peak in pool.demand.workloads if peak.topology_key)
        peaks = sorted(confined, key=lambda peak: (peak.exclusive, peak.replica.gpus), reverse=True)
        for peak in peaks:
            running = min(peak.replicas, whole[peak.replica.pods])
            whole[peak.replica.pods] -= running
            self._cut(peak, peak.replicas - running)
        for peak in peaks:  # the spare
            self._cut(peak, sum(self._free.values()))

    def _cut(self, peak: Peak, most: int) -> None:
        """Mark up to so many places: first where a replica has begun, and then in the smallest domains."""
        key, (width, size) = peak.topology_key, peak.replica
        domains: dict[str, list[ManagedNode]] = defaultdict(list)
        for node, gpus in self._free.items():
            if gpus >= width and (domain := node.obj.labels.get(key)):
                domains[domain].append(node)
        for domain, nodes in sorted(
            domains.items(), key=lambda entry: (self._leading.isdisjoint(entry[1]), len(entry[1]))
        ):
            places = self._places_among(nodes, width, size)
            while most and not (peak.exclusive and (key, domain) in self._taken) and (place := next(places, None)):
                # A large node may hold the same place many times over.
                times = (
                    1 if peak.exclusive else min(most, *(self._free[n] // (width * pods) for n, pods in place.items()))
                )
                for node, pods in place.items():
                    self._free[node] -= width * pods * times
                # While other work runs on part of a place, a leader prefers one that is empty.
                self._mark(list(place), 0 if any(map(self._is_lent, place)) else size, key if peak.exclusive else "")
                most -= times

    def _places_among(self, nodes: Collection[ManagedNode], width: int, size: int) -> Iterator[dict[ManagedNode, int]]:
        """One replica's pods on each of its nodes, first node first. The caller takes that room before it asks again.

        Nodes keep the parts that they have, since the scheduler may be placing other replicas by those labels now.
        """

        def as_first(node: ManagedNode) -> tuple[bool, ...]:
            return node not in self._leading, self._is_lent(node), node.obj.managed.replica_size != str(size)

        def as_other(node: ManagedNode) -> tuple[bool, ...]:
            label = node.obj.managed.replica_size
            return node in self._leading, node not in self._following, self._is_lent(node), label != "0", bool(label)

        others = deque(sorted(nodes, key=as_other))
        for first in sorted(nodes, key=as_first):
            while self._free[first] >= width:
                while self._free[others[0]] < width:
                    others.popleft()
                place, left = dict[ManagedNode, int](), size
                for node in chain([first], others):
                    if node not in place and (pods := min(left, self._free[node] // width)):
                        place[node], left = pods, left - pods
                    if not left:
                        break
                else:
                    return
                yield place

    def _is_lent(self, node: ManagedNode) -> bool:
        return node.name in self._cluster.lent or any(pod.requests for pod in self._cluster.pods_on(node).foreign_pods)

    def _mark(self, nodes: Sequence[ManagedNode], size: int, exclusive_topology: str) -> None:
        for node in nodes:
            self.sizes.setdefault(node, 0)
        self.sizes[nodes[0]] = max(size, self.sizes[nodes[0]])
        self._taken.add((exclusive_topology, nodes[0].obj.labels.get(exclusive_topology)))
