"""A loan gives back only the nodes that serving needs, and one approval serves a pool's trough work."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from bulkhead.render import joining
from e2e.harness import borrow, burst_pool, condition, deployment, eventually, job, pod, reservation, team, workload
from e2e.harness.loans import ask, borrower, decide, finished, lend, revoke
from e2e.harness.looks import admitted, metric, node_of, reasons, refusal, running
from e2e.harness.state import settled

pytestmark = pytest.mark.fleet(5)

TERMS = {"to": ["research"], "toPools": ["training"], "maxGpus": 32, "reclaimWithin": "10s", "idleFor": "1s"}
CHAT = reservation("chat", workload(replicas=3), lending=TERMS)
MODEL = deployment(pod("model", "serving", 8, pool="chat", priority=names.SERVING_CLASS))


def partition(cluster):
    """chat has a replica, a spare and two idle nodes. training has one node."""
    cluster.partition(CHAT, burst_pool("training", team(), team("vision")))
    cluster.apply(MODEL)
    running(cluster, "model", 1)


def scale(cluster, replicas):
    cluster.patch(MODEL, {"spec": {"replicas": replicas}})
    return running(cluster, "model", replicas)


def holds(cluster, request, gpus):
    live = cluster.until(request, lambda live: live["status"]["gpus"] == gpus and not live["status"]["recalls"])
    return live["status"]


def for_the_pool(**spec):
    return borrow("fill", "platform", gpus=32, minGpus=0, burstPool="training", **spec)


def trough(name, namespace, **spec):
    return pod(name, namespace, 4, priority=names.TROUGH_CLASS, **spec)


@pytest.mark.every_version
def test_one_more_replica_recalls_one_node_and_the_loan_grows_back(cluster):
    partition(cluster)
    loan = lend(cluster, borrow(gpus=16))
    large, small = cluster.run(borrower(loan, "large", 8)), cluster.run(borrower(loan, "small", 2))

    scale(cluster, 2)

    status = holds(cluster, loan, 8)
    assert (status["phase"], status["nodes"], status["usedGpus"]) == ("Active", [node_of(large)], 8)
    assert (cluster.stopped(small), cluster.stopped(large)) == (True, False)
    cluster.until(CHAT, lambda live: live["status"]["spareNodes"] == [node_of(small)])
    waiting = cluster.unschedulable(cluster.create(borrower(loan, "next", 8)))

    scale(cluster, 1)

    assert node_of(cluster.ready(waiting)) in holds(cluster, loan, 16)["nodes"]
    assert cluster.get(loan)["status"]["expiresAt"] == loan["status"]["expiresAt"]
    eventually(lambda: {"NodesRecalled", "Grown"} <= set(reasons(cluster, loan)))


@pytest.mark.mutation
def test_one_approval_puts_the_idle_nodes_to_work_for_every_team(cluster, sandbox):
    partition(cluster)
    cluster.run(pod("ordinary", "research", 8))
    cluster.apply(job(trough("sweep", "research"), 2))
    cluster.apply(deployment(trough("render", "vision", pool="training"), 2))
    waits = cluster.unschedulable(cluster.create(pod("waits", "vision", 4)))
    request = ask(cluster, for_the_pool())
    cluster.until(request, lambda live: live["status"]["offer"]["gpus"] == 16)
    assert len(cluster.pods(phase="Running")) == 2

    decide(cluster, request)
    lent = cluster.phase(request, "Active")["status"]["nodes"]

    at_work = [*running(cluster, "sweep", 2, "research"), *running(cluster, "render", 2, "vision")]
    assert {node_of(member) for member in at_work} == set(lent)
    assert all(member["spec"]["activeDeadlineSeconds"] <= 3600 for member in at_work)
    assert node_of(cluster.get(waits)) is None
    eventually(lambda: metric(sandbox.operator(), "bulkhead_borrowed_gpus") == 16)
    settled(cluster)

    scale(cluster, 3)
    assert holds(cluster, request, 0)["phase"] == "Active"
    cluster.until(CHAT, lambda live: live["status"]["spareNodes"])
    scale(cluster, 1)
    running(cluster, "render", 2, "vision")

    revoke(cluster, request)
    assert finished(cluster, request)["reason"] == "Revoked"
    assert [member for member in cluster.pods() if node_of(member) in cluster.nodes("chat")] == cluster.pods("serving")


@pytest.mark.mutation
def test_a_recall_is_no_failure_of_a_trough_job(cluster):
    partition(cluster)
    cluster.run(pod("ordinary", "research", 8))
    lend(cluster, for_the_pool())
    sweep = cluster.apply(job(trough("sweep", "research"), 4, backoffLimit=0))
    running(cluster, "sweep", 4, "research")

    scale(cluster, 2)
    running(cluster, "sweep", 2, "research")
    scale(cluster, 1)

    running(cluster, "sweep", 4, "research")
    assert not condition(cluster.get(sweep), "Failed")


@pytest.mark.mutation
@pytest.mark.operator("--lease-duration=4s")
def test_with_the_operator_dead_a_pools_loan_admits_nobody_yields_to_serving_and_ends(cluster, sandbox):
    partition(cluster)
    cluster.run(pod("ordinary", "research", 8))
    [lent, _] = lend(cluster, for_the_pool(duration="25s"))["status"]["nodes"]
    at_work = [cluster.run(trough(f"early-{number}", "research")) for number in range(3)]
    sandbox.operator().kill()

    late = cluster.unschedulable(cluster.create(trough("late", "research")))
    sneak = [{"op": "add", "path": "/spec/tolerations/-", "value": joining.toleration("chat")}]
    member = cluster.user("mallory", "edit", namespace="research")
    with pytest.raises(ApiError, match="not open to the namespace"):
        member.patch(kinds.POD, "late", sneak, "research", how="json")
    assert "reserved for serving" in refusal(cluster, trough("named", "research", nodeName=lent))
    scale(cluster, 3)

    eventually(lambda: not any((cluster.get(p) or {}).get("status", {}).get("phase") == "Running" for p in at_work))
    assert node_of(cluster.get(late)) is None


@pytest.mark.mutation
def test_renaming_a_reservation_keeps_its_loan(cluster):
    partition(cluster)
    loan = lend(cluster)
    tune = cluster.run(borrower(loan))

    cluster.delete(CHAT)
    renamed = cluster.apply(reservation("chat2", workload(replicas=3), lending=TERMS))

    cluster.until(renamed, lambda live: live["status"]["lentGpus"] == 8)
    settled(cluster)
    assert (cluster.get(loan)["status"]["phase"], cluster.stopped(tune)) == ("Active", False)


@pytest.mark.mutation
def test_a_trough_pod_gets_the_loans_deadline_before_it_has_a_node(cluster):
    """The operator may die before the pod starts. This pod has a scheduler that does not exist, so it never does."""
    partition(cluster)
    lend(cluster, for_the_pool())
    stalled = cluster.create(trough("stalled", "research", schedulerName="absent"))
    turned_down = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}

    cluster.patch(stalled, {"status": {"conditions": [turned_down]}}, subresource="status")

    let_in = cluster.until(stalled, lambda live: joining.toleration("chat") in live["spec"]["tolerations"])
    assert 3500 < let_in["spec"]["activeDeadlineSeconds"] <= 3600


@pytest.mark.parametrize(
    "terms", [borrow(gpus=16), pytest.param(for_the_pool(), marks=pytest.mark.mutation)], ids=["team", "pool"]
)
def test_a_pod_that_got_past_admission_does_not_wait_for_a_loan_to_let_it_land(cluster, sandbox, terms):
    """The pod has a scheduler that does not exist, so it is gone only if it was deleted while it waited."""
    partition(cluster)
    sandbox.operator().stop()
    cluster.client.delete(kinds.POLICY_BINDING, "bulkhead-pods")
    slipped_in = pod("slipped-in", "research", 4, pool="chat", schedulerName="absent")
    eventually(lambda: admitted(cluster, slipped_in))
    cluster.create(slipped_in)
    sandbox.start_operator()
    eventually(lambda: not admitted(cluster, pod("next", "research", 4, pool="chat")))
    settled(cluster)
    assert cluster.get(slipped_in)

    lend(cluster, terms)

    cluster.gone(slipped_in)
    eventually(lambda: "WaitingPodDeleted" in reasons(cluster, slipped_in))
