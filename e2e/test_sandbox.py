"""The simulated kubelets do what real ones do, wherever another test or a rehearsal depends on it."""

import time
from datetime import datetime

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.sandbox.kubelets.records import EXIT_CODE
from e2e.harness import condition, consistently, daemon_set, deployment, eventually, job, node, pod

pytestmark = pytest.mark.no_operator


def instant(text):
    return datetime.fromisoformat(text).timestamp()


def exit_code(live):
    return live["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"]


@pytest.mark.every_version
def test_controllers_run_their_pods(cluster):
    web = cluster.apply(deployment(pod("web", "team"), replicas=3))
    agent = cluster.apply(daemon_set(pod("agent", "team", gpus=0)))
    good = cluster.apply(job(pod("good", "team", complete_after=0), pods=2))
    bad = cluster.apply(job(pod("bad", "team", complete_after=0, annotations={EXIT_CODE: "3"}), backoffLimit=0))

    cluster.until(web, lambda live: live["status"]["availableReplicas"] == 3)
    cluster.until(agent, lambda live: live["status"]["numberReady"] == 4)
    cluster.until(good, lambda live: condition(live, "Complete")["status"] == "True")
    cluster.until(bad, lambda live: condition(live, "Failed")["status"] == "True")
    assert [exit_code(each) for each in cluster.pods("team", "bad")] == [3]


def test_a_deleted_pod_keeps_its_gpus_until_it_stops(cluster):
    prompt = pod("prompt", terminationGracePeriodSeconds=600)
    stubborn = pod("stubborn", gpus=8, nodeName="gpu-0", stop_after="grace", terminationGracePeriodSeconds=3)
    cluster.run(stubborn, prompt)
    start = time.time()
    cluster.delete(stubborn)
    cluster.delete(prompt)
    heir = cluster.create(pod("heir", gpus=8, nodeSelector={"kubernetes.io/hostname": "gpu-0"}))

    cluster.gone(prompt)
    cluster.ready(heir)
    assert time.time() - start >= 3
    cluster.gone(stubborn)


def test_a_lowered_deadline_counts_from_the_start_and_honours_the_grace_period(cluster):
    running = cluster.run(pod("train", activeDeadlineSeconds=3600, stop_after="grace", terminationGracePeriodSeconds=2))
    cluster.patch(running, {"spec": {"activeDeadlineSeconds": 2}})

    ended = cluster.phase(running, "Failed")
    assert time.time() >= instant(running["status"]["startTime"]) + 4
    assert (ended["status"]["reason"], exit_code(ended)) == ("DeadlineExceeded", 137)
    assert ended["status"]["startTime"] == running["status"]["startTime"]
    assert not condition(ended, "DisruptionTarget")


@pytest.mark.fleet([node("gpu-0", taints=[{"key": "closed", "effect": "NoSchedule"}])])
def test_a_pod_that_names_its_node_passes_a_taint_but_must_fit(cluster):
    cluster.run(pod("first", gpus=6, nodeName="gpu-0"))
    wide = cluster.create(pod("wide", gpus=3, nodeName="gpu-0"))
    astray = cluster.create(pod("astray", nodeName="gpu-0", nodeSelector={"disk": "ssd"}))

    assert cluster.phase(wide, "Failed")["status"]["reason"] == "OutOfnvidia.com/gpu"
    assert cluster.phase(astray, "Failed")["status"]["reason"] == "NodeAffinity"
    cluster.run(pod("last", gpus=2, nodeName="gpu-0"))


@pytest.mark.every_version
def test_pods_are_stuck_on_a_killed_node_until_it_is_revived(cluster, sandbox):
    stays, leaves = pod("stays", nodeName="gpu-1"), pod("leaves", nodeName="gpu-1")
    cluster.run(stays, leaves)
    sandbox.kill_node("gpu-1")
    assert condition(cluster.node("gpu-1"))["status"] == "Unknown"
    cluster.until(stays, lambda live: condition(live)["status"] == "False")
    cluster.delete(leaves)
    late = cluster.create(pod("late", nodeName="gpu-1"))
    cluster.unschedulable(cluster.create(pod("scheduled", nodeSelector={"kubernetes.io/hostname": "gpu-1"})))
    consistently(lambda: [cluster.get(each)["status"]["phase"] for each in (leaves, late)] == ["Running", "Pending"])

    sandbox.revive_node("gpu-1")
    cluster.gone(leaves)
    cluster.ready(stays, late, pod("scheduled"))


def test_a_bare_node_is_simulated_and_its_status_is_then_left_alone(cluster):
    bare = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "later"}}
    cluster.create(bare | {"status": {"capacity": {"amd.com/gpu": "4"}}})
    assert cluster.run(pod("rocm", gpus=4, resource="amd.com/gpu"))["spec"]["nodeName"] == "later"
    eventually(lambda: cluster.client.get(kinds.LEASE, "later", "kube-node-lease")["spec"]["renewTime"])

    status = {"allocatable": {"amd.com/gpu": "2"}, "conditions": [{"type": "Ready", "status": "False"}]}
    written = cluster.patch(bare, {"status": status}, subresource="status")["status"]
    consistently(lambda: cluster.get(bare)["status"] == written)


@pytest.mark.slow
def test_the_cluster_carries_on_after_etcd_and_the_api_server_restart(cluster, sandbox):
    before = cluster.run(pod("before"))
    sandbox.restart_etcd()
    sandbox.restart_api_server()

    cluster.run(pod("after"))
    cluster.delete(before)
    cluster.gone(before)


@pytest.mark.parametrize("_turn", range(2))
def test_nothing_of_one_test_reaches_the_next(cluster, _turn):
    assert not cluster.pods()
    assert not cluster.client.find(kinds.NAMESPACE, "team")
    assert not cluster.nodes("left")
    assert cluster.client.find(kinds.CLUSTER_ROLE, "bulkhead-delegate")

    held = pod("held", "team", stop_after="grace", terminationGracePeriodSeconds=600)
    held["metadata"]["finalizers"] = ["example.com/hold"]
    cluster.run(held)
    cluster.user("alice", "edit", namespace="team").create(deployment(pod("web", "team"), replicas=3))
    cluster.patch(cluster.node("gpu-0"), {"metadata": {"labels": {names.POOL: "left"}}})
    cluster.client.delete(kinds.CLUSTER_ROLE, "bulkhead-delegate")
