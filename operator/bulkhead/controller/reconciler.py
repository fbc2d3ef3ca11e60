"""The reconcile loop: take a snapshot, plan, apply, and sleep until an event comes or the plan's next timer."""

import logging
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow
from bulkhead.api.conditions import ConditionResult, unknown
from bulkhead.controller.freshness import Freshness
from bulkhead.controller.metrics import Metrics
from bulkhead.controller.recorder import EventRecorder
from bulkhead.controller.retention import BorrowRetention
from bulkhead.controller.trigger import ReconcileTrigger
from bulkhead.controller.watches import Watches
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.leader_election import LeaderElector, NotLeader
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.probe import probes
from bulkhead.kube.probe.prober import PolicyProber
from bulkhead.kube.probe.replica_prober import ReplicaProber
from bulkhead.kube.write.apply import Applier
from bulkhead.planner.plan import Plan, plan
from bulkhead.planner.records.actions import StatusUpdate
from bulkhead.planner.records.snapshot import AnyPool, Snapshot

log = logging.getLogger(__name__)

_RESYNC = 60.0
"""The longest time between reconciles, which also bounds the harm of a clock that jumps."""
_STATUS_LAG = 2.0
"""How long a pool's status may wait for its nodes to stop changing, and so the longest run of writes on one plan."""
_RETRY = 1.0
_HEARTBEAT = 1.0


