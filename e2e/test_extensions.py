"""One more hour: an extension, asked for and approved from the command line."""

from datetime import timedelta

import pytest

from bulkhead.api import names
from e2e.harness import borrow, consistently, eventually, job, pod
from e2e.harness.loans import finished, lent_cluster, moment, wait_until
from e2e.harness.looks import label, node_of, refusal

pytestmark = pytest.mark.mutation
EXTEND = ("extend", "finetune", "-n", "research", "--as=alice", "--reason=two more epochs")
SECOND = borrow("finetune-2")


def trainer(name="trainer"):
    return pod(name, "research", 8, labels={names.BORROW: "finetune"}, terminationGracePeriodSeconds=1)


def extend_and_approve(cluster, by):
    cluster.bulkhead(*EXTEND, f"--by={by}")
    return cluster.bulkhead("approve", "finetune-2", "--as=bob", "--yes").stdout


def test_a_second_person_extends_a_loan_and_revoking_the_first_borrow_ends_both(cluster):
    loan = lent_cluster(cluster, borrow(extendableTo="3h"))
    running = cluster.run(trainer())
    assert running["spec"]["activeDeadlineSeconds"] > 2.9 * 3600
    assert "at most one of" in refusal(cluster, borrow("both", by="admin", extends="finetune", extendableTo="2h"))

    assert "bulkhead approve finetune-2" in cluster.bulkhead(*EXTEND, "--by=1h").stdout
    assert "a second person must decide" in cluster.bulkhead("approve", "finetune-2", "--as=alice", code=1).stderr
    shown = " ".join(cluster.bulkhead("approve", "finetune-2", "--as=bob", "--yes").stdout.split())
    assert "Its pods keep running. If the operator is dead, they stop at" in shown
    first, second = loan["status"], cluster.phase(SECOND, "Active")["status"]
    assert (second["nodes"], finished(cluster, loan)["reason"]) == (first["nodes"], "Extended")
    assert moment(second["expiresAt"]) - moment(first["expiresAt"]) == timedelta(hours=1)
    assert "in all" in cluster.bulkhead(*EXTEND, "--by=7h", code=1).stderr
    assert "deletionTimestamp" not in cluster.get(running)["metadata"]

    cluster.bulkhead("revoke", "finetune", "--as=bob")
    assert finished(cluster, SECOND)["reason"] == "Revoked"
    assert (cluster.stopped(running), label(cluster, first["nodes"][0], names.LOAN)) == (True, None)


@pytest.mark.slow
def test_an_extendable_pod_runs_on_past_the_first_end_and_stops_at_the_second(cluster):
    loan = lent_cluster(cluster, borrow(duration="40s", extendableTo="10m"))
    running = cluster.run(trainer())
    extend_and_approve(cluster, "15s")
    wait_until(loan["status"]["expiresAt"])
    consistently(lambda: cluster.get(running)["status"]["phase"] == "Running", seconds=4)
    assert (finished(cluster, SECOND)["reason"], cluster.stopped(running)) == ("Expired", True)


@pytest.mark.slow
def test_without_extendable_to_a_job_restarts_on_the_same_node_and_counts_no_failure(cluster):
    loan = lent_cluster(cluster, borrow(duration="40s"))
    policy = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    work = cluster.create(job(trainer(), backoffLimit=0, podFailurePolicy=policy))
    [before] = eventually(lambda: cluster.pods("research", phase="Running"))
    assert "restart" in extend_and_approve(cluster, "1h")
    wait_until(loan["status"]["expiresAt"])
    [after] = eventually(lambda: cluster.pods("research", phase="Running"))
    assert after["metadata"]["uid"] != before["metadata"]["uid"]
    assert (node_of(after), cluster.get(work)["status"].get("failed")) == (node_of(before), None)
