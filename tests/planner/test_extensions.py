"""An extension keeps a loan's nodes, and its pods where it can, and never makes a loan longer than was approved."""

from datetime import timedelta
from itertools import product

import pytest

from tests.planner.builders import MONDAY_NOON, borrow, borrower, serving, window
from tests.planner.test_borrows import lender, state

HOUR = timedelta(hours=1)


def on_loan(terms=(), **spec):
    """The borrow finetune has gpu-1 from noon until 14:00, and the pod tune-0 there."""
    world = lender(**dict(terms)).add(serving("chat-0"))
    loan = world.lend(borrow(**spec))
    return world.add(borrower("tune-0", loan, deadline=world.admission.loans[0].longest_run))


def more(name="more", extends="finetune", **spec):
    return borrow(name, **{"extends": extends, "duration": "1h"} | spec)


def test_an_extension_keeps_the_nodes_and_the_pods():
    world = on_loan(extendableTo="6h").wait("1h").add(more())
    assert world.pods["tune-0"].deadline == 6 * 3600
    assert world.status("more").offer.message == (
        "It would keep 8 GPUs on gpu-1 until 2027-01-04T15:00:00Z. Its pods keep running. "
        "If the operator is dead, they stop at 2027-01-04T18:00:00Z."
    )
    assert world.admission.loans[0].ends_at == MONDAY_NOON + 2 * HOUR

    changes = len(world.changes)
    world.decide("more")
    assert (state(world), state(world, "more")) == ("Finished Extended", "Active")
    [loan] = world.admission.loans
    assert (loan.id, loan.borrow, loan.extensions) == (world["finetune"].loan, "finetune", ("more",))
    assert (loan.ends_at, world.status("chat").lent_gpus) == (MONDAY_NOON + 3 * HOUR, 8)
    assert (world.wait("119m").evicted, world.changes[changes:], "tune-0" in world.pods) == ([], [], True)

    assert (state(world.wait("1m"), "more"), world.lent(), "tune-0" in world.pods) == ("Finished Expired", [], False)
    assert world["finetune"].metadata.finalizers == world["more"].metadata.finalizers == ()


def test_an_extendable_loan_that_nobody_extends_ends_on_time():
    world = on_loan(extendableTo="6h").wait("2h")
    assert (state(world), world.lent(), "tune-0" in world.pods) == ("Finished Expired", [], False)


@pytest.mark.parametrize(
    ("spec", "restart", "why"),
    [({}, 2 * HOUR, "declared no extendableTo"), ({"extendableTo": "150m"}, 2.5 * HOUR, "extendableTo ends then")],
)
def test_pods_whose_deadline_comes_first_are_evicted_in_time_and_the_nodes_stay(spec, restart, why):
    world = on_loan(**spec)
    world.add(borrower("brief", world["finetune"], gpus=0, deadline=5400)).wait("1h").add(more())
    assert "The pods that run now restart" in world.says("more")
    assert why in world.says("more")
    world.decide("more").until(MONDAY_NOON + restart - timedelta(seconds=33))
    assert world.evicted == []
    assert [(each.pod.name, each.grace) for each in world.wait("33s").evicted] == [("tune-0", 30)]
    world.add(borrower("tune-1", world["more"]))
    assert (state(world, "more"), world.pods["tune-1"].node) == ("Active", "gpu-1")


@pytest.mark.parametrize("name", ["finetune", "more", "again"])
@pytest.mark.parametrize("act", ["revoke", "delete"])
def test_revoking_any_borrow_of_a_chain_ends_the_loan(name, act):
    world = on_loan()
    world.lend(more())
    assert world.lend(more("again", "more")).status.expires_at == MONDAY_NOON + 4 * HOUR
    getattr(world, act)(name).wait("30s")
    assert (world.lent(), "tune-0" in world.pods, name in world) == ([], False, act == "revoke")
    assert "again" not in world or state(world, "again") == "Finished Revoked"


def test_withdrawing_a_request_for_an_extension_leaves_the_loan():
    world = on_loan().add(more()).revoke("more").add(more("again")).decide("again", decision="Denied")
    assert [state(world, each) for each in ("finetune", "more", "again")] == [
        "Active",
        "Finished Revoked",
        "Finished Denied",
    ]


REFUSALS = {
    "past maxDuration": ({"maxDuration": "150m"}, {}, "at most 2h30m in all, and this would make 3h"),
    "past the window": ({"windows": [window("10:00", "14:00")]}, {}, "window closes"),
    "other nodes": ({}, {"gpus": 16}, "must ask for 8 GPUs of chat"),
    "no such borrow": ({}, {"extends": "typo"}, "no borrow named typo"),
    "itself": ({}, {"extends": "more"}, "no borrow named more"),
}


@pytest.mark.parametrize(("terms", "spec", "why"), REFUSALS.values(), ids=REFUSALS)
def test_an_extension_is_refused(terms, spec, why):
    world = on_loan(terms).add(more(**spec))
    assert (state(world), state(world, "more")) == ("Active", "Finished Refused")
    assert why in world.says("more")


def test_max_duration_covers_the_chain_also_when_it_is_lowered():
    world = on_loan({"maxDuration": "3h"})
    world.lend(more())
    assert "this would make 3h1m" in world.add(more("again", "more", duration="1m")).says("again")
    assert "Extend more" in world.add(more("beside")).says("beside")
    assert "at most 3h, not 4h" in world.add(borrow("long", extendableTo="4h")).says("long")
    world.edit("chat", lending={"to": ["research"], "maxGpus": 16, "maxDuration": "150m"}).wait("150m")
    assert (state(world, "more"), world.lent()) == ("Finished Recalled", [])


def test_a_window_cuts_an_extension_and_the_pods_deadline_short():
    world = on_loan({"windows": [window("10:00", "14:30")]}, extendableTo="6h")
    assert (world.pods["tune-0"].deadline, world.lend(more()).status.expires_at) == (9000, MONDAY_NOON + 2.5 * HOUR)


def test_an_approval_that_comes_once_the_reclaim_has_begun_is_too_late():
    world = on_loan().wait("110m").add(more()).wait("9m30s")
    assert (state(world), state(world, "more")) == ("Reclaiming", "Finished Lapsed")


def test_of_two_extensions_that_are_approved_at_once_one_counts():
    world = on_loan().add(more(), more("other"))
    world.put_decision("other")
    world.decide("more")
    assert (state(world, "more"), state(world, "other")) == ("Active", "Finished Lapsed")
    assert world.admission.loans[0].ends_at == MONDAY_NOON + 3 * HOUR


@pytest.mark.parametrize("revoked", [None, "finetune", "more"])
def test_no_lost_write_makes_a_loan_longer(revoked):
    """Each of the first writes is the last before a crash, in either order, and the revocation comes just then."""
    for order, writes in product((list, lambda due: due[::-1]), range(6)):
        world = on_loan(extendableTo="6h").add(more())
        world.put_decision("more")
        for _ in range(writes):
            world.step(lambda due, order=order: order(due)[:1])
        if revoked:
            world.put_revocation(revoked)
        world.settle().wait("30s" if revoked else "3h")
        assert (world.lent(), "tune-0" in world.pods) == ([], False), writes
        assert world.status().phase == world.status("more").phase == "Finished"


def test_an_extension_that_lands_after_a_recall_began_is_recalled_too():
    world = on_loan().add(more())
    world.put_decision("more")
    late = []
    world.step(lambda due: late.extend(due) or [])
    world.add(serving("chat-1", on="gpu-1")).delete("chat-1")
    for write in late:
        write()
    assert state(world.settle().wait("30s"), "more") == "Finished Recalled"
