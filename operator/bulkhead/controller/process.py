"""The operator as a process: its threads, its health, and its start and end."""

import copy
import gc
import logging
import signal
import sys
import threading
import time
from dataclasses import dataclass
from datetime import timedelta

from bulkhead.controller import explainer
from bulkhead.controller.endpoints import Address, serve_health, serve_metrics
from bulkhead.controller.freshness import Freshness
from bulkhead.controller.metrics import Metrics
from bulkhead.controller.reconciler import Reconciler
from bulkhead.controller.trigger import ReconcileTrigger
from bulkhead.controller.watches import Watches
from bulkhead.errors import BulkheadError
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client.leader_election import LeaderElector
from bulkhead.kube.client.rest import Client

log = logging.getLogger(__name__)

WATCH_LEASES, STUCK_LEASES = 3, 8
"""In Lease durations: the life of one watch, and the silence after which a watch or the reconciler counts as stuck."""
_STALE_LEASES, _SOONEST_STALE = 2, 6.0
"""How long reconciles or status writes fail before status counts as stale: in Lease durations, and at the least."""
_WRITE_TIMEOUT = 10.0
_FLUSH_TIMEOUT = 2.0


@dataclass(frozen=True, slots=True)
class RunSettings:
    """The flags of `bulkhead run`."""

    namespace: str
    exempt: frozenset[str]
    lease_seconds: float
    metrics: Address | None
    health: Address | None
    borrow_retention: timedelta | None = None


class OperatorProcess:
    """One replica: it fills the caches, competes for the Lease, and reconciles while it holds it."""

    def __init__(self, client: Client, settings: RunSettings) -> None:
        self._settings, seconds = settings, settings.lease_seconds
        client.retries = 0  # The writer and the watches schedule their own retries, so no reconcile sleeps.
        trigger = ReconcileTrigger()
        self._store = store = Store(settings.exempt, trigger.on_change)
        self._watches = Watches(client, store, round(WATCH_LEASES * seconds))
        self._freshness = freshness = Freshness(
            max(_STALE_LEASES * seconds, _SOONEST_STALE), lambda: self._watches.replaying() or self._silence()
        )
        self._lease = LeaderElector(
            _with_timeout(client, max(1, seconds / 4)), settings.namespace, seconds, trigger.enqueue, freshness.problem
        )
        self._metrics = Metrics(lambda: self._lease.held, self._watches.ages, freshness, store)
        writing = _with_timeout(client, _WRITE_TIMEOUT)
        writing.before_write = self._lease.fence
        self._reconciler = Reconciler(
            writing,
            store,
            self._watches,
            trigger,
            self._lease,
            self._metrics,
            freshness,
            settings.borrow_retention,
            settings.namespace,
        )

    def run(self) -> None:
        """Runs until SIGTERM or SIGINT, or until a thread fails: a restart is safer than going on without it."""
        stop, failed = threading.Event(), []

        def on_failure(failure: threading.ExceptHookArgs) -> None:
            failed.append(failure.thread.name if failure.thread else "")
            log.error("the thread %s failed", failed[-1], exc_info=failure.exc_value)
            stop.set()

        threading.excepthook = on_failure
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        self._run_until(stop)
        if failed:
            raise BulkheadError(f"the thread {failed[0]} failed. The log above says why.")

    def _run_until(self, stop: threading.Event) -> None:
        if self._settings.metrics:
            serve_metrics(self._settings.metrics, self._metrics.registry)
        if self._settings.health:
            serve_health(self._settings.health, {"/livez": self.stuck, "/healthz": self.trouble})
        self._watches.start()
        while not self._watches.synced:
            if stop.wait(0.02):
                return
        _tune_interpreter()
        log.info("read the cluster; waiting for the Lease")
        self._lease.start()
        self._reconciler.start()
        explainer.start(
            self._store.snapshot, lambda: self._lease.held and not self.trouble(), self._reconciler.recorder.explained
        )
        stop.wait()
        self._reconciler.stop()
        self._reconciler.join(_WRITE_TIMEOUT)
        self._reconciler.recorder.flush(_FLUSH_TIMEOUT)
        self._lease.release()

    def trouble(self) -> str | None:
        """Why this replica is not doing its job. A standby is as healthy as a leader."""
        return self.stuck() or self._freshness.problem()

    def stuck(self) -> str | None:
        """Why this replica should be restarted. A refused write is no reason: a restart would only delay reclaims."""
        if not self._reconciler.is_alive():
            return "still reading the cluster" if not self._reconciler.ident else "the reconciler has ended"
        limit = max(STUCK_LEASES * self._settings.lease_seconds, 4 * _WRITE_TIMEOUT)
        return self._silence() or (
            "the reconciler is stuck" if time.monotonic() - self._reconciler.heartbeat_at > limit else None
        )

    def _silence(self) -> str | None:
        limit = STUCK_LEASES * self._settings.lease_seconds
        silent = [kind for kind, age in self._watches.ages().items() if age is None or age > limit]
        return f"nothing heard for {limit:g} s on: {', '.join(silent)}" if silent else None


def _with_timeout(client: Client, seconds: float) -> Client:
    other = copy.copy(client)
    other.timeout = seconds
    return other


def _tune_interpreter() -> None:
    """Keep full collections of the cache, and threads that hog the interpreter, out of the time of a reclaim."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
    sys.setswitchinterval(0.001)
