"""A rollout at the peak completes on the room that `surge: Needed` reserves, and a schedule needs no edit."""

from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.api.base import format_time
from bulkhead.kube.client import kinds
from e2e.harness import burst_pool, condition, deployment, eventually, job, pod, reservation, workload
from e2e.harness.looks import running


@pytest.mark.mutation
@pytest.mark.fleet(6)
@pytest.mark.parametrize(("unavailable", "nodes"), [("25%", 4), (0, 5)])
def test_a_rollout_at_the_peak_completes_while_serving_stays_ready_and_training_runs_on(cluster, unavailable, nodes):
    chat = reservation(workloads=[], discovery={"maxGpus": 64}, failover={"count": 0}, healing={"after": "0s"})
    cluster.partition(chat, burst_pool())
    template = pod("model", "serving", 8, stop_after="grace", terminationGracePeriodSeconds=1)
    strategy = {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": unavailable}}
    app = cluster.apply(deployment(template, 4, strategy=strategy))
    old = {replica["metadata"]["name"] for replica in running(cluster, "model", 4)}
    cluster.apply(job(pod("pretrain", "research", 8), 6 - nodes))
    training = running(cluster, "pretrain", 6 - nodes, "research")
    before = cluster.until(chat, lambda live: condition(live, "ServingReady")["status"] == "True")

    cluster.patch(app, {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}})
    eventually(lambda: old.isdisjoint(replica["metadata"]["name"] for replica in cluster.pods("serving")))
    running(cluster, "model", 4)

    assert not any(map(cluster.stopped, training))
    changes = cluster.client.watch(kinds.RESERVATION, before["metadata"]["resourceVersion"], seconds=1)
    for seen in (before, *(live for event, live in changes if event == "MODIFIED")):
        assert (seen["status"]["nodeCount"], condition(seen, "ServingReady")["status"]) == (nodes, "True"), seen


def test_the_operator_wakes_at_both_ends_of_a_scheduled_floor(cluster):
    cluster.partition(reservation(), burst_pool())
    starts_at, ends_at = (format_time(datetime.now(UTC) + timedelta(seconds=seconds)) for seconds in (4, 8))
    entry = {"name": "launch", "startsAt": starts_at, "endsAt": ends_at, "prepare": "2s"}
    chat = cluster.partition(reservation(schedule=[entry | {"workloads": [workload(replicas=3)]}]))
    for nodes in (4, 2):
        cluster.until(chat, lambda live, nodes=nodes: live["status"]["nodeCount"] == nodes, timeout=15)
