"""Serving first, from end to end: no number is typed, and no serving pod is refused or evicted."""

import json
import re

import pytest
import yaml

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import (
    autoscaler,
    burst_pool,
    condition,
    consistently,
    deployment,
    eventually,
    job,
    node,
    pod,
    reservation,
    team,
    workload,
)
from e2e.harness.builders import bare_crd, priority_class
from e2e.harness.looks import admitted, label, node_of, refusal, running, taints


def says(cluster, pool, kind, status, reason=None, timeout=45):
    def holds(live):
        found = condition(live, kind)
        return found.get("status") == status and reason in (None, found["reason"])

    return condition(cluster.until(pool, holds, f"{kind}={status}", timeout), kind)["message"]


def events(cluster, namespace, *reasons):
    return [each["message"] for each in cluster.client.items(kinds.EVENT, namespace) if each["reason"] in reasons]


@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.fleet(8)
def test_from_init_to_two_dead_nodes(cluster, sandbox, tmp_path):
    llama = cluster.apply(deployment(pod("llama", "chat", 4), 2))
    cluster.apply(autoscaler("llama", 3, "chat", least=2))
    running(cluster, "llama", 2, "chat")
    cluster.apply(deployment(pod("embed", "chat", 1), 1, strategy={"type": "Recreate"}))
    cluster.apply(job(pod("pretrain", "research", 8), 5))
    running(cluster, "pretrain", 5, "research")
    file = tmp_path / "pools.yaml"

    file.write_text(cluster.bulkhead("init").stdout)
    for mode in ("Warn", "Enforce"):
        file.write_text(file.read_text().replace("mode: Warn", f"mode: {mode}"))
        planned = json.loads(cluster.bulkhead("plan", "-f", file, "-o", "json", code=2).stdout)
        assert {each["reason"] for each in planned["harms"]} <= {"Evicted"}
        assert {each["namespace"] for each in planned["evictions"]} <= {"research"}
        cluster.kubectl("apply", "-f", file)
        serving, _ = pools = list(yaml.safe_load_all(file.read_text()))
        eventually(lambda pools=pools: all(cluster.get(each)["status"].get("nodes") for each in pools))
    before = cluster.ready(*reversed(pools))["status"]["nodeCount"]

    raised = autoscaler("llama", 6, "chat", least=6)
    (tmp_path / "hpa.json").write_text(json.dumps(raised))
    planned = json.loads(cluster.bulkhead("plan", "-f", tmp_path / "hpa.json", "-o", "json", code=2).stdout)
    cluster.apply(raised)
    running(cluster, "llama", 6, "chat")
    assert cluster.ready(serving)["status"]["nodeCount"] == before + len(planned["nodes"]) > before

    cluster.kubectl("-n", "chat", "rollout", "restart", "deployment/llama")
    cluster.kubectl("-n", "chat", "rollout", "status", "deployment/llama", "--timeout=90s")
    dead = []
    for _ in range(2):
        dead.append(node_of(running(cluster, "llama", 6, "chat", off=dead)[0]))
        sandbox.kill_node(dead[-1])
    running(cluster, "llama", 6, "chat", off=dead, timeout=120)
    running(cluster, "embed", 1, "chat", off=dead)

    says(cluster, serving, "ServingReady", "True")
    says(cluster, serving, "DemandCovered", "True")
    assert cluster.get(llama)["spec"]["replicas"] == 6
    assert events(cluster, "chat", "FailedCreate", "Evicted", "Preempted") == []


