"""What may be borrowed, when, and by which pods."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import yaml

from bulkhead.api import names
from bulkhead.api.base import format_time
from e2e.harness import borrow, burst_pool, condition, eventually, node, pod
from e2e.harness.loans import LENDING, ask, borrower, decide, finished, lend, lender, lent_cluster, moment, revoke
from e2e.harness.looks import admitted, label, metric, node_of, reasons, refusal, taints

pytestmark = pytest.mark.every_version


def window(start, end, zone="Asia/Kolkata"):
    """A daily window, in minutes from now."""
    now = datetime.now(ZoneInfo(zone))
    start, end = ((now + timedelta(minutes=each)).strftime("%H:%M") for each in (start, end))
    return {"start": start, "end": end, "timeZone": zone}


def test_a_borrow_from_request_to_record(cluster, sandbox):
    chat = cluster.partition(burst_pool(), lender())
    request = ask(cluster, borrow(gpus=5))
    assert "no borrow" in refusal(cluster, pod("early", "research", labels={names.BORROW: "finetune"}))
    decide(cluster, request)
    loan = cluster.phase(request, "Active")
    [lent] = loan["status"]["nodes"]
    assert (loan["status"]["gpus"], lent in chat["status"]["spareNodes"]) == (8, False)
    assert (label(cluster, lent), label(cluster, lent, names.LOAN)) == ("chat", loan["metadata"]["uid"])
    assert taints(cluster, lent) == {names.POOL: "chat", names.LAST_RESORT: ""}
    assert node_of(cluster.run(borrower(loan))) == lent
    eventually(lambda: metric(sandbox.operator(), "bulkhead_gpus", pool="chat", state="lent") == 8)

    revoke(cluster, loan)
    record = finished(cluster, loan)
    assert (record["reason"], record["approval"]["by"], record["revocation"]["by"]) == ("Revoked", "bob", "alice")
    assert 0 < record["loans"][0]["reclaimSeconds"] < 10
    assert (cluster.pods("research"), label(cluster, lent, names.LOAN)) == ([], None)
    assert condition(cluster.get(loan))["status"] == "True"  # or Flux would wait on it for ever

    story = ["Requested", "Approved", "Lent", "Active", "Reclaiming", "Revoked"]
    eventually(lambda: reasons(cluster, loan) == story)
    lines = [json.loads(each) for each in sandbox.operator().log.read_text().splitlines()]
    audit = [each for each in lines if each.get("uid") == loan["metadata"]["uid"]]
    assert [each["event"] for each in audit] == story
    assert {"requestedBy": "alice", "decidedBy": "bob", "nodes": [lent]}.items() <= audit[-1].items()


def test_a_borrowing_pod_must_be_able_to_yield(cluster):
    loan = lent_cluster(cluster)
    [lent] = loan["status"]["nodes"]
    stubborn = pod("job", "research", 8, labels={names.BORROW: "finetune"}, terminationGracePeriodSeconds=900)
    if not cluster.has_mutation:
        for fields in ({"terminationGracePeriodSeconds": 11}, {"activeDeadlineSeconds": 3601}, {"priority": None}):
            assert "must be able to yield" in refusal(cluster, borrower(loan, **fields))
        message = refusal(cluster, stubborn)
        stubborn["spec"] |= yaml.safe_load(message[message.index("{nodeSelector") :])
    spec = cluster.run(stubborn)["spec"]
    assert (spec["nodeName"], spec["priority"], spec["terminationGracePeriodSeconds"]) == (lent, -100, 10)

    def stops_at(live):
        return moment(live["status"]["startTime"]) + timedelta(seconds=live["spec"]["activeDeadlineSeconds"])

    cluster.until(stubborn, lambda live: stops_at(live) <= moment(loan["status"]["expiresAt"]))
    assert "exceeded quota: bulkhead-borrowed" in refusal(cluster, borrower(loan, "more", 1))

    other = next(name for name in cluster.nodes("chat") if name != lent)
    assert "reserved for serving" in refusal(cluster, borrower(loan, "wander", 0, nodeName=other))
    assert "reserved for serving" in refusal(cluster, pod("ordinary", "research", pool="training", nodeName=lent))
    assert "no borrow" in refusal(cluster, borrower(loan | {"metadata": {"namespace": "stranger"}}, "thief", 0))
    assert admitted(cluster, borrower(loan, "helper", 0, nodeName=lent))


def test_borrows_share_the_cap_and_one_that_waits_says_why_or_lapses(cluster):
    first = lent_cluster(cluster, lending=LENDING | {"maxGpus": 12})
    second, hasty = ask(cluster, borrow("second")), ask(cluster, borrow("hasty", startWithin="2s"))
    decide(cluster, second)
    waiting = cluster.until(second, lambda live: condition(live)["reason"] == "NothingToLend")
    assert "limit of 12 GPUs" in condition(waiting)["message"]
    assert finished(cluster, hasty)["reason"] == "Lapsed"

    cluster.delete(first)
    cluster.gone(first)
    cluster.phase(second, "Active")
    cluster.patch(lender(), {"spec": {"lending": {"maxGpus": 4}}})
    assert finished(cluster, second)["reason"] == "Recalled"


@pytest.mark.fleet([node(f"{fabric}-{n}", labels={"fabric": fabric}) for fabric, n in ("a0", "b0", "b1", "b2")])
def test_a_strategic_reserve_opens_only_to_a_loan_within_one_fabric(cluster):
    reserve = lender(4, failover={"count": 0}, nodes={"fabricLabel": "fabric"})
    reserve["spec"]["namespaces"] = []
    cluster.partition(reserve)
    assert "not open to" in refusal(cluster, pod("job", "research", pool="chat"))
    loan = lend(cluster, borrow(gpus=16))
    assert [name[0] for name in loan["status"]["nodes"]] == ["b", "b"]
    cluster.run(borrower(loan, "rank-0"), borrower(loan, "rank-1"))


def test_a_standing_borrow_waits_for_its_window_and_ends_with_it(cluster):
    cluster.partition(lender(lending=LENDING | {"windows": [window(60, 120)], "maxRepeat": "72h"}), burst_pool())
    until = format_time(datetime.now(UTC).replace(microsecond=0) + timedelta(hours=48))
    nightly = ask(cluster, borrow("nightly", duration="8h", repeatUntil=until))
    decide(cluster, nightly)
    cluster.until(nightly, lambda live: condition(live)["reason"] == "OutsideWindow")

    cluster.patch(lender(), {"spec": {"lending": {"windows": [window(-5, 30)]}}})
    loan = cluster.phase(nightly, "Active")
    assert timedelta(minutes=28) < moment(loan["status"]["expiresAt"]) - datetime.now(UTC) <= timedelta(minutes=30)
    job = cluster.run(borrower(loan))

    cluster.patch(lender(), {"spec": {"lending": {"windows": [window(60, 120)]}}})
    resting = cluster.until(nightly, lambda live: live["status"]["loans"])["status"]
    assert (resting["phase"], resting["nodes"], "expiresAt" in resting) == ("Approved", [], False)
    assert cluster.stopped(job)
