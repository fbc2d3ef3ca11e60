"""The exporter. Only the leader exports metrics of the cluster, so a sum over the replicas counts nothing twice."""

import logging
import threading
import time
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import Metric as Family

from bulkhead.api.borrow import BorrowStatus, BreakGlassBorrow, Ending, PastLoan, Phase
from bulkhead.api.conditions import WORKLOAD_FAULTS, Reason, Type
from bulkhead.api.nodes import PoolStatus
from bulkhead.api.pool import BurstPoolStatus
from bulkhead.api.reservation import ReservationStatus
from bulkhead.controller import meter, notices
from bulkhead.controller import metric_definitions as the
from bulkhead.controller.freshness import Freshness
from bulkhead.controller.metric_definitions import MetricFamily, Sample
from bulkhead.kube.cache.store import Store
from bulkhead.planner.plan import Plan
from bulkhead.planner.pools.model import Burst, Reservation
from bulkhead.planner.records.evictions import Cause
from bulkhead.planner.state import usage
from bulkhead.planner.state.preexisting import intruders
from bulkhead.planner.state.usage import State

log = logging.getLogger(__name__)

_COUNTING_DUTY = 0.03
"""The share of its time that the operator may spend on counting GPUs."""
_MOST_LOANS = 200
_LOAN_KEPT = timedelta(hours=1)
_RECLAIM_BUCKETS = (1, 2, 5, 10, 20, 30, 45, 60, 90, 120, 300, 600, 1800, 3600)
_PASS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class _Ended(NamedTuple):
    """A loan whose nodes are back, and its borrow."""

    borrow: BreakGlassBorrow
    loan: PastLoan


class Metrics:
    """The Prometheus registry: counters that the reconciler moves, and gauges read from its latest plan."""

    def __init__(
        self,
        leading: Callable[[], bool],
        watch_ages: Callable[[], Mapping[str, float | None]],
        freshness: Freshness,
        store: Store,
    ) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._leading, self._watch_ages = leading, watch_ages
        self._freshness, self._store = freshness, store
        self.evictions, self.repairs, self.writes, self._passes = (
            Counter(counter.name, counter.help, counter.labels, registry=self.registry)
            for counter in (the.EVICTIONS, the.REPAIRS, the.WRITES, the.PASSES)
        )
        self._reclaims, self._pass_seconds = (
            Histogram(histogram.name, histogram.help, histogram.labels, registry=self.registry, buckets=buckets)
            for histogram, buckets in ((the.RECLAIM, _RECLAIM_BUCKETS), (the.PASS_SECONDS, _PASS_BUCKETS))
        )
        self._meter = meter.Meter()
        self._plan: Plan | None = None
        self._capacity: Tally[meter.Capacity] | None = None
        self._uncounted, self._counting = threading.Event(), threading.Lock()
        self._ended: dict[str, _Ended] = {}
        """By loan. Kept here too, because a borrow that is deleted takes its record with it."""
        self._last_pass = 0.0
        self.registry.register(self)
        threading.Thread(target=self._count, name="meter", daemon=True).start()

    def account(self, plan: Plan) -> None:
        self._plan = plan
        self._uncounted.set()
        for pool in plan.cluster.pools.reservations:  # a series that is born at 1 shows no increase
            self._reclaims.labels(pool.name)
            for cause in Cause:
                self.evictions.labels(pool.name, cause.value)

    def stand_by(self) -> None:
        with self._counting:
            self._plan = self._capacity = None
            self._meter.pause()

    def _count(self) -> None:
        """Count the latest plan's GPUs. That visits every pod, so it is kept out of the reconciler's thread."""
        while self._uncounted.wait():
            self._uncounted.clear()
            began = time.thread_time()
            with self._counting:
                try:
                    self._capacity = self._meter.account(plan) if (plan := self._plan) else None
                except Exception:
                    log.exception("cannot count the GPUs")
            time.sleep((time.thread_time() - began) / _COUNTING_DUTY)

    def reconciled(self, outcome: str, seconds: float) -> None:
        self._passes.labels(outcome).inc()
        self._pass_seconds.observe(seconds)
        if outcome == "ok":
            self._last_pass = time.time()

    def reported(self, borrow: BreakGlassBorrow, status: BorrowStatus) -> None:
        for recall in borrow.status.recalls:
            if recall.node not in status.nodes:
                self._reclaims.labels(borrow.lender).observe((datetime.now(UTC) - recall.started_at).total_seconds())
        if status.loans != borrow.status.loans:
            loan = status.loans[-1]
            if loan.reason is not Ending.EXTENDED:
                self._reclaims.labels(borrow.spec.reservation).observe(loan.reclaim_seconds)
            newest = dict([*self._ended.items()][-_MOST_LOANS:])
            self._ended = newest | {_loan_name(borrow, loan.started_at): _Ended(borrow, loan)}

    def collect(self) -> Iterable[Family]:
        families: dict[MetricFamily, Family] = {}
        for metric, labels, value in self._samples():
            if metric not in families:
                families[metric] = Family(metric.name.removesuffix("_total"), metric.help, metric.type)
            families[metric].add_sample(metric.name, dict(zip(metric.labels, labels, strict=True)), float(value))
        return families.values()

    def _samples(self) -> Iterator[Sample]:
        leading, plan, capacity = self._leading(), self._plan, self._capacity
        yield the.LEADER, (), leading
        yield the.STALE, (), leading and self._freshness.problem() is not None
        yield the.UNREADABLE, (), sum(len(cache.unreadable) for cache in self._store.caches().values())
        if self._last_pass:
            yield the.LAST_PASS, (), self._last_pass
        yield from ((the.WATCH_AGE, (kind,), age) for kind, age in self._watch_ages().items() if age is not None)
        seconds, totals = self._meter.read(running=leading)
        yield the.ACCOUNTED, (), seconds
        for series, total in totals.items():
            yield the.USE_SECONDS if isinstance(series, meter.Use) else the.POOL_SECONDS, series, total
        if leading and plan and capacity is not None:
            yield from _pools(plan, capacity, trusted=self._freshness.doubt() is None)
            yield from _borrows(plan)
            yield from _loans(plan, self._ended)
            yield from notices.samples(plan.snapshot.borrows, self._ended.values(), datetime.now(UTC))


