"""Which pods each rendered quota counts."""

import pytest

from bulkhead.api import names
from bulkhead.planner.quotas import Quota
from bulkhead.render import limits

CLASSES = {*names.PRIORITIES, "", "own"}
COUNTED = {
    names.BURST_CLASS: CLASSES - {names.BORROWED_CLASS},
    names.MUST_FINISH_CLASS: {names.MUST_FINISH_CLASS},
    names.BORROWED_CLASS: {names.BORROWED_CLASS},
    names.SERVING_CLASS: CLASSES - set(names.YIELDING_CLASSES),
}


@pytest.mark.parametrize(("name", "counted"), COUNTED.items(), ids=COUNTED)
def test_a_quota_counts_the_classes(name, counted):
    [scope] = limits.quota(Quota("namespace", name, {}))["spec"]["scopeSelector"]["matchExpressions"]
    assert {each for each in CLASSES if (each in scope["values"]) == (scope["operator"] == "In")} == counted
