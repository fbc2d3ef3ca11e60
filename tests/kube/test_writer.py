"""The back-off and the concurrency of writes, on a clock that the test moves. A write here is any function."""

import threading
from types import SimpleNamespace

import pytest

from bulkhead.kube.client.leader_election import NotLeader
from bulkhead.kube.client.rest import ApiError
from bulkhead.kube.write import writer as writer_module
from bulkhead.kube.write.writer import CONCURRENCY, Writer


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(writer_module, "time", clock)
    return clock


@pytest.fixture
def counted():
    return []


@pytest.fixture
def writer(clock, counted):
    return Writer(lambda kind, outcome: counted.append(outcome))


def failing(status, retry_after=None):
    def write():
        error = ApiError(status, "no")
        error.retry_after = retry_after
        raise error

    return write


def pauses(writer, clock, write, attempts):
    """The seconds between attempts, when a reconcile follows each time that the writer asks for one."""
    found = []
    for _ in range(attempts):
        assert not writer.attempt("Node", "gpu-0", write)
        due = writer.end_reconcile()
        found.append(round(due - clock.now, 2))
        clock.now = due
    return found


@pytest.mark.parametrize(("status", "longest"), [(0, 2), (409, 2), (429, 2), (503, 2), (403, 30), (422, 30)])
def test_the_pause_doubles_up_to_a_limit_that_is_short_for_a_passing_fault(writer, clock, status, longest):
    found = pauses(writer, clock, failing(status), 12)
    assert found[:4] == [0.05, 0.1, 0.2, 0.4]
    assert found[-1] == max(found) == longest


def test_the_servers_retry_after_is_kept(writer, clock):
    assert pauses(writer, clock, failing(429, retry_after=7), 2) == [7, 7]


def test_an_object_that_backs_off_holds_up_no_other(writer, counted):
    writer.attempt("Node", "gpu-0", failing(403))
    assert not writer.attempt("Node", "gpu-0", pytest.fail)
    assert writer.attempt("Node", "gpu-1", bool)
    assert writer.attempt("Pod", "gpu-0", bool)
    assert counted == ["error", "ok", "ok"]


@pytest.mark.parametrize("status", [404, 409])
def test_after_one_conflict_the_next_plan_may_write_at_once(writer, counted, status):
    writer.attempt("Node", "gpu-0", failing(status))
    assert writer.attempt("Node", "gpu-0", bool)
    assert (counted, writer.end_reconcile()) == (["conflict", "ok"], None)


def test_a_failed_write_that_is_no_longer_planned_asks_for_no_reconcile(writer, clock):
    pauses(writer, clock, failing(403), 12)
    assert writer.end_reconcile() is None
    assert pauses(writer, clock, failing(403), 1) == [0.05]


@pytest.mark.parametrize(("check", "confirmed"), [(lambda: True, True), (lambda: False, False), (failing(500), False)])
def test_a_read_that_fails_confirms_nothing_and_asks_for_another_reconcile(writer, clock, check, confirmed):
    assert writer.confirmed("the specs", check) is confirmed
    assert writer.end_reconcile() == (None if confirmed else clock.now + 0.5)


def test_a_batch_is_written_once_and_in_parallel(writer):
    together, written = threading.Barrier(CONCURRENCY, timeout=30), []
    items = range(3 * CONCURRENCY)
    assert writer.each(items, lambda item: (together.wait(), written.append(item)))
    assert sorted(written) == list(items)


def test_a_batch_that_is_always_interrupted_still_makes_progress_from_its_start(writer):
    written = []
    assert not writer.each(range(1000), written.append, stop=lambda: True)
    assert sorted(written) == list(range(2 * CONCURRENCY))


@pytest.mark.parametrize("size", [1, 50])
def test_losing_the_lease_in_a_batch_reaches_the_reconciler(writer, size):
    def fenced():
        raise NotLeader

    with pytest.raises(NotLeader):
        writer.each(range(size), lambda item: writer.attempt("Node", str(item), fenced))