def _pools(plan: Plan, capacity: Tally[meter.Capacity], *, trusted: bool) -> Iterator[Sample]:
    cluster = plan.cluster
    gpus = Tally({(pool.name, "waiting"): sum(pods) for pool, pods in usage.waiting(cluster).items()})
    for series, number in capacity.items():
        gpus[series.pool, series.state] += number
    intruding, rejecting = Tally[str](), Tally[str]()
    for node in cluster.nodes.values():
        if node.obj.rejects_pods:
            rejecting.update(pool.name for pool in {*node.matches, node.current_pool} if pool)
        if isinstance(node.current_pool, Reservation) and node.current_pool.enforced:
            intruding[node.current_pool.name] += len(intruders(cluster, node, node.current_pool))
    for update in plan.pools:
        name, status = update.obj.name, update.status
        pool = cluster.pools.by_name.get(name)
        if pool is None or pool.obj is not update.obj:
            continue
        for state in (*(state.value for state in State), "waiting"):
            yield the.GPUS, (name, meter.class_of(pool), state), gpus[name, state]
        yield the.READY, (name, meter.class_of(pool)), trusted and status.holds(Type.READY)
        yield the.STRANDED, (name,), status.condition(Type.WORKLOADS_FIT) is not None
        if isinstance(pool, Burst) and pool.on_demand:
            yield the.BURST_OPEN, (name,), status.holds(Type.OPEN)
        if isinstance(status, PoolStatus) and status.provisioning:
            yield the.NODES_ASKED, (name,), status.provisioning.asked_nodes
        if isinstance(status, BurstPoolStatus):
            yield from _episodes(name, status)
        if isinstance(status, ReservationStatus):
            yield the.FAILOVER_READY, (name,), trusted and status.holds(Type.FAILOVER_READY)
            yield the.SERVING_READY, (name,), trusted and status.holds(Type.SERVING_READY)
            yield the.DEMAND_COVERED, (name,), trusted and status.holds(Type.DEMAND_COVERED)
            yield from _replicas(name, status)
            for entry in (entry for entry in status.unready if entry.reason and trusted):
                fault = "workload" if entry.reason in WORKLOAD_FAULTS else "capacity"
                yield the.UNREADY, (name, entry.namespace, entry.source, entry.reason or "", fault), 1
            yield the.SHORTFALL, (name,), status.shortfall_gpus
            reasons = {condition.reason for condition in status.conditions}
            yield the.RENEWAL_BLOCKED, (name,), Reason.RENEWAL_BLOCKED in reasons
            yield the.REPLICA_SPLIT, (name,), Reason.REPLICA_SPLIT in reasons
            yield the.LENDABLE, (name,), status.lendable_gpus
            yield the.BORROWED, (name,), status.borrowed_gpus
            yield the.FINISHING, (name,), status.finishing_gpus
            yield the.REJECTING, (name,), rejecting[name]
            yield the.INTRUDERS, (name,), intruding[name]


