"""Promises 7 and 8: a borrow ends, and serving takes its GPUs back, with the operator or without."""

from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import borrow, condition, disruption_budget, eventually, job, pod
from e2e.harness.loans import borrower, finished, lender, lent_cluster, moment, revoke, wait_until
from e2e.harness.looks import label, metric, node_of, reasons, refusal

pytestmark = pytest.mark.every_version

SLACK = timedelta(seconds=3)
"""For a kubelet's report, and for a busy machine."""


def replica(name):
    return pod(name, "serving", 8, pool="chat", priority=names.SERVING_CLASS)


@pytest.mark.slow
def test_an_expiring_job_gets_its_whole_grace_and_is_gone_on_time_past_its_budget(cluster):
    loan = lent_cluster(cluster, borrow(duration="16s"))
    ignore = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
    cluster.apply(disruption_budget("train", "research"))
    train = cluster.apply(job(borrower(loan, "train", stop_after="grace"), backoffLimit=0, podFailurePolicy=ignore))
    [running] = eventually(lambda: cluster.pods("research", phase="Running"))

    evicted = cluster.until(running, lambda live: live["metadata"]["deletionTimestamp"])
    end = moment(loan["status"]["expiresAt"])
    assert evicted["metadata"]["deletionGracePeriodSeconds"] == 5
    assert moment(evicted["metadata"]["deletionTimestamp"]) <= end
    assert condition(evicted, "DisruptionTarget")["status"] == "True"

    record = finished(cluster, loan)
    assert record["reason"] == "Expired"
    assert moment(record["loans"][0]["returnedAt"]) <= end + SLACK
    eventually(lambda: "FailedCreate" in reasons(cluster, train))  # it tried again, and found the door shut
    assert not condition(cluster.get(train), "Failed")
    assert not [each for each in cluster.pods("research") if each["metadata"]["uid"] != running["metadata"]["uid"]]


@pytest.mark.slow
def test_a_job_that_replaces_its_pod_at_once_finds_the_door_shut(cluster):
    loan = lent_cluster(cluster)
    train = cluster.apply(job(borrower(loan, "train", 2), 2, podReplacementPolicy="TerminatingOrFailed"))
    eventually(lambda: len(cluster.pods("research", phase="Running")) == 2)
    cluster.unschedulable(
        cluster.create(borrower(loan, "waiting", 1, nodeSelector={names.LOAN: loan["status"]["loan"], "no": "such"}))
    )
    before = {each["metadata"]["name"] for each in cluster.pods("research")}

    revoke(cluster, loan)
    assert finished(cluster, loan)["reason"] == "Revoked"
    eventually(lambda: "FailedCreate" in reasons(cluster, train))
    assert {each.name for each in cluster.writes() if each.resource == "pods/eviction"} == before
    eventually(lambda: not cluster.pods("research"))


def test_a_node_is_back_only_when_its_pods_are_gone(cluster, sandbox):
    loan = lent_cluster(cluster, lending={"to": ["research"], "maxGpus": 8, "reclaimWithin": "1s"})
    [lent] = loan["status"]["nodes"]
    stuck = cluster.run(borrower(loan, terminationGracePeriodSeconds=1))
    sandbox.process("kubelets").pause()
    try:
        cluster.delete(loan)
        late = cluster.until(loan, lambda live: condition(live, "Overdue")["status"] == "True")
        assert (late["status"]["phase"], label(cluster, lent, names.LOAN)) == ("Reclaiming", loan["status"]["loan"])
        eventually(lambda: metric(sandbox.operator(), "bulkhead_borrows_overdue") == 1)
    finally:
        sandbox.process("kubelets").resume()
    cluster.gone(loan)
    assert (cluster.stopped(stuck), label(cluster, lent, names.LOAN)) == (True, None)


def test_a_lent_node_that_dies_during_reclaim_is_replaced_and_not_counted_as_returned(cluster, sandbox):
    loan = lent_cluster(cluster, healing={"after": "1s"})
    [lent], [burst] = loan["status"]["nodes"], cluster.nodes("training")
    cluster.run(borrower(loan, stop_after="grace"))
    revoke(cluster, loan)
    cluster.phase(loan, "Reclaiming")
    sandbox.kill_node(lent)

    chat = cluster.until(lender(), lambda live: burst in live["status"]["nodes"])
    assert chat["status"]["gpus"] == 24
    assert cluster.get(loan)["status"]["phase"] == "Reclaiming"
    cluster.client.delete(kinds.NODE, lent)
    assert finished(cluster, loan)["reason"] == "Revoked"


@pytest.mark.operator("--lease-duration=4s")
def test_with_the_operator_dead_the_borrower_stops_on_time_and_a_late_pod_is_refused(cluster, sandbox):
    loan = lent_cluster(cluster, borrow(duration="15s"))
    end = moment(loan["status"]["expiresAt"])
    running = cluster.run(borrower(loan, terminationGracePeriodSeconds=1))
    cluster.until(
        running,
        lambda live: (
            moment(live["status"]["startTime"]) + timedelta(seconds=live["spec"]["activeDeadlineSeconds"]) <= end
        ),
    )
    sandbox.operator().kill()

    assert cluster.phase(running, "Failed")["status"]["reason"] == "DeadlineExceeded"
    assert datetime.now(UTC) <= end + SLACK
    wait_until(loan["status"]["expiresAt"])
    backdated = borrower(loan, "late")
    backdated["metadata"]["creationTimestamp"] = loan["status"]["startedAt"]
    assert "no borrow" in refusal(cluster, backdated)

    sandbox.start_operator()
    record = finished(cluster, loan)
    assert (record["reason"], record["expiresAt"]) == ("Expired", loan["status"]["expiresAt"])


@pytest.mark.operator("--lease-duration=4s")
def test_with_the_operator_dead_serving_starts_and_preempts_the_borrower(cluster, sandbox):
    loan = lent_cluster(cluster, failover={"count": 0})
    running = cluster.run(borrower(loan))
    sandbox.operator().kill()

    cluster.run(replica("first"))
    assert node_of(cluster.run(replica("second"))) == node_of(running)
    assert cluster.stopped(running)

    sandbox.start_operator()
    assert finished(cluster, loan)["reason"] == "Recalled"


def test_a_loan_is_recalled_once_the_spare_is_in_use(cluster):
    loan = lent_cluster(cluster)
    cluster.run(borrower(loan), replica("first"))
    assert cluster.get(loan)["status"]["phase"] == "Active"

    running = cluster.run(replica("second"))
    assert node_of(running) not in loan["status"]["nodes"]
    assert finished(cluster, loan)["reason"] == "Recalled"
    assert not cluster.pods("research")
