"""Namespaces that join a pool by their labels."""

import json

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from e2e.harness import burst_pool, condition, consistently, deployment, eventually, job, pod, reservation
from e2e.harness.looks import node_of, refusal

RESEARCH, SERVING = {"kind": "research"}, {"tier": "serving"}
CHAT = reservation(namespaces=[], namespaceSelector={"matchLabels": SERVING}, failover={"count": 0})
TRAINING = burst_pool(teamSelectors=[{"namespaceSelector": {"matchLabels": RESEARCH}, "maxGpus": 16}])


def namespace(name, labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


@pytest.mark.every_version
def test_a_namespace_that_arrives_with_its_first_job_runs_it_within_its_limit(cluster):
    cluster.partition(CHAT, TRAINING)
    cluster.apply(namespace("vision", RESEARCH), job(pod("first", "vision", 8), 3))
    cluster.apply(namespace("api", SERVING | RESEARCH), deployment(pod("model", "api", 8)))

    def placed():
        return [node_of(each) for each in cluster.pods("vision") if each["spec"].get("nodeName")]

    eventually(lambda: len(placed()) == 2)
    consistently(lambda: len(placed()) == 2, seconds=1)
    assert set(placed()) < set(cluster.nodes("training"))
    assert "exceeded quota" in refusal(cluster, pod("more", "vision", pool="training"))

    [replica] = eventually(lambda: cluster.pods("api", phase="Running"))
    assert [node_of(replica)] == cluster.nodes("chat")
    assert not cluster.has_mutation or replica["spec"]["priorityClassName"] == names.SERVING_CLASS
    live = cluster.until(TRAINING, lambda live: condition(live, "Accepted")["reason"] == "NamespaceConflict")
    assert (condition(live)["status"], "api" in condition(live, "Accepted")["message"]) == ("True", True)

    with pytest.raises(ApiError, match="would match every namespace"):
        cluster.create(reservation("everyone", namespaceSelector={}))


@pytest.mark.slow
def test_plan_reads_a_namespaces_labels_and_doctor_names_who_can_change_them(cluster, tmp_path):
    cluster.partition(CHAT, TRAINING)
    (tmp_path / "team.json").write_text(json.dumps(namespace("speech", RESEARCH)))
    planned = json.loads(cluster.bulkhead("plan", "-f", tmp_path / "team.json", "-o", "json", code=2).stdout)
    assert {each["namespace"] for each in planned["quotas"]} == {"speech"}

    def finding():
        checks = json.loads(cluster.bulkhead("doctor", "-o", "json").stdout)["checks"]
        return next(each for each in checks if each["name"] == "Namespace labels")

    def bind(role):
        binding = {
            "apiVersion": kinds.ROLE_BINDING.api_version,
            "kind": kinds.ROLE_BINDING.name,
            "metadata": {"name": role, "namespace": "research"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": "alice"}],
        }
        cluster.create(binding)

    bind("admin")
    assert finding()["result"] == "ok"
    bind("cluster-admin")
    found = finding()
    assert (found["result"], "RoleBinding research/cluster-admin (for alice)" in found["message"]) == ("warn", True)
    cluster.user("alice").patch(kinds.NAMESPACE, "research", {"metadata": {"labels": {"owner": "alice"}}})
