"""`bulkhead plan --at` shows a cluster at a later time."""

from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.api.base import format_time
from bulkhead.sandbox.nodes import fleet
from e2e.harness import burst_pool, reservation, workload
from tests.diagnose.plan.clusters import MUTATION, namespaces

CLUSTER = [MUTATION, *namespaces("serving", "research"), *fleet(8)]


def in_days(days):
    return format_time(datetime.now(UTC).replace(microsecond=0) + timedelta(days=days))


def launch(replicas):
    entry = {
        "name": "launch",
        "startsAt": in_days(60),
        "endsAt": in_days(62),
        "workloads": [workload(replicas=replicas)],
    }
    return [reservation(schedule=[entry]), burst_pool()]


@pytest.mark.parametrize(("days", "nodes"), [(59, 2), (61, 6), (63, 2)])
def test_it_shows_the_nodes_before_during_and_after_a_launch(plan, days, nodes):
    answer = plan(launch(5), CLUSTER, "--at", at := in_days(days))
    assert answer.json["at"] == at
    assert [len(pool["nodes"]) for pool in answer.json["pools"]] == [nodes, 8 - nodes]


def test_it_needs_no_files(plan, bulkhead):
    plan([burst_pool()], [*CLUSTER, *launch(5)])
    answer = bulkhead("plan", "--snapshot", "cluster.json", "--at", in_days(61), "-o", "json")
    assert (len(answer.json["pools"][0]["nodes"]), answer.err) == (6, "")
    assert "-f" in bulkhead("plan", "--snapshot", "cluster.json").err


def test_check_fails_today_for_a_launch_that_cannot_be_met(plan):
    answer = plan(launch(8), CLUSTER, "--check")
    assert (answer.code, [harm["reason"] for harm in answer.json["harms"]]) == (3, ["ScheduleUnmet"])


@pytest.mark.parametrize("text", ["soon", "2001-01-01", "8999-01-01"])
def test_a_time_that_makes_no_sense_is_refused(plan, text):
    answer = plan(launch(5), CLUSTER, "--at", text)
    assert (answer.code, "--at" in answer.err) == (1, True)
