"""When the loop plans, and what it hands to the writers, on a clock that moves only while the loop waits.

The store, the planner and `Freshness` are the real ones. What talks to the API server is replaced by recorders, and has
its own tests on the control plane.
"""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from bulkhead.api import names
from bulkhead.api.conditions import Type
from bulkhead.controller import reconciler as loop
from bulkhead.controller.freshness import Freshness
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client.kinds import kind_of
from bulkhead.kube.client.leader_election import NotLeader
from bulkhead.kube.client.rest import ApiError
from bulkhead.planner.records.snapshot import ObservedPolicies
from e2e.harness.builders import burst_pool

START = datetime(2027, 3, 1, tzinfo=UTC)
PATIENCE = 6


class Replica:
    """A reconciler, and the Lease and trigger that it waits on. Times are seconds since the start."""

    def __init__(self, monkeypatch):
        self.now, self.held, self.term, self.silence, self.urgent = 2**-10, True, 1, None, False
        self.applied, self.script, self.triggered, self.on_apply = [], [], False, lambda: True
        self.store, self.watches = Store(frozenset(), Mock()), Mock(synced=True, restores=0)
        self.freshness = Freshness(PATIENCE, lambda: self.silence, lambda: self.now)
        self.prober = Mock(observed=ObservedPolicies(), next_probe=None, waiting=False, expecting=False)
        self.applier = Mock(apply=self._apply, **{"writer.end_reconcile.return_value": None})
        for name, stub in {
            "time": SimpleNamespace(monotonic=lambda: self.now, sleep=lambda seconds: self.wait(self.now + seconds)),
            "datetime": SimpleNamespace(now=lambda _: START + timedelta(seconds=self.now)),
            "PolicyProber": lambda *_: self.prober,
            "Applier": lambda *_: self.applier,
            "ReplicaProber": Mock(),
            "EventRecorder": Mock(),
        }.items():
            monkeypatch.setattr(loop, name, stub)
        self.reconciler = loop.Reconciler(
            Mock(), self.store, self.watches, self, self, Mock(), self.freshness, None, ""
        )

    def put(self, resource, **metadata):
        stored = resource | {"metadata": resource["metadata"] | {"uid": "1", "resourceVersion": "1"} | metadata}
        self.store.resources[kind_of(resource)].put(stored)

    def at(self, second, **changes):
        self.script.append((second, lambda: vars(self).update(changes)))

    def run(self, seconds):
        """Returns the seconds at which a plan was applied."""
        self.script.append((seconds, self.reconciler.stop))
        self.reconciler.run()
        return [round(call.at, 1) for call in self.applied if call.at < seconds]

    def _apply(self, plan, leaving, has_events, *, report):
        self.applied.append(
            SimpleNamespace(at=self.now, plan=plan, leaving=leaving, has_events=has_events, report=report)
        )
        return self.on_apply() or report

    def fence(self):
        if not self.held:
            raise NotLeader

    def wait(self, until):
        if not self.triggered:
            self.now = max(self.now, min(until, self.script[0][0]))
        while self.script and self.script[0][0] <= self.now:
            self.script.pop(0)[1]()
        return self.triggered

    def enqueue(self):
        self.triggered = True

    def reset(self):
        self.triggered = False

    def learn(self, plan, seconds):
        pass


@pytest.fixture
def replica(monkeypatch):
    return Replica(monkeypatch)


def raising(error):
    return Mock(side_effect=error)


def ready(updates):
    [update] = updates
    condition = update.status.condition(Type.READY)
    return condition.status, condition.reason


def test_at_rest_it_reconciles_once_a_minute_and_at_once_for_an_event(replica):
    replica.at(70, triggered=True)
    assert replica.run(140) == [0, 60, 70, 130]


def test_it_wakes_when_the_plan_has_a_deadline(replica):
    replica.put(burst_pool(startsAt="2027-03-01T00:00:25Z"))
    assert replica.run(30) == [0, 25]


