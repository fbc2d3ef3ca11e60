"""Each rule on both sides of its threshold."""

import pytest

from bulkhead.capacity.report import findings, page
from bulkhead.capacity.report.counters import InPool
from bulkhead.capacity.report.episodes import PastEpisode
from bulkhead.capacity.report.ledger import Ledger
from bulkhead.capacity.report.loans import PastLoan
from bulkhead.capacity.report.meter import Interval, Metered
from bulkhead.capacity.report.period import Period
from bulkhead.capacity.report.prices import Commitment, Scope
from bulkhead.capacity.report.prometheus import DAY

FOUR_WEEKS = Period(100 * DAY, 128 * DAY)


@pytest.mark.parametrize(
    ("pool_class", "peak", "flagged"),
    [("inference", 0, True), ("inference", 8, True), ("inference", 9, False), ("strategic", 0, False)],
)
def test_a_reservation_is_stranded_by_its_peak_not_its_mean(pool_class, peak, flagged):
    gpu_hours = {InPool("chat", pool_class, "H100", state): gpus for state, gpus in (("idle", 16), ("spare", 8))}
    metered = Metered(FOUR_WEEKS, [Interval(0, 1, 1, gpu_hours)], [], 0)
    assert bool(list(findings.stranded(metered, Ledger.of(metered, {}), {"chat": peak}))) is flagged


@pytest.mark.parametrize(("day", "said"), [(99, None), (110, "ended on"), (218, "90 days after"), (219, None)])
def test_a_commitment_near_its_end(day, said):
    commitment = Commitment("c", Scope(), "", 2.0, 8, None, day * DAY, None)
    found = [each.message for each in findings.ending([commitment], FOUR_WEEKS, 90 * DAY)]
    assert [said in message for message in found] == [True] * bool(said)


@pytest.mark.parametrize(("days", "loans", "flagged"), [(28, 3, False), (28, 4, True), (1, 2, False), (1, 3, True)])
def test_a_team_that_borrows_every_week(days, loans, flagged):
    taken = [PastLoan("research", "b", "chat", "alice", "bob", 8, 0, 1, "Expired", 1)] * loans
    assert bool(list(findings.frequent_borrowers(taken, Period(0, days * DAY), Ledger({}, {})))) is flagged


def test_loans_to_a_whole_pool_are_no_teams_habit():
    taken = [PastLoan("platform", "b", "chat", "alice", "bob", 8, 0, 1, "Expired", 1, burst_pool="training")] * 9
    assert not list(findings.frequent_borrowers(taken, Period(0, DAY), Ledger({}, {})))


@pytest.mark.parametrize(("extensions", "flagged"), [(2, []), (3, ["research"])])
def test_a_team_that_keeps_extending_is_not_taken_for_one_that_keeps_borrowing(extensions, flagged):
    reasons = ["Extended"] * extensions + ["Expired"]
    taken = [PastLoan("research", "b", "chat", "alice", "bob", 8, 0, 1, reason, None) for reason in reasons]
    assert [each.subject for each in findings.frequent_extenders(taken)] == flagged
    assert not list(findings.frequent_borrowers(taken, Period(0, DAY), Ledger({}, {})))


@pytest.mark.parametrize(("times", "flagged"), [(3, []), (4, ["rented"])])
def test_a_burst_that_comes_back_every_week_deserves_reserved_capacity(times, flagged):
    episodes = [PastEpisode("rented", "research", "finance", 10)] * times
    assert [each.subject for each in findings.recurring_bursts(episodes, FOUR_WEEKS)] == flagged


def test_the_page_has_a_lead_for_every_kind():
    assert set(page._LEADS) == set(findings.AdviceKind)