@pytest.mark.every_version
def test_status_doctor_and_why_name_what_keeps_a_replica_from_starting(cluster):
    chat = cluster.partition(reservation())
    joined = {"pool": "chat", "priority": names.SERVING_CLASS}
    theirs = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "theirs", "namespace": "serving"}}
    cluster.until(cluster.apply(theirs | {"spec": {"hard": {"pods": "0"}}}), lambda live: live["status"]["hard"])
    app = cluster.apply(deployment(pod("llama", "serving", 8, **joined), 1, strategy={"type": "Recreate"}))

    message = says(cluster, chat, "ServingReady", "False", "ReplicasRefused")
    assert "Deployment serving/llama" in message
    assert "exceeded quota: theirs" in message
    checks = json.loads(cluster.bulkhead("doctor", "-o", "json", code=1).stdout)["checks"]
    assert [each for each in checks if each["result"] == "fail" and "serving/llama" in each["message"]]
    assert re.search(r"serving/llama +0 of 1 ready .* 1 refused", cluster.bulkhead("status").stdout)

    cluster.delete(theirs)
    cluster.patch(app, {"spec": {"template": {"spec": {"nodeSelector": {"disk": "fast"}}}}})
    assert "selector" in says(cluster, chat, "ServingReady", "False", "ReplicasUnschedulable").lower()
    assert "quota" not in cluster.bulkhead("why", "-n", "serving", "deployment/llama", code=None).stdout

    cluster.patch(app, {"spec": {"template": {"spec": {"nodeSelector": {"disk": None}}}}})
    says(cluster, chat, "ServingReady", "True")
    cluster.apply(autoscaler("llama", 3))
    assert "{name: llama, replicas: 3, gpusPerReplica: 8" in says(cluster, chat, "DemandCovered", "False")


@pytest.mark.slow
def test_a_refused_volume_claim_is_a_refused_replica(cluster):
    chat = cluster.partition(reservation())
    theirs = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "theirs", "namespace": "serving"}}
    quota = cluster.apply(theirs | {"spec": {"hard": {"persistentvolumeclaims": "0"}}})
    cluster.until(quota, lambda live: live["status"]["hard"])
    app = deployment(pod("llama", "serving", 8, pool="chat"), 1) | {"kind": "StatefulSet"}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    app["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "weights"}, "spec": claim}]
    cluster.apply(app)

    assert "PersistentVolumeClaims" in says(cluster, chat, "ServingReady", "False", "ReplicasRefused")
    assert "exceeded quota: theirs" in cluster.bulkhead("why", "-n", "serving", "sts/llama").stdout

    cluster.patch(app, {"spec": {"replicas": 0}})
    says(cluster, chat, "ServingReady", "True")
    assert "wants no pod" in cluster.bulkhead("why", "-n", "serving", "sts/llama").stdout


@pytest.mark.slow
def test_a_finalizer_that_holds_up_a_stateful_set_is_seen_and_a_slow_stop_is_not(cluster):
    chat = cluster.partition(reservation())
    template = pod("llama", "serving", 8, pool="chat", stop_after=7)
    cluster.apply(deployment(template, 1) | {"kind": "StatefulSet"})
    [old] = eventually(lambda: cluster.pods("serving", phase="Running"))
    cluster.patch(old, {"metadata": {"finalizers": ["example.com/hold"]}})
    cluster.delete(old)
    consistently(lambda: condition(cluster.get(chat), "ServingReady")["status"] == "True", 6)
    assert "finalizers" in says(cluster, chat, "ServingReady", "False", "ReplicasRefused", timeout=15)

    cluster.patch(old, {"metadata": {"finalizers": None}})
    says(cluster, chat, "ServingReady", "True")


def test_a_controller_that_cannot_create_pods_is_seen_though_a_dry_run_is_admitted(cluster):
    chat = cluster.partition(reservation())
    theirs = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "theirs", "namespace": "serving"}}
    quota = cluster.apply(theirs | {"spec": {"hard": {"count/replicasets.apps": "0"}}})
    cluster.until(quota, lambda live: live["status"]["hard"])
    app = cluster.apply(deployment(pod("llama", "serving", 8, pool="chat"), 1))
    assert "exceeded quota: theirs" in says(cluster, chat, "ServingReady", "False", "ReplicasRefused", timeout=15)
    assert "exceeded quota: theirs" in cluster.bulkhead("why", "-n", "serving", "deployment/llama").stdout

    cluster.delete(app)
    says(cluster, chat, "ServingReady", "True")
    name = "m" * 60  # With its hash, it is too long for the pods' label controller-revision-hash.
    cluster.apply(deployment(pod(name, "serving", 8, pool="chat"), 1) | {"kind": "StatefulSet"})
    assert name in says(cluster, chat, "ServingReady", "False", "ReplicasRefused", timeout=15)
    assert "no more than 63" in cluster.bulkhead("why", "-n", "serving", f"sts/{name}").stdout