def test_it_wakes_when_a_failed_write_is_due_again(replica):
    replica.applier.writer.end_reconcile.side_effect = [4.0, None, None]
    assert replica.run(30) == [0, 4]


def test_a_standby_writes_nothing_and_a_new_leader_lists_and_probes_before_it_writes(replica):
    replica.held = False
    replica.at(100, held=True)
    replica.on_apply = lambda: replica.watches.relist.called and replica.prober.probe.called
    assert replica.run(110) == [100]  # It would go on reconciling if `on_apply` were false.


def test_losing_the_lease_during_a_write_ends_the_term_and_not_the_thread(replica):
    def lose_the_lease():
        replica.held = False
        replica.fence()

    replica.on_apply = lose_the_lease
    replica.at(90, held=True, term=2, on_apply=lambda: True)
    assert replica.run(100) == [0, 90]
    assert replica.watches.relist.call_count == 2
    assert replica.freshness.problem() is None


def test_a_term_that_another_replica_interrupted_unseen_starts_from_a_new_list(replica):
    replica.at(10, term=2)
    assert replica.run(20) == [0, 10]
    assert replica.watches.relist.call_count == 2


def test_nothing_is_planned_from_caches_that_a_restore_of_etcd_has_torn(replica):
    replica.script.append((10, lambda: replica.watches.configure_mock(synced=False)))
    replica.at(10, triggered=True)
    replica.script.append((15, lambda: replica.watches.configure_mock(synced=True, restores=1)))
    assert replica.run(20) == [0, 15]
    assert replica.watches.relist.call_count == 2


def test_nothing_is_written_until_the_first_list_succeeds(replica):
    replica.watches.relist.side_effect = [ApiError(503, "starting")] * 3 + [None]
    assert replica.run(10) == [3]


def test_failing_reconciles_are_retried_and_make_the_pools_unknown_only_once_that_lasts(replica):
    replica.put(burst_pool())
    reported = []
    replica.applier.report = lambda updates: reported.append((round(replica.now), ready(updates)))
    replica.on_apply = raising(KeyError("a bug"))
    replica.at(7.5, on_apply=lambda: True)

    assert replica.run(12) == list(range(10))
    assert reported == [(second, ("Unknown", "ReconcileFailed")) for second in (PATIENCE, PATIENCE + 1)]
    assert ready(replica.applied[9].plan.pools)[0] != "Unknown"


def test_with_a_silent_watch_the_plan_is_still_applied_and_the_pools_are_unknown(replica):
    replica.put(burst_pool())
    replica.at(10, silence="nothing heard of pods")
    replica.at(20, silence=None)
    assert replica.run(30) == [0, 10, 20]
    assert [ready(call.plan.pools) == ("Unknown", "StatusStale") for call in replica.applied[:3]] == [
        False,
        True,
        False,
    ]


def test_status_waits_at_most_two_seconds_for_nodes_that_keep_changing(replica):
    replica.on_apply = lambda: False
    replica.at(1, triggered=True)
    assert replica.run(10) == [0, 1, 2]
    assert [call.report for call in replica.applied[:3]] == [False, False, True]


def test_a_long_batch_pauses_for_an_urgent_event_and_after_two_seconds_and_shows_that_it_is_alive(replica):
    answers = []

    def write_slowly():
        for replica.now, replica.urgent in ((1, False), (1, True), (2.1, False)):
            answers.append((replica.applied[0].has_events(), replica.reconciler.heartbeat_at))
        return True

    replica.on_apply = write_slowly
    replica.run(3)
    assert answers[:3] == [(False, 1), (True, 1), (True, 2.1)]


def test_a_deleted_pool_that_holds_nothing_is_planned_without_and_then_let_go(replica):
    replica.put(burst_pool(), deletionTimestamp="2027-03-01T00:00:00Z", finalizers=[names.FINALIZER])
    replica.run(1)
    first = replica.applied[0]
    assert (first.plan.pools, [update.obj.name for update in first.leaving]) == ((), ["training"])
