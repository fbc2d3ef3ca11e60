from collections import Counter
from datetime import timedelta

import pytest

from bulkhead.controller import metric_definitions as the
from bulkhead.controller import notices
from tests.planner.builders import borrow, burst_pool, fleet, lending, reservation, window
from tests.planner.world import World


def lending_world():
    return World(fleet(4), reservation(lending=lending(to=["research", "vision"])), burst_pool())


def series(world, metric):
    found = notices.samples(world.plan.snapshot.borrows, (), world.now)
    return [dict(zip(metric.labels, labels, strict=True)) for each, labels, _ in found if each is metric]


def test_a_flood_of_requests_hides_no_other_team_and_a_refused_one_tells_nobody():
    flood = [borrow(f"b-{number}") for number in range(30)]
    world = lending_world().add(flood, borrow("late", "vision", reason="a\n\x1b" * 300), borrow("no", "outside"))
    found = series(world, the.REQUEST)
    assert Counter(each["namespace"] for each in found) == {"research": 10, "vision": 1}
    [purpose] = [each["purpose"] for each in found if each["namespace"] == "vision"]
    assert purpose == "a " * 149 + "a…"


@pytest.mark.parametrize(("revoker", "told"), [("bob", 1), ("alice", 0)])
def test_a_borrower_is_told_for_an_hour_of_a_revocation_that_is_not_their_own(revoker, told):
    world = lending_world()
    world.lend(borrow())
    assert (len(series(world, the.STOP)), series(world, the.REQUEST)) == (1, [])
    world.revoke(by=revoker).wait("5m")
    assert (len(series(world, the.RECALL)), series(world, the.STOP)) == (told, [])
    assert not series(world.wait("1h"), the.RECALL)


@pytest.mark.parametrize(("revoker", "told"), [("bob", ["more"]), ("carol", [])])
def test_a_borrower_is_told_when_an_earlier_borrow_of_their_loan_is_revoked(revoker, told):
    world = lending_world()
    world.lend(borrow())
    world.lend(borrow("more", extends="finetune", requestedBy="carol"))
    world.revoke("finetune", by=revoker).wait("5m")
    assert [each["borrow"] for each in series(world, the.RECALL)] == told


def test_a_coming_end_says_whether_the_borrow_is_a_standing_one():
    terms = lending(maxGpus=16, maxRepeat="48h", windows=[window("00:00", "23:00")])
    world = World(fleet(6), reservation(lending=terms), burst_pool())
    world.lend(borrow("once"))
    world.lend(borrow("nightly", repeatUntil=world.now + timedelta(days=1)))
    assert {each["borrow"]: each["standing"] for each in series(world, the.STOP)} == {"once": "", "nightly": "true"}
