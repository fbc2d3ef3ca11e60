"""Counts GPUs by what they do, and adds those counts up over time."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.planner.plan import Plan
from bulkhead.planner.pools.model import Pool, Reservation
from bulkhead.planner.state import usage
from bulkhead.planner.state.cluster import ClusterState, ManagedNode

MOST_WORKLOADS = 2000
"""The most series of workloads. Any further one is counted under its namespace as OTHER."""
OTHER = "other"
_KEPT = 3600.0
"""How long a workload's series stays once it has stopped growing."""


class Capacity(NamedTuple):
    """The labels of a series of a pool's GPUs in one state."""

    pool: str
    pool_class: str
    product: str
    state: str


class Use(NamedTuple):
    """The labels of a series of the GPUs that one workload holds."""

    pool: str
    product: str
    namespace: str
    workload: str
    use: str


Series = Capacity | Use


def class_of(pool: Pool) -> str:
    strategic = isinstance(pool, Reservation) and not (pool.obj.spec.namespaces or pool.obj.spec.namespace_selectors)
    return "strategic" if strategic else pool.pool_class


class Meter:
    """Integrates the latest GPU counts over time, into GPU-seconds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rates: Counter[Series] = Counter()
        self._totals: dict[Series, float] = defaultdict(float)
        self._grew_at: dict[Series, float] = {}
        self._seconds = 0.0
        self._at: float | None = None

    def account(self, plan: Plan) -> Counter[Capacity]:
        """Count from now on as this plan saw things. Returns the GPUs in each state."""
        gpus: Counter[Series] = Counter()
        for node in plan.cluster.nodes.values():
            for series, number in _count(plan.cluster, node):
                gpus[series] += number
        gpus = +gpus
        with self._lock:
            self._advance()
            self._at, self._rates = time.monotonic(), self._bounded(gpus)
        return Counter({series: number for series, number in gpus.items() if isinstance(series, Capacity)})

    def pause(self) -> None:
        """Another replica counts from here on."""
        with self._lock:
            self._at = None

    def read(self, *, running: bool) -> tuple[float, dict[Series, float]]:
        """The seconds that were counted, and each series' GPU-seconds in them."""
        with self._lock:
            if not running:
                self._at = None
            self._advance()
            return self._seconds, dict(self._totals)

    def _advance(self) -> None:
        if self._at is None:
            return
        now = time.monotonic()
        span, self._at = now - self._at, now
        self._seconds += span
        for series, gpus in self._rates.items():
            self._totals[series] += gpus * span
            self._grew_at[series] = now
        for series in [use for use, when in self._grew_at.items() if when < now - _KEPT and isinstance(use, Use)]:
            del self._totals[series], self._grew_at[series]

    def _bounded(self, gpus: Counter[Series]) -> Counter[Series]:
        room = MOST_WORKLOADS - sum(isinstance(series, Use) for series in self._totals)
        rates: Counter[Series] = Counter()
        for series, number in gpus.items():
            new = isinstance(series, Use) and series not in self._totals
            room -= new
            rates[series._replace(workload=OTHER) if new and room < 0 and isinstance(series, Use) else series] += number
        return rates


def _count(cluster: ClusterState, node: ManagedNode) -> Iterator[tuple[Series, int]]:
    pool = node.current_pool
    if pool is None:
        return
    product = node.obj.labels.get(pool.node_spec.product_label, "")
    for state, gpus in usage.on_node(cluster, node).items():
        yield Capacity(pool.name, class_of(pool), product, state.value), gpus
    pods_there = cluster.pods_on(node)
    serves = "serving" if pool.pool_class == names.INFERENCE else "overflow"
    uses = {pod.uid: serves for pod in pods_there.serving} | {pod.uid: "borrowed" for pod in pods_there.borrowers}
    used: Counter[Series] = Counter()
    for pod in pods_there.gpu_pods if node.obj.ready else ():
        series = Use(pool.name, product, pod.namespace, pod.workload, uses.get(pod.uid, "training"))
        used[series] += pod.gpus(pool.node_spec.resource)
    yield from used.items()
