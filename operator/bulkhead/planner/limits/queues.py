"""What Kueue should be told: each queued pool's real size, its teams' limits and guarantees, and their loans."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bulkhead.api import names
from bulkhead.api.borrow import Phase
from bulkhead.api.conditions import ConditionResult, Reason, count, some
from bulkhead.planner.allocation import node_supply
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.limits.guarantees import Guarantees, fabric_of, place
from bulkhead.planner.limits.quotas import is_queued
from bulkhead.planner.pools.model import Burst, Pool
from bulkhead.planner.records.admission import AdmissionConfig, Loan
from bulkhead.planner.records.pods import NO_PODS, UNBOUND, Pod
from bulkhead.planner.records.snapshot import Node
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.planner.state.preexisting import finishing_pods

MAX_FLAVORS = 64
"""The most that Kueue takes in one resource group."""


@dataclass(frozen=True, slots=True)
class Flavor:
    """The GPUs that jobs may have of one fabric. A pool without a fabricLabel is one unnamed fabric."""

    name: str
    fabric: str
    gpus: int


@dataclass(frozen=True, slots=True)
class PoolQueue:
    """A burst pool as a Kueue cohort."""

    pool: str
    resource: str
    fabric_label: str | None
    flavors: tuple[Flavor, ...]
    left_out: tuple[str, ...]
    """The smallest fabrics, where there are more than a queue can hold."""
    teams: tuple[tuple[str, int], ...]
    """Each namespace that exists, with its maxGpus."""
    flavors_only: bool
    is_open: bool
    guarantees: Guarantees | None = None
    """None if no team has guaranteedGpus."""

    @property
    def name(self) -> str:
        return f"bulkhead-{self.pool}"

    def team_queue(self, namespace: str) -> str:
        return f"{self.name}.{namespace}"

    def objects(self) -> Iterator[tuple[str, str, str]]:
        """The kind, namespace and name of each of the pool's objects."""
        yield from (("ResourceFlavor", "", flavor.name) for flavor in self.flavors)
        if not self.flavors_only:
            yield "ClusterQueue", "", self.name
            for namespace, _ in self.teams:
                yield from (("ClusterQueue", "", self.team_queue(namespace)), ("LocalQueue", namespace, self.pool))


@dataclass(frozen=True, slots=True)
class LoanQueue:
    """An approved borrow's own flavor and queue."""

    id: str
    namespace: str
    borrow: str
    reservation: str
    resource: str
    gpus: int
    is_open: bool


def loan_queues(cluster: ClusterState, admission: AdmissionConfig) -> Iterator[LoanQueue]:
    """A queue for each loan to a namespace, from its approval until it is finished. An extension keeps the queue."""
    found = {}
    for borrow in cluster.snapshot.borrows:
        pool, status = cluster.pools.by_name.get(borrow.lender), borrow.status
        has_no_queue = borrow.spec.burst_pool or (borrow.spec.extends and not status.extension)
        if pool and status.phase not in (Phase.PENDING, Phase.FINISHED) and not has_no_queue:
            gpus, is_open = (status.gpus or 0) if status.has_loan else borrow.spec.gpus, admission.lends(borrow.loan)
            found[borrow.loan] = LoanQueue(
                borrow.loan, borrow.namespace, borrow.chain[0], pool.name, pool.node_spec.resource, gpus, is_open
            )
    yield from found.values()


def queues(cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation], loans: Sequence[Loan]) -> list[PoolQueue]:
    queued = (pool for pool in cluster.pools.bursts if is_queued(cluster, pool))
    return [_pool_queue(cluster, pool, allocations[pool], loans) for pool in queued]


def queue_ready(cluster: ClusterState, pool: Burst, allocation: PoolAllocation) -> ConditionResult:
    """Whether each object of a queued pool is written, and Kueue says that each queue is Active."""
    if not is_queued(cluster, pool):
        message = "Kueue is not installed, so quotas alone limit the teams. Install it, or remove spec.queue."
        return ConditionResult(False, Reason.KUEUE_MISSING, message)
    queue, states, pending = _pool_queue(cluster, pool, allocation, ()), cluster.snapshot.queue_states, []
    for key in queue.objects() if states is not None else ():
        kind, name = key[0], "/".join(filter(None, key[1:]))
        state = states.get(key) if states else None
        if state is None or (state.active is None and kind != "ResourceFlavor"):
            pending.append(f"{kind} {name}")
        # Bulkhead itself stops the queues of a pool that is closed.
        elif state.active is False and (queue.is_open or not state.stopped):
            return ConditionResult(False, Reason.QUEUE_INACTIVE, f"{kind} {name}: {state.message}")
    if pending:
        message = f"Kueue has not reported on {some(pending, 3)}. If this lasts, check that its controller runs."
        return ConditionResult(False, Reason.QUEUES_PENDING, message)
    if queue.left_out:
        message = (
            f"A queue holds {MAX_FLAVORS} flavors, so no job is admitted to {count(len(queue.left_out), 'fabric')}: "
            f"{some(queue.left_out)}. Split the pool, or choose a coarser spec.nodes.fabricLabel."
        )
        return ConditionResult(False, Reason.TOO_MANY_FABRICS, message)
    if queue.guarantees and queue.guarantees.lacking:
        message = (
            f"The pool lacks {count(queue.guarantees.lacking, 'GPU')} for its teams' guaranteedGpus beside the "
            "must-finish work that runs, so each guarantee is cut by the same share. Lower them, or add nodes."
        )
        return ConditionResult(False, Reason.GUARANTEES_UNMET, message)
    return ConditionResult(True, Reason.AS_DECLARED, "")