@pytest.mark.slow
@pytest.mark.operator("--lease-duration=60s")  # The periodic search for new APIs then comes too late for this test.
def test_a_refused_workload_is_seen_though_its_crd_has_just_arrived(cluster):
    chat, kind = cluster.partition(reservation()), kinds.LEADER_WORKER_SET
    cluster.apply(bare_crd(kind))
    eventually(lambda: cluster.client.serves(kind))
    template = {"spec": pod("big", "serving", 8, pool="chat", priority="absent")["spec"]}
    spec = {"leaderWorkerTemplate": {"size": 2, "workerTemplate": template}}
    metadata = {"name": "big", "namespace": "serving"}
    cluster.apply({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec})

    assert "LeaderWorkerSet serving/big" in says(cluster, chat, "ServingReady", "False", "ReplicasRefused", timeout=30)
    assert "no PriorityClass with name absent" in cluster.bulkhead("why", "-n", "serving", "lws/big").stdout


def test_failover_is_not_ready_while_a_replacement_would_be_refused(cluster):
    cluster.namespace("serving")
    cluster.apply(deployment(pod("llama", "serving", 8, pool="chat"), 1, strategy={"type": "Recreate"}))
    eventually(lambda: cluster.pods("serving"))
    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.client.patch(kinds.NAMESPACE, "serving", {"metadata": {"labels": strict}})
    chat = cluster.apply(reservation(mode="Warn"))
    running(cluster, "llama", 1)

    assert "violates PodSecurity" in says(cluster, chat, "FailoverReady", "False", "ReplicasRefused")
    says(cluster, chat, "ServingReady", "True")
    cluster.client.patch(kinds.NAMESPACE, "serving", {"metadata": {"labels": dict.fromkeys(strict)}})
    says(cluster, chat, "FailoverReady", "True")


def test_a_workload_whose_own_class_yields_is_no_demand(cluster):
    chat = cluster.partition(reservation(discovery={"maxGpus": 64}))
    cluster.apply(priority_class("filler", -10))
    cluster.apply(deployment(pod("eval", "serving", 8, pool="chat", priority="filler"), 2))
    cluster.apply(deployment(pod("model", "serving", 8, pool="chat"), 0))

    status = cluster.until(chat, lambda live: live["status"]["workloads"][-1]["name"] == "model")["status"]
    assert (len(status["workloads"]), status["requiredGpus"]) == (1, 8)


@pytest.mark.slow
def test_a_full_quota_of_its_own_leaves_a_deployment_no_failover(cluster):
    chat = cluster.partition(reservation())
    theirs = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "theirs", "namespace": "serving"}}
    cluster.until(cluster.apply(theirs | {"spec": {"hard": {"pods": "1"}}}), lambda live: live["status"]["used"])
    cluster.apply(deployment(pod("llama", "serving", 8, pool="chat"), 1))
    running(cluster, "llama", 1)

    assert "exceeded quota: theirs" in says(cluster, chat, "FailoverReady", "False", "ReplicasRefused")
    says(cluster, chat, "ServingReady", "True")

    cluster.patch(chat, {"spec": {"limit": {"maxGpus": 8}}})
    full = {f"requests.{names.GPU}": "8"}
    eventually(lambda: cluster.client.get(kinds.QUOTA, names.SERVING_CLASS, "serving")["status"]["hard"] == full)
    cluster.delete(theirs)
    says(cluster, chat, "FailoverReady", "True")


