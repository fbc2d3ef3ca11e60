"""The room that a loan offers to pods that may borrow, and which waiting pods are moved."""

from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.planner.records.actions import Recreate
from bulkhead.scheduling.model import Constraints
from bulkhead.scheduling.selectors import Requirement
from tests.planner.builders import borrow, borrower, burst_pool, fleet, lending, reservation, training
from tests.planner.world import World

MAY = {"labels": ((names.MAY_BORROW, "finetune"),), "owner_kind": "Job"}


def crowded(mutation="v1"):
    """Two nodes to lend, and a burst pool that is full."""
    return World(fleet(4), reservation(lending=lending()), burst_pool(), mutation=mutation).add(training("busy"))


def moved(world):
    return {each.pod.name for each in world.pod_changes if isinstance(each, Recreate)}


def room(world):
    return world.admission.loans[0].room


def test_room_is_the_largest_pod_that_fits_and_none_near_the_end():
    world = crowded()
    loan = world.lend(borrow(gpus=16))
    assert [room(world.add(borrower(f"tune-{n}", loan, gpus))) for n, gpus in enumerate((6, 5))] == [8, 3]
    assert (room(world.wait("118m54s")), room(world.wait("1s"))) == (3, 0)


def test_waiting_pods_move_onto_a_loan_that_starts_oldest_first_and_no_more_than_fit():
    world = crowded().add(training("old", 6, **MAY)).wait("1s").add(training("big", **MAY), training("small", 2, **MAY))
    world.wait("1m").add(borrow()).put_decision()
    while not moved(world):
        assert world.step()
    assert moved(world) == {"old", "small"}


L4 = Constraints(node_affinity=(((Requirement(names.GPU_PRODUCT, "In", ("L4",)),),),))
STAY = {
    "no label": {"labels": ()},
    "another borrow's label": {"labels": ((names.MAY_BORROW, "other"),)},
    "no Job that would make another": {"owner_kind": ""},
    "it has preempted already": {"nominated": "gpu-3"},
    "the lent nodes are of another product": {"constraints": L4},
}


@pytest.mark.parametrize("record", STAY.values(), ids=STAY)
def test_a_waiting_pod_stays(record):
    world = crowded().add(training("waits", **MAY | record))
    world.lend(borrow())
    assert not moved(world.wait("1m"))


def test_nothing_moves_where_admission_could_not_place_the_next_pod():
    world = crowded(mutation=None).add(training("waits", **MAY))
    world.lend(borrow())
    assert (moved(world.wait("1m")), room(world)) == (set(), 0)


def test_a_pod_that_finds_no_room_on_the_loan_goes_back_once_admission_knows():
    world = crowded()
    loan = world.lend(borrow())
    world.policies_load = False
    world.add(replace(borrower("picky", loan, 1, **MAY), tolerations=()))
    assert (moved(world.wait("10s")), room(world)) == (set(), 8)
    world.policies_load = True
    assert (moved(world.settle()), room(world)) == ({"picky"}, 0)
    assert (room(world.wait("30s")), world.status().full_until) == (8, None)
