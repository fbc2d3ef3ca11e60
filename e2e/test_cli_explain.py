"""`bulkhead status` and `bulkhead why`, on what a real scheduler and real controllers report."""

import json
import shlex

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import burst_pool, deployment, eventually, job, pod, reservation, team, workload
from e2e.harness.loans import lender


@pytest.mark.every_version
def test_status_and_why_on_a_busy_cluster(cluster):
    assert "no pools yet" in cluster.bulkhead("status").stdout
    cluster.partition(reservation("chat", workload(replicas=4, gpus=4)), burst_pool("training", team(gpus=16)))
    cluster.run(
        pod("model", "serving", gpus=4, pool="chat", priority=names.SERVING_CLASS),
        pod("first", "research", gpus=8, pool="training"),
    )
    cluster.unschedulable(cluster.create(pod("second", "research", gpus=8, pool="training")))
    cluster.apply(job(pod("third", "research", gpus=8, pool="training")))
    cluster.apply(deployment(pod("sneak", "research", pool="chat")))
    cluster.apply(deployment(pod("stray", "default")))
    for workload_name in ("third", "sneak"):
        eventually(lambda name=workload_name: refusals(cluster, name))
    cluster.unschedulable(eventually(lambda: cluster.pods("default"))[0])

    chat, training = json.loads(cluster.bulkhead("status", "-o", "json").stdout)["pools"]
    assert {state: gpus for state, gpus in chat["gpus"].items() if gpus} == {"serving": 4, "spare": 8, "idle": 12}
    assert (training["gpus"]["training"], training["waiting"]) == (8, {"pods": 1, "gpus": 8})

    def why(name, *args, **options):
        return cluster.bulkhead("why", name, "-n", "research", *args, **options)

    assert "8 of its 8 GPUs are in use" in why("second").stdout
    assert "bulkhead-burst allows 16, the namespace's pods hold 16" in why("job/third").stdout
    assert "The pool chat is not open to the namespace research" in why("sneak").stdout
    assert "default is in no pool" in json.loads(cluster.bulkhead("why", "deploy/stray", "-o", "json").stdout)["cause"]
    assert "no pod called absent" in why("absent", code=1).stderr

    cluster.user("bob", "bulkhead-approver")
    limited = cluster.bulkhead("status", "--as=bob")
    assert "chat (reservation)  3 nodes, 24 GPUs" in limited.stdout
    assert "no node map" in limited.stderr


@pytest.mark.slow
def test_a_team_member_learns_why_and_can_run_the_borrow_line(cluster):
    cluster.partition(lender(), burst_pool("training", team(gpus=1000)))
    cluster.user("alice", "view", "bulkhead-requester", namespace="research")
    cluster.apply(job(pod("train", "research", gpus=8, pool="training"), pods=5))

    def posted():
        return cluster.client.items(kinds.EVENT, "research", fields="reason=Waiting")

    eventually(posted, "the operator's answer", timeout=90)  # A group of the same name is looked at once a minute.
    [event] = posted()
    assert "The pool training has no room" in event["message"]
    unbound = {each["metadata"]["name"] for each in cluster.pods("research") if "nodeName" not in each["spec"]}
    other = min(unbound - {event["involvedObject"]["name"]})
    said = cluster.bulkhead("why", other, "-n", "research", "--as=alice").stdout
    assert "The pool training has no room" in said
    assert "Insufficient nvidia.com/gpu" in said

    [line] = [each for each in said.splitlines() if each.strip().startswith("bulkhead borrow")]
    asked = json.loads(cluster.bulkhead(*shlex.split(line)[1:], "--as=alice", "-ojson").stdout)
    assert (asked["spec"]["gpus"], asked["status"]["phase"]) == (8, "Pending")


def refusals(cluster, name):
    events = cluster.client.items(kinds.EVENT, "research", fields="reason=FailedCreate")
    return [each for each in events if each["involvedObject"]["name"].startswith(name)]
