"""One unchanged Job runs on a standing loan by night, and in its burst pool by day."""

from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.kube.client import kinds
from e2e.harness import borrow, burst_pool, condition, eventually, job, pod
from e2e.harness.loans import LENDING, ask, decide, lend, lender
from e2e.harness.looks import node_of
from e2e.test_borrowing import window
from e2e.test_kueue import install

pytestmark = pytest.mark.mutation


def work(pods, **spec):
    """With no retry to spare, and no podFailurePolicy."""
    return job(pod("sweep", "research", 8, labels={names.MAY_BORROW: "nightly"}, **spec), pods, backoffLimit=0)


def places(cluster):
    """For each pod of the Job: the pool that it selects, and whether it has a node."""
    pods = (each for each in cluster.pods("research", "sweep") if "deletionTimestamp" not in each["metadata"])
    return sorted((each["spec"]["nodeSelector"][names.POOL], bool(node_of(each))) for each in pods)


@pytest.mark.slow
@pytest.mark.timeout(420)
@pytest.mark.parametrize("queued", [False, pytest.param(True, marks=pytest.mark.own_sandbox)], ids=["quotas", "Kueue"])
def test_across_two_windows_at_no_cost_to_its_retries(cluster, queued):
    """No Kueue runs. A queued team has no quotas of ours, and its Job has the flavor's lines, as Kueue leaves it."""
    pool = burst_pool(queue={"kueue": {}}) if queued else burst_pool()
    if queued:
        install(cluster)
    cluster.partition(lender(lending=LENDING | {"windows": [window(60, 120)], "maxRepeat": "72h"}), pool)
    eventually(lambda: queued != bool(cluster.client.find(kinds.QUOTA, names.BURST_CLASS, "research")))
    until = format_time(datetime.now(UTC).replace(microsecond=0) + timedelta(hours=48))
    nightly = ask(cluster, borrow("nightly", duration="8h", repeatUntil=until))
    decide(cluster, nightly)
    sweep = cluster.create(work(3, pool="training" if queued else None))
    by_day = [("training", False), ("training", False), ("training", True)]
    eventually(lambda: places(cluster) == by_day, "burst work")
    [stays] = eventually(lambda: cluster.pods("research", phase="Running"))

    for opens_in in (-5, 1):  # The second window opens by the clock, after the first loan.
        cluster.patch(lender(), {"spec": {"lending": {"windows": [window(opens_in, 30)]}}})
        cluster.phase(nightly, "Active", timeout=90)
        eventually(lambda: places(cluster) == [("chat", True), *by_day[1:]], "a pod on the loan")
        cluster.patch(lender(), {"spec": {"lending": {"windows": [window(60, 120)]}}})
        cluster.until(nightly, lambda live: condition(live)["reason"] == "OutsideWindow")
        eventually(lambda: places(cluster) == by_day, "burst work again")

    assert len(cluster.get(nightly)["status"]["loans"]) == 2
    assert cluster.get(sweep)["status"].get("failed") is None
    assert cluster.get(stays)["status"]["phase"] == "Running"


def test_a_waiting_pod_moves_onto_a_loan_and_back_when_it_ends(cluster):
    cluster.partition(lender(), burst_pool(), burst_pool("spot", nodes={"products": ["none"]}))
    cluster.run(pod("busy", "research", 8))
    sweep = cluster.create(work(1))
    cluster.unschedulable(eventually(lambda: cluster.pods("research", "sweep"))[0])

    loan = lend(cluster, borrow("nightly"))
    [moved] = eventually(lambda: cluster.pods("research", "sweep", "Running"))
    assert [node_of(moved)] == loan["status"]["nodes"]

    cluster.delete(loan)
    [back] = eventually(lambda: cluster.pods("research", "sweep", "Pending"))
    assert (back["spec"]["priorityClassName"], cluster.get(sweep)["status"].get("failed")) == (names.BURST_CLASS, None)


@pytest.mark.slow
def test_a_pod_that_the_lent_nodes_cannot_run_ends_up_in_its_burst_pool(cluster):
    cluster.partition(lender(), burst_pool())
    lend(cluster, borrow("nightly"))
    sweep = cluster.create(work(1, nodeSelector={"kubernetes.io/hostname": cluster.nodes("training")[0]}))
    eventually(lambda: places(cluster) == [("training", True)])
    assert "fullUntil" in cluster.get(borrow("nightly"))["status"]
    assert cluster.get(sweep)["status"].get("failed") is None
