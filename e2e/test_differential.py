"""FailoverReady agrees with kube-scheduler. `python -m e2e.differential` runs 500 cases."""

import pytest

from e2e.differential.trial import run


@pytest.mark.fleet(0)
@pytest.mark.mutation
@pytest.mark.parametrize("seeds", [range(6, 12), pytest.param(range(12, 52), marks=pytest.mark.slow)], ids=str)
def test_failover_ready_says_what_the_scheduler_then_does(cluster, seeds):
    """Which node a fault hits depends on the scheduler, so each range holds several cases that leave no room."""
    trials = run(cluster, seeds)

    assert {each.case.name: each.stuck for each in trials if each.ready and each.stuck} == {}
    false_alarms = {each.case.name: each.message for each in trials if not each.ready and not each.stuck}
    assert len(false_alarms) <= len(trials) // 20, false_alarms
    assert {each.ready for each in trials} == {True, False}