@pytest.mark.mutation
def test_a_successor_takes_the_nodes_over_in_place(cluster):
    chat = reservation("chat", workload())
    cluster.partition(chat, burst_pool("training", team()))
    cluster.apply(deployment(pod("llama", "serving", 8), 1), job(pod("pretrain", "research", 8), 2))
    [replica], work = running(cluster, "llama", 1), running(cluster, "pretrain", 2, "research")
    held = cluster.nodes("chat")

    successor = cluster.apply(reservation("chat2", workload()))
    says(cluster, successor, "Ready", "False", "Shortfall")
    cluster.delete(chat)
    assert sorted(cluster.ready(successor)["status"]["nodes"]) == held
    says(cluster, successor, "FailoverReady", "True")
    assert label(cluster, node_of(replica)) == "chat"
    assert "reserved" in refusal(cluster, pod("intruder", "research", 1, nodeName=node_of(replica)))
    assert admitted(cluster, pod("p", "serving", 8))

    cluster.kubectl("-n", "serving", "rollout", "restart", "deployment/llama")
    cluster.gone(chat)
    assert [taints(cluster, name)[names.POOL] for name in held] == ["chat2", "chat2"]
    running(cluster, "llama", 1)
    assert running(cluster, "pretrain", 2, "research") == work


@pytest.mark.mutation
def test_healing_passes_over_what_serving_cannot_use_and_outlives_an_absurd_grace_period(cluster, sandbox):
    chat = reservation(healing={"after": "1s", "drainWithin": "2s"})
    cluster.partition(chat, burst_pool())
    cluster.apply(deployment(pod("llama", "serving", 8), 1, strategy={"type": "Recreate"}))
    running(cluster, "llama", 1)
    [spare], (locked, usable) = cluster.ready(chat)["status"]["spareNodes"], cluster.nodes("training")
    cluster.run(pod("slow", "research", 8, nodeName=usable, terminationGracePeriodSeconds=99_999_999_999))
    cluster.apply(*(lock := _locking_the_pool_label(locked)))
    relabel = {"metadata": {"labels": {names.POOL: "chat"}}}
    eventually(lambda: _is_refused(cluster, locked, relabel))

    cluster.client.patch(kinds.NODE, spare, {"spec": {"taints": [*cluster.node(spare)["spec"]["taints"], _QUARANTINE]}})
    eventually(lambda: cluster.get(chat)["status"]["spareNodes"] == [usable])
    says(cluster, chat, "FailoverReady", "True")
    assert locked in says(cluster, chat, "Filled", "True", "NodeRefused")
    assert names.MOVING not in taints(cluster, locked)

    cluster.delete(lock[1])
    eventually(lambda: not _is_refused(cluster, locked, relabel))
    cluster.client.delete(kinds.NODE, locked)
    sandbox.add_nodes([node(locked)])
    eventually(lambda: cluster.nodes("training").count(locked), "a new node of that name in its pool", 20)


_QUARANTINE = {"key": "example.com/quarantine", "effect": "NoSchedule"}


def _is_refused(cluster, name, patch):
    return cluster.kubectl("patch", "node", name, "--dry-run=server", "-p", json.dumps(patch), code=None).returncode


def _locking_the_pool_label(name):
    """As AKS locks the labels in a node pool's template."""
    meta = {"apiVersion": kinds.POLICY.api_version, "metadata": {"name": "locked-labels"}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}
    same = f"object.metadata.labels[?'{names.POOL}'] == oldObject.metadata.labels[?'{names.POOL}']"
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
        "validations": [{"expression": same}],
    }
    binding = {"policyName": "locked-labels", "validationActions": ["Deny"]}
    return meta | {"kind": kinds.POLICY.name, "spec": spec}, meta | {"kind": kinds.POLICY_BINDING.name, "spec": binding}
