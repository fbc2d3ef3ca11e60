"""Promises 2 and 3: a busy cluster can adopt Bulkhead, and nothing that Bulkhead does takes serving down."""

import pytest

from bulkhead.api import names
from e2e.harness import (
    burst_pool,
    condition,
    consistently,
    daemon_set,
    deployment,
    eventually,
    pod,
    reservation,
    workload,
)
from e2e.harness.looks import label, node_of, taints

pytestmark = pytest.mark.every_version

JOINED = {"key": names.POOL, "operator": "Exists", "effect": "NoSchedule"}


def replica(name, gpus=8, **spec):
    return pod(name, "serving", gpus, pool="chat", priority=names.SERVING_CLASS, **spec)


def evictions(cluster):
    return [each.name for each in cluster.writes() if each.resource.startswith("pods")]


def test_serving_nodes_are_chosen_first_and_tenants_may_finish_until_serving_needs_their_gpus(cluster):
    cluster.run(
        pod("replica", "serving", 8, nodeName="gpu-3", tolerations=[JOINED], priority=names.SERVING_CLASS),
        pod("undeclared", "stranger", 1, nodeName="gpu-0"),
        pod("tenant-1", "research", 8, nodeName="gpu-1", priority="system-cluster-critical"),
        pod("tenant-2", "research", 8, nodeName="gpu-2", priority="system-cluster-critical"),
    )
    cluster.apply(burst_pool(mode="Warn"))
    cluster.partition(reservation("chat", workload(replicas=2)))
    assert cluster.nodes("chat") == ["gpu-1", "gpu-2", "gpu-3"]
    assert label(cluster, "gpu-0") is None
    consistently(lambda: not evictions(cluster), seconds=1)

    second = cluster.run(replica("second"))  # the scheduler could not preempt a tenant of that priority
    assert evictions(cluster) == [node_of(second).replace("gpu", "tenant")]


def test_a_taint_is_withheld_while_the_device_plugin_could_not_come_back(cluster):
    only_gpu = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
    plugin = cluster.apply(daemon_set(pod("device-plugin", "gpu-operator", 0, tolerations=[only_gpu])))
    cluster.until(plugin, lambda live: live["status"]["numberReady"] == 4)

    withheld = condition(cluster.partition(reservation()), "Tainted")
    assert withheld["reason"] == "TaintWithheld"
    assert "DaemonSet gpu-operator/device-plugin" in withheld["message"]
    assert f"key: {names.POOL}, operator: Exists" in withheld["message"]
    assert not any(names.POOL in taints(cluster, name) for name in cluster.nodes())

    cluster.patch(plugin, {"spec": {"template": {"spec": {"tolerations": [only_gpu, JOINED]}}}})
    cluster.until(reservation(), lambda live: condition(live, "Tainted")["status"] == "True")
    assert all(taints(cluster, name)[names.POOL] == "chat" for name in cluster.nodes("chat"))


def test_a_taint_is_withheld_from_a_serving_pod_unless_mutation_would_bring_it_back(cluster):
    cluster.run(pod("replica", "serving", 8, nodeName="gpu-2"))
    cluster.partition(reservation())
    assert label(cluster, "gpu-2") == "chat"
    if cluster.has_mutation:
        eventually(lambda: taints(cluster, "gpu-2") == {names.POOL: "chat"})
    else:
        assert "serving/replica" in condition(cluster.get(reservation()), "Tainted")["message"]
        assert taints(cluster, "gpu-2") == {}


def test_a_node_that_serves_stays_whatever_the_spec_says_and_deletion_waits_for_it(cluster):
    chat = reservation("chat", workload(replicas=3), failover={"count": 0})
    cluster.partition(chat, burst_pool())
    running = cluster.run(replica("replica"))

    cluster.patch(chat, {"spec": {"nodes": {"products": ["another"]}, "namespaces": []}})
    eventually(lambda: cluster.nodes("chat") == [node_of(running)] and len(cluster.nodes("training")) == 3)
    cluster.delete(chat)
    waiting = cluster.until(chat, lambda live: condition(live)["reason"] == "Deleting")
    assert "serving/replica" in condition(waiting)["message"]
    assert cluster.nodes("chat") == [node_of(running)]

    cluster.delete(running)
    cluster.gone(chat)
    assert len(cluster.nodes("training")) == 4
    assert not evictions(cluster)


@pytest.mark.mutation
def test_running_pods_tolerate_a_taint_before_their_node_gets_it(cluster):
    """A descheduler evicts each pod with a controller that does not tolerate its node's NoSchedule taints."""
    for name, namespace, gpus, node in (
        ("model", "serving", 4, "gpu-0"),
        ("router", "serving", 0, "gpu-0"),
        ("tenant", "research", 4, "gpu-0"),
        ("trainer", "research", 8, "gpu-3"),
    ):
        cluster.apply(deployment(pod(name, namespace, gpus, nodeSelector={"kubernetes.io/hostname": node})))
    eventually(lambda: len(cluster.pods(phase="Running")) == 4)

    cluster.partition(reservation("chat", workload(replicas=2, gpus=4), failover={"count": 0}), burst_pool())

    written = [write.name for write in cluster.writes() if write.resource in ("pods", "nodes")]
    for running in cluster.pods():
        name, node = running["metadata"]["name"], node_of(running)
        tolerated = [toleration.get("value") for toleration in running["spec"]["tolerations"]]
        assert taints(cluster, node)[names.POOL] in tolerated, name
        assert node in written[written.index(name) :], f"{name} got its toleration after the taint"
    assert len(cluster.pods(phase="Running")) == 4
