from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from bulkhead.api.conditions import ConditionResult, Reason, Type, conditions, unknown
from bulkhead.controller.freshness import Freshness
from bulkhead.kube.parse.resources import read_resource
from bulkhead.planner.records.actions import StatusUpdate
from e2e.harness import reservation

NOW = datetime(2027, 1, 4, tzinfo=UTC)


def watched():
    state = SimpleNamespace(now=0, silence=None)
    return Freshness(30, lambda: state.silence, lambda: state.now), state


def update(stored, planned):
    pool, _ = read_resource(reservation() | {"status": {"gpus": stored}})
    return [StatusUpdate(pool, pool.status.but(gpus=planned), keep=True)]


def test_failures_count_once_they_last_and_until_a_reconcile_succeeds():
    freshness, state = watched()
    for state.now in (0, 29):
        freshness.failed(OverflowError(f"at {state.now}"))
        assert freshness.problem() is None
    state.now = 30
    assert freshness.doubt().reason is Reason.RECONCILE_FAILED
    assert "OverflowError: at 0" in freshness.problem()
    freshness.reconciled([])
    assert freshness.problem() is None


def test_a_status_that_keeps_changing_is_fresh_and_one_that_is_never_written_is_not():
    freshness, state = watched()
    for state.now in (0, 20, 40, 60):
        freshness.reconciled(update(state.now, state.now + 20))
        assert freshness.problem() is None
    state.now = 90
    freshness.reconciled(update(60, 8))
    assert "cannot write the status of chat" in freshness.problem()
    assert freshness.doubt() is None
    freshness.reconciled(update(8, 8))
    assert freshness.problem() is None


def test_a_stuck_watch_puts_the_pools_in_doubt():
    freshness, state = watched()
    state.silence = "nothing heard on: Node"
    assert freshness.doubt().reason is Reason.STATUS_STALE


def test_conditions_turn_unknown_once_and_their_time_moves_when_they_are_known_again():
    why, later = ConditionResult(False, Reason.STATUS_STALE, "why"), NOW + timedelta(hours=1)
    status = read_resource(reservation())[0].status
    status = status.but(conditions=unknown(status, why, NOW))
    assert [(each.type, each.status) for each in status.conditions] == [("Ready", "Unknown")]
    assert unknown(status, why, later) == status.conditions
    assert conditions(status, {Type.READY: why}, 1, later)[0].last_transition_time == later
