"""Promise 6: two people, checked by the API server."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from e2e.harness import borrow, burst_pool, condition, consistently, eventually, reservation
from e2e.harness.loans import ask, borrower, decide, finished, lend, lender, revoke, write_status
from e2e.harness.looks import refusal

pytestmark = pytest.mark.every_version

GITOPS = "system:serviceaccount:default:gitops"


def role(name, *verbs, resource="breakglassborrows", **rule):
    rules = [{"apiGroups": [names.GROUP], "resources": [resource], "verbs": list(verbs)} | rule]
    return {"apiVersion": kinds.ROLE.api_version, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}


def approval(request, by, **fields):
    return {"decision": "Approved", "by": by, "uid": request["metadata"]["uid"]} | fields


def test_the_requester_is_the_caller_unless_a_service_account_may_delegate(cluster):
    cluster.namespace("research")
    with pytest.raises(ApiError, match="your own user name, mallory"):
        cluster.user("mallory", "bulkhead-requester").create(borrow(by="alice"))
    with pytest.raises(ApiError, match="delegate"):
        cluster.user(GITOPS, "bulkhead-requester").create(borrow(by="alice"))

    cluster.apply(role("delegate", "delegate"))
    with pytest.raises(ApiError, match="your own user name"):
        cluster.user("mallory", "delegate").create(borrow(by="alice"))
    gitops = cluster.user(GITOPS, "delegate")
    uid = "00000000-0000-0000-0000-000000000000"
    forged = borrow(by="alice") | {"status": {"approval": {"decision": "Approved", "by": "bob", "uid": uid}}}
    assert "approval" not in gitops.create(forged).get("status", {})

    with pytest.raises(ApiError, match="cannot be changed"):
        cluster.patch(borrow(), {"spec": {"gpus": 16}})
    assert "cannot yield" in refusal(cluster, borrow("stubborn", by="admin", checkpointable=False))


def test_only_a_second_person_with_the_verb_decides_and_it_is_final(cluster):
    cluster.partition(lender(), burst_pool())
    request = ask(cluster, borrow())
    cluster.apply(
        role("status", "patch", resource="breakglassborrows/status"),
        role("approve-other", "approve", resource="inferencereservations", resourceNames=["other"]),
    )
    bob = cluster.user("bob", "bulkhead-approver")
    for words, client, status in (
        ("second person", cluster.user("alice", "bulkhead-approver"), {"approval": approval(request, "alice")}),
        ("your own user name", bob, {"approval": approval(request, "carol")}),
        ("UID of this very borrow", bob, {"approval": approval(request, "bob", uid="another")}),
        ("Only a person", cluster.user(GITOPS, "bulkhead-approver"), {"approval": approval(request, GITOPS)}),
        ("verb approve", cluster.user("eve", "status", "approve-other"), {"approval": approval(request, "eve")}),
        ("requester or an approver", cluster.user("eve"), {"revocation": {"by": "eve"}}),
        ("Only the operator", bob, {"phase": "Active", "nodes": ["gpu-0"]}),
    ):
        with pytest.raises(ApiError, match=words):
            write_status(client, request, **status)
    assert cluster.until(request, condition)["status"]["phase"] == "Pending"

    decide(cluster, request, "Denied")
    assert finished(cluster, request)["reason"] == "Denied"
    for change in (approval(request, "bob"), None):
        with pytest.raises(ApiError, match="final"):
            write_status(bob, request, approval=change)


def test_no_robot_decides_and_no_person_is_taken_for_one(cluster):
    cluster.namespace("research")
    request = ask(cluster, borrow())
    role = "arn:aws:sts::111122223333:assumed-role"

    def approve(name):
        body = {"status": {"approval": approval(request, name)}}
        admin = cluster.client.acting_as(name, ["system:masters"])
        return admin.patch(kinds.BORROW, "finetune", body, "research", subresource="status", dry_run=True)

    for robot in (
        "deploy@project.iam.gserviceaccount.com",
        "serviceAccount:project.svc.id.goog[ci/deploy]",
        f"{role}/ci/GitHubActions",
        f"{role}/node/i-0123456789abcdef0",
        "https://issuer.example#repo:org/app:ref:refs/heads/main",
        "gitlab:project_path:org/app:ref_type:branch:ref:main",
        "system:node:gpu-0",
    ):
        with pytest.raises(ApiError, match="Only a person"):
            approve(robot)
    for person in ("bob@example.com", "oidc:repo-admin", "system:admin", f"{role}/AWSReservedSSO_Admin_1/i-ting"):
        assert approve(person)["status"]["approval"]["by"] == person


def test_git_restarts_no_finished_borrow_and_a_recreated_one_needs_a_new_approval(cluster):
    cluster.partition(lender(), burst_pool())
    loan = lend(cluster)
    revoke(cluster, loan)
    record = finished(cluster, loan)
    cluster.client.acting_as("alice", ["system:masters"]).apply(borrow(), manager="git")
    consistently(lambda: cluster.get(loan)["status"] == record, seconds=1)

    cluster.delete(loan)
    cluster.gone(loan)
    again = ask(cluster, borrow())
    with pytest.raises(ApiError, match="UID of this very borrow"):
        write_status(cluster.user("bob"), again, approval=record["approval"])
    assert condition(cluster.until(again, condition))["reason"] == "AwaitingApproval"
    assert "no borrow" in refusal(cluster, borrower(loan))


def test_nothing_activates_unless_the_rule_is_enforced_and_older_than_the_borrow(cluster):
    cluster.partition(lender(), burst_pool())
    binding = cluster.client.get(kinds.POLICY_BINDING, names.APPROVAL_POLICY)
    cluster.delete(binding)

    def forge():
        try:
            return cluster.create(borrow(by="alice"))
        except ApiError:
            return None

    request = eventually(forge)
    write_status(cluster.client, request, approval=approval(request, "bob"))
    cluster.until(request, lambda live: condition(live)["reason"] == "ApprovalUnguarded")

    cluster.apply(binding | {"metadata": {"name": names.APPROVAL_POLICY}})
    record = finished(cluster, request)
    assert (record["reason"], record["loans"]) == ("Refused", [])


def test_the_default_is_no(cluster):
    cluster.partition(reservation(), burst_pool())
    request = ask(cluster, borrow())
    assert finished(cluster, request)["reason"] == "Refused"
    assert "lends nothing" in condition(cluster.get(request))["message"]
