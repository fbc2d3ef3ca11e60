"""`bulkhead status -n TEAM`, for a researcher who has one ClusterRole, bound in the team's namespace alone."""

import json
import shlex

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import burst_pool, eventually, job, pod, team
from e2e.harness.loans import lender
from e2e.harness.looks import refusal


def test_a_researcher_sees_what_the_team_holds_what_waits_and_what_it_could_borrow(cluster):
    cluster.partition(lender(), burst_pool("training", team("research", 16, mustFinishGpus=4), team("vision")))
    cluster.user("alice", "bulkhead-team", "bulkhead-requester", namespace="research")
    cluster.run(
        pod("thesis", "research", 4, pool="training", priority=names.MUST_FINISH_CLASS),
        pod("secret", "vision", 2, pool="training"),
    )
    cluster.apply(job(pod("sweep", "research", 8, pool="training"), pods=2))
    for reason in ("Waiting", "FailedCreate"):
        eventually(lambda reason=reason: cluster.client.items(kinds.EVENT, "research", fields=f"reason={reason}"))

    shown = cluster.bulkhead("status", "-n", "research", "--as=alice")
    assert shown.stderr == ""
    assert "Holds 4 of 16 GPUs: 4 must-finish\n  The pool training allows 16, 4 as must-finish" in shown.stdout
    assert "job/sweep (1 pod, 8 GPUs): The pool training has no room" in shown.stdout
    assert "job/sweep: Its next pod is refused." in shown.stdout
    assert "From chat: 16 GPUs now, and at most 16 for 8h" in shown.stdout
    assert "secret" not in shown.stdout

    ask = shlex.split(shown.stdout.partition("To ask: bulkhead ")[2])
    assert json.loads(cluster.bulkhead(*ask, "--as=alice", "-ojson").stdout)["status"]["offer"]["gpus"] == 16
    found = json.loads(cluster.bulkhead("status", "-n", "research", "--as=alice", "-ojson").stdout)
    assert (found["team"]["holds"], len(found["borrows"])) == ({names.GPU: {"must-finish": 4}}, 1)
    assert "bulkhead-team" in cluster.bulkhead("status", "-n", "vision", "--as=alice", code=1).stderr


@pytest.mark.every_version
@pytest.mark.no_operator
def test_the_schema_refuses_a_guarantee_without_bulkheads_queues(cluster):
    selector = {"namespaceSelector": {"matchLabels": {"a": "b"}}, "maxGpus": 8, "guaranteedGpus": 8}
    for spec in ({"teams": [team(guaranteedGpus=8)]}, {"teamSelectors": [selector]}):
        for queue in ({}, {"queue": {"kueue": {"flavorsOnly": True}}}):
            assert "guaranteedGpus is kept by Kueue's queues" in refusal(cluster, burst_pool(**spec | queue))
        cluster.create(burst_pool(**spec, queue={"kueue": {}}), dry_run=True)
