"""Quotas whose `status.used` lacks some pods."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bulkhead.api import names
from bulkhead.kube.parse import records
from bulkhead.planner.plan import plan
from bulkhead.render import limits
from tests.planner.builders import burst_pool, fleet, team, training
from tests.planner.world import World

GPUS = f"requests.{names.GPU}"
BURST, MUST_FINISH, PREEMPTIBLE = names.BURST_CLASS, names.MUST_FINISH_CLASS, names.PREEMPTIBLE_QUOTA


def planned(pods, used, after=5):
    """The plan, some seconds after the pods were made, while each quota has counted what `used` says."""
    world = World(fleet(4), burst_pool(team("research", 32, 16)), pods)
    usage = {
        quota.key: records.quota_usage(limits.quota(quota) | {"status": {"used": {GPUS: str(used.get(quota.name, 0))}}})
        for quota in world.plan.quotas
    }
    return plan(replace(world.plan.snapshot, quota_usage=usage), world.now + timedelta(seconds=after))


def missed(result):
    return {quota.name: quota.missed for quota in result.quotas if quota.missed}


@pytest.mark.parametrize(
    ("priority_class", "used", "expected"),
    [
        (BURST, {BURST: 16, PREEMPTIBLE: 16}, {}),
        (BURST, {BURST: 24, PREEMPTIBLE: 24}, {}),
        (BURST, {BURST: 8, PREEMPTIBLE: 16}, {BURST: 8}),
        ("", {}, {BURST: 16, PREEMPTIBLE: 16}),
        (names.TROUGH_CLASS, {}, {PREEMPTIBLE: 16}),
        (MUST_FINISH, {BURST: 16}, {MUST_FINISH: 16}),
    ],
)
def test_a_quota_is_counted_again_only_for_missing_pods_of_its_own_scope(priority_class, used, expected):
    pods = [training(f"job-{number}", priority_class=priority_class) for number in range(2)]
    assert missed(planned(pods, used)) == expected


def test_a_pod_that_has_only_just_been_made_is_looked_at_again_later():
    soon, later = (planned([training("job")], {}, after) for after in (1, 2))
    assert (missed(soon), soon.wake_at) == ({}, later.cluster.clock.now)
    assert missed(later) == {BURST: 8, PREEMPTIBLE: 8}


def test_asking_for_a_count_changes_no_limit_and_no_status():
    right, wrong = (planned([training("job")], used) for used in ({BURST: 8, PREEMPTIBLE: 8}, {}))
    assert [replace(each, missed=0) for each in wrong.quotas] == list(right.quotas)
    assert wrong.pools == right.pools
