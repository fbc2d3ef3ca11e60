"""The morning of `make bench`'s day. Each step waits for the outcome itself, so nothing is timed."""

import pytest

from e2e.bench import splits
from e2e.bench.day_cluster import NODES, DayCluster, limit
from e2e.harness import eventually

pytestmark = [pytest.mark.slow, pytest.mark.mutation, pytest.mark.fleet(NODES)]

MORNING = (6, 7, 8, 10, 11, 12, 14, 16)


def go_through_the_morning(cluster, split, least_gpus):
    """Returns how many training pods were stopped."""
    with DayCluster(cluster, split, MORNING[0], gang=1) as day:
        for replicas in MORNING:
            day.scale(replicas)

            def is_reached(replicas=replicas):
                settled, outcome = day.is_settled(quiet=0), day.outcome()
                assert outcome.has_empty_node, outcome
                assert outcome.training_gpus >= least_gpus(replicas), outcome
                return settled

            eventually(is_reached, f"a spare and training's share beside {replicas} replicas", 90)
    return day.stopped


def test_as_init_writes_it_training_gets_what_pools_by_hand_give_and_is_never_stopped(cluster):
    assert go_through_the_morning(cluster, splits.as_init_writes_it, lambda _: limit(max(MORNING))) == 0


def test_with_one_borrow_training_gets_nine_tenths_of_the_limit(cluster):
    assert go_through_the_morning(cluster, splits.with_one_borrow, lambda replicas: 0.9 * limit(replicas)) <= 12
