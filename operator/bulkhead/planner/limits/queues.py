"""What Kueue should be told: each queued pool's real size, its teams' limits, and the loans to those teams."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from bulkhead.api.borrow import Phase
from bulkhead.api.conditions import ConditionResult, Reason, count, some
from bulkhead.planner.allocation import node_supply
from bulkhead.planner.allocation.assignment import PoolAllocation
from bulkhead.planner.limits.quotas import is_queued
from bulkhead.planner.pools.model import Burst, Pool
from bulkhead.planner.records.admission import AdmissionConfig
from bulkhead.planner.state.cluster import ClusterState

MAX_FLAVORS = 64
"""The most that Kueue takes in one resource group."""


@dataclass(frozen=True, slots=True)
class Flavor:
    """The usable GPUs of one fabric. A pool without a fabricLabel is one unnamed fabric."""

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
    """One for each loan, from its borrow's approval until it is finished. An extension keeps the queue."""
    found = {}
    for borrow in cluster.snapshot.borrows:
        pool, status = cluster.pools.by_name.get(borrow.spec.reservation), borrow.status
        has_no_loan = borrow.spec.extends and not status.extension
        if pool and status.phase not in (Phase.PENDING, Phase.FINISHED) and not has_no_loan:
            gpus, is_open = status.gpus or borrow.spec.gpus, admission.lends(borrow.loan)
            found[borrow.loan] = LoanQueue(
                borrow.loan, borrow.namespace, borrow.chain[0], pool.name, pool.node_spec.resource, gpus, is_open
            )
    yield from found.values()


def queues(cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation]) -> list[PoolQueue]:
    return [_pool_queue(cluster, pool, allocations[pool]) for pool in cluster.pools.bursts if is_queued(cluster, pool)]


def queue_ready(cluster: ClusterState, pool: Burst, allocation: PoolAllocation) -> ConditionResult:
    """Whether each object of a queued pool is written, and Kueue says that each queue is Active."""
    if not is_queued(cluster, pool):
        message = "Kueue is not installed, so quotas alone limit the teams. Install it, or remove spec.queue."
        return ConditionResult(False, Reason.KUEUE_MISSING, message)
    queue, states, pending = _pool_queue(cluster, pool, allocation), cluster.snapshot.queue_states, []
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
    return ConditionResult(True, Reason.AS_DECLARED, "")


def _pool_queue(cluster: ClusterState, pool: Burst, allocation: PoolAllocation) -> PoolQueue:
    spec, choice = pool.obj.spec, pool.node_spec
    flavors_only = bool(spec.queue and spec.queue.kueue.flavors_only)
    gpus: Counter[str] = Counter()
    for node in allocation.nodes:
        gpus[node.obj.labels.get(choice.fabric_label or "", "")] += node.obj.usable(choice.resource)
    # A flavor for the nodes that lack the label would match every fabric's nodes too.
    fabrics = sorted(filter(None, gpus), key=lambda fabric: (-gpus[fabric], fabric)) or [""]
    if room := node_supply.room(cluster, pool):  # Kueue must admit more than fits, or no pod would wait for a node.
        size = node_supply.node_size(cluster, pool)
        gpus[fabrics[0]] += room * size if size else max((team.max_gpus for team in pool.teams.values()), default=0)
    most = len(fabrics) if flavors_only else MAX_FLAVORS
    return PoolQueue(
        pool=pool.name,
        resource=choice.resource,
        fabric_label=choice.fabric_label,
        flavors=tuple(Flavor(_flavor_name(pool.name, each), each, gpus[each]) for each in sorted(fabrics[:most])),
        left_out=tuple(fabrics[most:]),
        teams=tuple((each, team.max_gpus) for each, team in pool.teams.items() if each in cluster.snapshot.namespaces),
        flavors_only=flavors_only,
        is_open=spec.is_open(cluster.clock.now),
    )


def _flavor_name(pool: str, fabric: str) -> str:
    """A label value may hold what a name may not."""
    if re.fullmatch("[-a-z0-9]*", fabric):
        return f"bulkhead-{pool}.{fabric}" if fabric else f"bulkhead-{pool}"
    digest = hashlib.sha256(json.dumps([fabric]).encode()).hexdigest()[:6]
    return f"bulkhead-{pool}.{re.sub('[^a-z0-9]', '-', fabric.lower())}-{digest}"
