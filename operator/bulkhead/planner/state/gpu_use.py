"""What each namespace's pods hold, as a ResourceQuota counts it, and how much of that runs where."""

from collections import Counter, defaultdict
from functools import cached_property

from bulkhead.api import names
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.records.pods import UNBOUND, Pod, PodKind
from bulkhead.planner.state.cluster import ClusterState, ManagedNode

STARTING, UNSCHEDULABLE, LEAVING, LOST = "starting", "unschedulable", "leaving", "lost"
Place = Pool | str | None
"""The pool in which a pod runs, None outside every pool, or one of the four states above.

A starting pod has no node yet, and nothing says that it will get none. A leaving pod is terminating, or is on a
reserved node that takes no new pod. A lost pod is bound to a node that is down or gone.
"""


class GpuUse:
    """Sums the pods of a cluster on first use. Nodes that run the same mix of pods are read once."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster

    def of(self, namespace: str, resource: str) -> Counter[Place]:
        """The GPUs of the pods that the namespace's serving quota or team quota counts."""
        return self._by_namespace.get((namespace, resource)) or Counter()

    @cached_property
    def _by_namespace(self) -> dict[tuple[str, str], Counter[Place]]:
        cluster, found = self._cluster, defaultdict[tuple[str, str], Counter[Place]](Counter)

        def add(kind: PodKind, place: Place, pods: int) -> None:
            namespace = kind.info.namespace
            uncounted = names.YIELDING_CLASSES if namespace in cluster.pools.serving else (names.BORROWED_CLASS,)
            place = LEAVING if kind.info.terminating and place != LOST else place
            for resource, gpus in kind.info.requests:
                if cluster.is_gpu_resource(resource) and kind.priority_class not in uncounted:
                    found[namespace, resource][place] += gpus * pods

        for node, number in cluster.alike(cluster.nodes.values()):
            for kind in node.pods.kinds:
                add(kind, _place(node), number)
        for gone in cluster.snapshot.pods.keys() - cluster.nodes.keys() - {UNBOUND}:
            for kind in cluster.snapshot.pods[gone].kinds:
                add(kind, LOST, 1)
        for pod in cluster.snapshot.pods.get(UNBOUND, ()):
            if pod.requests and not lacks_its_claims(pod):
                add(pod.kind, UNSCHEDULABLE if pod.gated or (pod.unschedulable and not pod.nominated) else STARTING, 1)
        return found


def lacks_its_claims(pod: Pod) -> bool:
    """A quota of devices counts claims, so such a pod holds none of it."""
    return bool(pod.claim_references) and not pod.has_its_claims


def _place(node: ManagedNode) -> Place:
    if not node.obj.ready:
        return LOST
    pool = node.current_pool
    return LEAVING if isinstance(pool, Reservation) and not node.obj.usable(pool.node_spec.resource) else pool