def _episodes(pool: str, status: BurstPoolStatus) -> Iterator[Sample]:
    for episode in status.episodes:
        key = pool, str(round(episode.started_at.timestamp() * 1000))
        yield the.EPISODE, (*key, episode.team, episode.owner, episode.reason or ""), episode.gpu_hours
        if episode.ended_at:
            yield the.EPISODE_END, key, episode.ended_at.timestamp()


def _replicas(pool: str, status: ReservationStatus) -> Iterator[Sample]:
    """Pods that stand in for a controller have an entry for each size, and share one series."""
    replicas: Tally[tuple[str, ...]] = Tally()
    for workload in status.workloads:
        for state in ("wanted", "ready", "waiting", "refused", "peak"):
            replicas[pool, workload.namespace, workload.source, state] += getattr(workload, state)
    return ((the.REPLICAS, labels, number) for labels, number in replicas.items())


def _borrows(plan: Plan) -> Iterator[Sample]:
    """A requester can name any reservation, so those that do not exist share one empty label."""
    groups: dict[str, list[BreakGlassBorrow]] = defaultdict(list, {p.name: [] for p in plan.cluster.pools.reservations})
    known, now = set(groups), datetime.now(UTC)
    for borrow in plan.snapshot.borrows:
        groups[borrow.lender if borrow.lender in known else ""].append(borrow)
    for name, borrows in groups.items():
        phases = Tally(borrow.status.phase for borrow in borrows)
        yield from ((the.BORROWS, (name, phase.value), phases[phase]) for phase in Phase)
        yield the.OVERDUE, (name,), sum(borrow.status.holds(Type.OVERDUE) for borrow in borrows)
        asked = (
            borrow.created for borrow in borrows if borrow.status.phase is Phase.PENDING and not borrow.status.approval
        )
        yield the.APPROVAL_WAIT, (name,), max(0, (now - min(asked, default=now)).total_seconds())


def _loans(plan: Plan, ended: Mapping[str, _Ended]) -> Iterator[Sample]:
    borrows, now = plan.snapshot.borrows, datetime.now(UTC)
    since = now - _LOAN_KEPT
    past = {_loan_name(b, loan.started_at): _Ended(b, loan) for b in borrows for loan in b.status.loans} | dict(ended)
    loans: dict[str, tuple[datetime, BreakGlassBorrow, PastLoan | None]] = {
        _loan_name(borrow, borrow.status.started_at): (borrow.status.started_at, borrow, None)
        for borrow in borrows
        if borrow.status.has_loan and borrow.status.started_at
    }
    loans |= {
        name: (loan.started_at, borrow, loan) for name, (borrow, loan) in past.items() if loan.returned_at > since
    }
    for name, (start, borrow, loan) in sorted(loans.items(), key=lambda entry: entry[1][0])[-_MOST_LOANS:]:
        key, approval = (borrow.namespace, borrow.name, name), borrow.status.approval
        people = borrow.spec.requested_by, approval.by if approval else ""
        if loan:
            gpus, reason = loan.gpus, loan.reason.value
            seconds = (
                gpus * (loan.returned_at - start).total_seconds() if loan.gpu_seconds is None else loan.gpu_seconds
            )
        else:
            gpus, reason, seconds = borrow.status.most_gpus, "", borrow.status.gpu_seconds(now)
        yield the.LOAN, (*key, borrow.spec.reservation, *people, reason, borrow.spec.burst_pool or ""), gpus
        yield the.LOAN_SECONDS, key, seconds
        yield the.LOAN_START, key, start.timestamp()
        if loan:
            yield the.LOAN_END, key, loan.returned_at.timestamp()
        if loan and loan.reason is not Ending.EXTENDED:
            yield the.LOAN_RECLAIM, key, loan.reclaim_seconds


def _loan_name(borrow: BreakGlassBorrow, start: datetime) -> str:
    """Each night of a standing borrow, and each extension, is a loan of its own."""
    return f"{borrow.metadata.uid}/{int(start.timestamp())}"
