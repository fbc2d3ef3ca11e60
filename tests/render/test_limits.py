"""Which pods each rendered quota counts."""

import pytest

from bulkhead.api import names
from bulkhead.render import limits
from tests.planner.builders import borrow, burst_pool, fleet, lending, reservation, team
from tests.planner.world import World

CLASSES = {*names.PRIORITIES, "", "own"}
COUNTED = {
    ("research", names.BURST_CLASS): CLASSES - {names.BORROWED_CLASS},
    ("launches", names.BURST_CLASS): CLASSES - {names.BORROWED_CLASS, names.TROUGH_CLASS},
    ("launches", names.PREEMPTIBLE_QUOTA): CLASSES - {names.BORROWED_CLASS, names.MUST_FINISH_CLASS},
    ("research", names.MUST_FINISH_CLASS): {names.MUST_FINISH_CLASS},
    ("research", names.BORROWED_CLASS): {names.BORROWED_CLASS},
    ("serving", names.SERVING_CLASS): CLASSES - set(names.YIELDING_CLASSES),
}


@pytest.mark.parametrize(("key", "counted"), COUNTED.items(), ids=map("/".join, COUNTED))
def test_a_quota_counts_the_classes(key, counted):
    world = World(fleet(4), reservation(lending=lending()), burst_pool(team(), team("launches", must_finish=8)))
    world.lend(borrow())
    [quota] = (each for each in world.plan.quotas if each.key == key)
    [scope] = limits.quota(quota)["spec"]["scopeSelector"]["matchExpressions"]
    assert {each for each in CLASSES if (each in scope["values"]) == (scope["operator"] == "In")} == counted