def _pool_queue(cluster: ClusterState, pool: Burst, allocation: PoolAllocation, loans: Sequence[Loan]) -> PoolQueue:
    spec, choice = pool.obj.spec, pool.node_spec
    flavors_only = bool(spec.queue and spec.queue.kueue.flavors_only)
    gpus: Counter[str] = Counter()
    for node in allocation.nodes:
        gpus[node.obj.labels.get(choice.fabric_label or "", "")] += node.obj.usable(choice.resource)
    must_finish = [
        pod for node in allocation.nodes for pod in cluster.snapshot.pods.get(node.name, NO_PODS).must_finish
    ]
    for pod in _finishing(cluster, pool):
        gpus[cluster.snapshot.nodes[pod.node].labels.get(choice.fabric_label or "", "")] += pool.gpus_for(pod)
        if pod.priority_class == names.MUST_FINISH_CLASS:
            must_finish.append(pod)
    # A flavor for the nodes that lack the label would match every fabric's nodes too.
    fabrics = sorted(filter(None, gpus), key=lambda fabric: (-gpus[fabric], fabric)) or [""]
    most = len(fabrics) if flavors_only else MAX_FLAVORS
    sizes = {fabric: gpus[fabric] for fabric in sorted(fabrics[:most])}
    guarantees = place(cluster, pool, must_finish, sizes) if spec.has_guarantees else None
    if room := node_supply.room(cluster, pool):  # Kueue must admit more than fits, or no pod would wait for a node.
        size = node_supply.node_size(cluster, pool)
        sizes[fabrics[0]] += room * size if size else max((team.max_gpus for team in pool.teams.values()), default=0)
    for lent in _lent_nodes(cluster, pool, loans):
        if (fabric := fabric_of(pool, lent.labels, sizes)) is not None:
            sizes[fabric] += lent.usable(choice.resource)
    return PoolQueue(
        pool=pool.name,
        resource=choice.resource,
        fabric_label=choice.fabric_label,
        flavors=tuple(Flavor(_flavor_name(pool.name, fabric), fabric, gpus) for fabric, gpus in sizes.items()),
        left_out=tuple(fabrics[most:]),
        teams=tuple((name, team.max_gpus) for name, team in pool.teams.items() if name in cluster.snapshot.namespaces),
        flavors_only=flavors_only,
        is_open=spec.is_open(cluster.clock.now),
        guarantees=guarantees,
    )


def _finishing(cluster: ClusterState, pool: Burst) -> Iterator[Pod]:
    """The pool's GPU pods on nodes that a reservation has taken. Kueue counts them as usage until they end."""
    for node in cluster.nodes.values():
        for pod in finishing_pods(cluster, node):
            is_own = pod.pool == pool.name if pod.pool else pool in node.matches
            if is_own and pod.namespace in pool.teams and pool.resource_of(pod):
                yield pod


def _lent_nodes(cluster: ClusterState, pool: Burst, loans: Sequence[Loan]) -> list[Node]:
    """The nodes that are lent to the pool, unless a pod that cannot use them waits for a node.

    Kueue cannot keep quota for one priority. Such a pod shows that it has spent the loan's quota on work that is not
    trough work, and it would go on doing so.
    """
    nodes = cluster.snapshot.nodes
    lent = [nodes[name] for loan in loans if loan.burst_pool == pool.name for name in loan.nodes if name in nodes]
    overadmitted = any(
        pod.unschedulable and not pod.nominated and pod.priority_class != names.TROUGH_CLASS and pool.resource_of(pod)
        for pod in (cluster.snapshot.pods.get(UNBOUND, ()) if lent else ())
        if pod.pool == pool.name and pod.namespace in pool.teams
    )
    return [] if overadmitted else lent


def _flavor_name(pool: str, fabric: str) -> str:
    """A label value may hold what a name may not."""
    if re.fullmatch("[-a-z0-9]*", fabric):
        return f"bulkhead-{pool}.{fabric}" if fabric else f"bulkhead-{pool}"
    digest = hashlib.sha256(json.dumps([fabric]).encode()).hexdigest()[:6]
    return f"bulkhead-{pool}.{re.sub('[^a-z0-9]', '-', fabric.lower())}-{digest}"