class Reconciler(threading.Thread):
    """Reconciles the whole cluster, in one thread, for as long as this replica holds the Lease."""

    def __init__(
        self,
        client: Client,
        store: Store,
        watches: Watches,
        trigger: ReconcileTrigger,
        lease: LeaderElector,
        metrics: Metrics,
        freshness: Freshness,
        borrow_retention: timedelta | None,
        namespace: str,
    ) -> None:
        super().__init__(name="reconciler", daemon=True)
        self._client, self._store, self._watches = client, store, watches
        self._trigger, self._lease, self._metrics = trigger, lease, metrics
        self._freshness, self._namespace = freshness, namespace
        self._retention = BorrowRetention(client, store, borrow_retention) if borrow_retention else None
        self._replicas = ReplicaProber(client, store, trigger.enqueue)
        self.recorder = EventRecorder(client, metrics)
        self.heartbeat_at = time.monotonic()
        """When this thread last showed that it is not stuck, by the monotonic clock."""
        self._stopped = False
        self._failed_pools: set[str] = set()

    def stop(self) -> None:
        self._stopped = True
        self._trigger.enqueue()

    def run(self) -> None:
        self._replicas.start()
        while not self._stopped:
            self.heartbeat_at = time.monotonic()
            if (term := self._term) is None:
                self._freshness.reset()
                self._trigger.reset()
                self._trigger.wait(0 if self._term else self.heartbeat_at + _HEARTBEAT)
                continue
            try:
                self._lead(term)
            except NotLeader:
                log.warning("no longer leading: the Lease was not renewed in time")
            except ApiError as error:
                log.warning("cannot begin to lead: %s", error)
                self._freshness.failed(error)
                time.sleep(_RETRY)
            self._metrics.stand_by()
            self._replicas.follow(())

    @property
    def _term(self) -> tuple[int, int] | None:
        """None while this replica may not lead. A restore of etcd ends a term too, as it undoes what was written."""
        return (self._lease.term, self._watches.restores) if self._lease.held and self._watches.synced else None

    def _lead(self, term: tuple[int, int]) -> None:
        """One term as leader. It starts from a fresh list, since another replica may have written meanwhile."""
        self._watches.relist()
        self._prober = PolicyProber(self._client)
        self._applier = Applier(
            self._client, self._store, self._prober, self.recorder, self._trigger.enqueue, self._namespace
        )
        self._unreported_since: float | None = None
        self._probed = False
        self._doubt: ConditionResult | None = None
        due = 0.0
        while not self._stopped:
            now = self.heartbeat_at = time.monotonic()
            probe_at = self._prober.next_probe
            triggered = self._trigger.wait(min(due, probe_at or due, now + _HEARTBEAT))
            self._lease.fence()
            if self._term != term:
                return
            if triggered or time.monotonic() >= due or self._freshness.doubt() != self._doubt:
                due = self._try_reconcile()
            if (probe_at := self._prober.next_probe) and time.monotonic() >= probe_at and self._prober.probe():
                due = 0.0

    def _try_reconcile(self) -> float:
        began, self._doubt = time.monotonic(), self._freshness.doubt()
        try:
            due = self._reconcile()
        except NotLeader:
            raise
        except Exception as error:
            log.error("the reconcile failed: %s", error, exc_info=not isinstance(error, ApiError))
            self._metrics.reconciled("error", time.monotonic() - began)
            self._freshness.failed(error)
            if self._doubt:
                self._applier.report(
                    [
                        _as_unknown(StatusUpdate(pool, pool.status, keep=False), self._doubt)
                        for pool in self._stored_pools()
                    ]
                )
            self._trigger.reset()
            return time.monotonic() + _RETRY
        self._metrics.reconciled("ok", time.monotonic() - began)
        return due

    def _stored_pools(self) -> list[AnyPool]:
        with self._store.lock:
            caches = (self._store.resources[kind] for kind in (kinds.RESERVATION, kinds.BURST_POOL))
            read = [entry.record[0] for cache in caches for entry in cache.entries.values()]
        return [resource for resource in read if not isinstance(resource, BreakGlassBorrow)]

    def _reconcile(self) -> float:
        """Returns when the next reconcile is due, by the monotonic clock, if no event comes."""
        self._trigger.reset()
        began = time.monotonic()
        snapshot = self._store.snapshot()
        if not self._probed:
            # Learn what is in force before saying anything, so that a restart rewrites no status.
            self._prober.expect(self._plan(snapshot))
            self._prober.probe()
            self._probed = True
        current, leaving, awaits_approval_probe = self._decide(snapshot)
        if self._doubt:  # Loans must still end, but what the plan says of the pools cannot be trusted.
            current = replace(current, pools=tuple(_as_unknown(update, self._doubt) for update in current.pools))
        self._replicas.follow(current.serving_controllers)
        for pool in current.failures.keys() - self._failed_pools:
            log.error("cannot plan the pool %s", pool, exc_info=current.failures[pool])
        self._failed_pools = set(current.failures)
        self._trigger.learn(current, time.monotonic() - began)

        due = began + (2 * _RETRY if awaits_approval_probe else _RESYNC)
        if current.wake_at:
            due = min(due, _monotonic(current.wake_at))

        def has_events() -> bool:
            self.heartbeat_at = time.monotonic()
            probe_at = self._prober.next_probe if self._prober.waiting else None
            until = min(due, began + _STATUS_LAG, probe_at or due)
            return self._trigger.urgent or self.heartbeat_at >= until or self._stopped

        waiting = self._unreported_since or began
        if self._applier.apply(current, leaving, has_events, report=began >= waiting + _STATUS_LAG):
            self._unreported_since = None
        else:
            self._unreported_since, due = waiting, min(due, waiting + _STATUS_LAG)
        if self._prober.expecting:
            due = min(due, time.monotonic() + _RETRY)
        if self._retention and (expiry := self._retention.sweep(snapshot.borrows, self._applier.writer, has_events)):
            due = min(due, _monotonic(expiry))
        self._metrics.account(current)
        self._freshness.reconciled((*current.pools, *current.borrows))
        return min(due, self._applier.writer.end_reconcile() or due)

    def _decide(self, snapshot: Snapshot) -> tuple[Plan, list[StatusUpdate], bool]:
        """The plan, the deleted pools that can now go, and whether a borrow waits for the approval probe."""
        current = self._plan(snapshot)
        leaving = [update for update in current.pools if not update.keep and update.obj.deleting]
        if leaving:
            gone = {update.obj.metadata.uid for update in leaving}
            snapshot = replace(
                snapshot,
                reservations=tuple(pool for pool in snapshot.reservations if pool.metadata.uid not in gone),
                burst_pools=tuple(pool for pool in snapshot.burst_pools if pool.metadata.uid not in gone),
            )
            current = self._plan(snapshot)
        held = [update for update in leaving if names.FINALIZER in update.obj.metadata.finalizers]
        ready = next((update for update in current.borrows if update.needs_approval_probe), None)
        if ready is None:
            return current, held, False
        try:
            since = probes.approval_since(self._client, ready.obj.metadata.namespace or "default")
        except ApiError as error:
            log.warning("cannot check the two-person rule: %s", error)
            since = None
        return self._plan(snapshot, since) if since else current, held, since is None

    def _plan(self, snapshot: Snapshot, approval_since: datetime | None = None) -> Plan:
        observed = replace(self._prober.observed, approval_since=approval_since)
        return plan(replace(snapshot, observed=observed), datetime.now(UTC))


def _as_unknown(update: StatusUpdate, why: ConditionResult) -> StatusUpdate:
    """The update with every condition Unknown."""
    return replace(update, status=update.status.but(conditions=unknown(update.obj.status, why, datetime.now(UTC))))


def _monotonic(moment: datetime) -> float:
    """Just after a time of the wall clock, by the monotonic clock."""
    return time.monotonic() + (moment - datetime.now(UTC)).total_seconds() + 0.001
