"""A team's must-finish work displaces its own trough work, and nothing else."""

import pytest

from bulkhead.api import names
from tests.planner.builders import burst_pool, fleet, team, training
from tests.planner.world import World

TROUGH, MUST_FINISH = ({"priority_class": each} for each in (names.TROUGH_CLASS, names.MUST_FINISH_CLASS))


def full_of_trough(*sizes):
    world = World(fleet(4), burst_pool(team(gpus=sum(sizes), must_finish=8), team("vision")))
    for number, gpus in enumerate(sizes):
        world.wait("1m").add(training(f"trough-{number}", gpus, **TROUGH))
    return world.add(training("theirs", 1, namespace="vision", **TROUGH))


@pytest.mark.parametrize(
    ("sizes", "wanted", "victims"),
    [((4, 4, 4), 4, [2]), ((4, 4, 4), 5, [1, 2]), ((8, 1), 4, [0]), ((4, 4, 16), 8, [2])],
    ids=["the newest", "as many as it takes", "and no more", "one that waits"],
)
def test_trough_work_goes(sizes, wanted, victims):
    world = full_of_trough(*sizes).add(training("launch", wanted, **MUST_FINISH)).wait("5m")
    assert world.evictions() == {f"trough-{number}": "OverLimit" for number in victims}
    assert world.quota("research", names.PREEMPTIBLE_QUOTA) == {"requests.nvidia.com/gpu": sum(sizes) - wanted}


def test_nothing_goes_for_a_pod_that_has_no_node_or_for_a_lower_limit_alone():
    world = full_of_trough(8, 8).add(training("launch", 8, tolerations=(), **MUST_FINISH))
    assert world.edit("training", teams=[team(gpus=8, must_finish=8)]).wait("5m").evicted == []


def test_nothing_goes_until_the_quota_would_refuse_its_successor():
    world = full_of_trough(8)
    world.put(training("launch", 8, **MUST_FINISH))
    world.step(lambda due: [])
    assert (world.plan.evictions, world.plan.pools[0].status.holds("Ready")) == ((), True)
    assert list(world.settle().evictions()) == ["trough-0"]
