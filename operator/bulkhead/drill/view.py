"""Works out from one snapshot where in a reservation the drill's pods can go without displacing other pods.

Serving pods preempt. So the drill pins each of its own to a node where it fits, and no one else's pod ranks lower.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.drill.results import Failed
from bulkhead.planner.fit import misfits
from bulkhead.planner.pools.model import Burst, Reservation
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.snapshot import Snapshot
from bulkhead.planner.state.cluster import ClusterState, ManagedNode
from bulkhead.scheduling.selectors import Toleration


class View:
    def __init__(self, snapshot: Snapshot, reservation: str, drill: str, now: datetime) -> None:
        """`drill` is the id in the names of the drill's own pods and borrows."""
        self.snapshot, self.cluster, self._mark = snapshot, ClusterState.of(snapshot, now), f"-{drill}-"
        pool = self.cluster.pools.by_name.get(reservation)
        if not isinstance(pool, Reservation):
            raise Failed(f"The reservation {reservation} is gone, or another pool has its name.")
        self.pool, self.resource = pool, pool.node_spec.resource
        self.resources = {self.resource, snapshot.devices.backed_by(pool.node_spec.device_class) or self.resource}
        """The names by which a pod may ask for its GPUs."""
        self.nodes = [node for node in self.cluster.nodes.values() if node.current_pool is pool]
        self.reserved = {
            node.name for node in self.cluster.nodes.values() if isinstance(node.current_pool, Reservation)
        }
        self.spares = {node.name for node in self.nodes if node.state and node.state.spare}

    def is_mine(self, name: str) -> bool:
        return self._mark in name

    def free(self, node: ManagedNode) -> int:
        return max(0, node.obj.usable(self.resource) - self.cluster.pods_on(node).used(self.resource))

    def serving(self) -> list[Pod]:
        return [pod for node in self.nodes for pod in self.cluster.pods_on(node).serving if not pod.deletion_timestamp]

    def fragile(self) -> set[str]:
        """The nodes where a serving pod could preempt somebody else's."""
        return {
            node.name
            for node in self.nodes
            for pod in self.cluster.pods_on(node).gpu_pods
            if pod.priority_class not in names.SERVING_CLASSES and not self.is_mine(pod.name)
        }

    def in_the_way(self) -> str | None:
        """Why one more serving pod would disturb somebody."""
        if waiting := [pod.key for pod in self.cluster.waiting.get(self.pool, ()) if not self.is_mine(pod.name)]:
            return f"Serving pods wait for the reservation's GPUs already: {some(waiting)}."
        loans = {self.cluster.lent[node.name].name for node in self.nodes if node.name in self.cluster.lent}
        if others := [name for name in loans if not self.is_mine(name)]:
            return f"More serving could recall the borrow {some(others)}."
        return None

    def to_the_peak(self, first: Collection[str] = ()) -> Iterator[tuple[str, int]]:
        """The node and size of each pod that serving lacks of its declared peak. The spare stays empty.

        The nodes in `first` are lent to the drill. They count as empty, and are filled before any other.
        """
        wanted: Counter[int] = Counter()
        for replica, number in self.pool.demand.replicas.items():
            wanted[replica.gpus_per_pod] += replica.pods * number
        running = [pod.gpus(self.resource) for pod in self.serving()]
        budget, closed = self.pool.demand.gpus - sum(running), self.spares | self.fragile()
        suitable = self._suitable() - closed
        room = {
            node.name: node.obj.usable(self.resource) if node.name in first else self.free(node)
            for node in self.nodes
            if node.name in suitable and not (node.state and node.state.moving_since)
        }
        for size, number in sorted((wanted - Counter(running)).items(), reverse=True):
            for name in sorted(room, key=lambda name: (name not in first, room[name], name)):
                while number and size <= min(room[name], budget):
                    number, budget, room[name] = number - 1, budget - size, room[name] - size
                    yield name, size

    def _suitable(self) -> set[str]:
        """The reservation's nodes to which the scheduler would bind one of the drill's serving pods, GPUs aside.

        The caller counts the GPUs: a lent node's come back by a recall, even under DRA, where nothing is preempted.
        """
        pod = Pod(
            namespace=next(iter(self.pool.namespaces), ""),
            name="drill",
            uid="",
            created=self.cluster.clock.now,
            requests={},
            pool=self.pool.name,
            priority=names.PRIORITIES[names.SERVING_CLASS],
            tolerations=tuple(
                Toleration(key, True, effect="NoSchedule")
                for key in (names.POOL, *(toleration["key"] for toleration in self.tolerations()["tolerations"]))
            ),
        )
        return {name for name, misfit in misfits.misfits(self.cluster, pod, self.nodes).items() if not misfit}

    def burst_pool(self, namespace: str) -> Burst | None:
        pools = (pool for pool in self.cluster.pools.bursts if namespace in pool.namespaces)
        fitting = [pool for pool in pools if pool.node_spec.resource == self.resource and not pool.on_demand]
        return max(fitting, key=lambda pool: pool.obj.spec.is_open(self.cluster.clock.now), default=None)

    def is_outside(self, namespace: str) -> bool:
        pools = self.cluster.pools
        taken = namespace in pools.serving or namespace in pools.training or namespace in self.snapshot.exempt
        return namespace in self.snapshot.namespaces and not taken

    def tolerations(self) -> Json:
        """Tolerates others' taints on GPU nodes, such as nvidia.com/gpu, so that only Bulkhead keeps a pod out."""
        nodes = (node for node in self.cluster.nodes.values() if node.current_pool)
        keys = {taint["key"] for node in nodes for taint in node.obj.other_taints if taint["effect"] == "NoSchedule"}
        fleeting = ("node.kubernetes.io/", "node.cloudprovider.", "ToBeDeleted", "karpenter.sh/")
        lasting = sorted(key for key in keys if not key.startswith(fleeting))
        return {"tolerations": [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in lasting]}
