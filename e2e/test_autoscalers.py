"""Pools that ask for nodes. No real autoscaler runs: the stand-ins of `harness.provisioners` add the nodes."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.planner.allocation.placeholders import KARPENTER_LABEL
from e2e.harness import burst_pool, condition, consistently, eventually, node, pod, reservation, workload
from e2e.harness.looks import node_of
from e2e.harness.provisioners import ClusterAutoscaler, Karpenter

GROUP = {"gpu": "h100"}
NODES = {"selector": {"matchLabels": GROUP}}
pytestmark = pytest.mark.fleet([node(f"gpu-{number}", labels=GROUP) for number in range(3)])


def placeholders(cluster):
    return cluster.client.items(kinds.POD, labels=names.PLACEHOLDER)


def asked(cluster, number):
    for each in eventually(lambda: len(found := placeholders(cluster)) == number and found):
        cluster.unschedulable(each)


@pytest.mark.parametrize("kind", [ClusterAutoscaler, Karpenter])
def test_a_reservation_gets_its_spare_from_the_autoscaler_and_training_runs_on(cluster, kind):
    autoscaler = kind(cluster, GROUP)
    provisioning = {"maxNodes": 2, "autoscaler": kind.__name__}
    chat = reservation("chat", workload(replicas=1, gpus=8), nodes=NODES, provisioning=provisioning)
    cluster.partition(chat, burst_pool())
    training = cluster.run(pod("run", "research", 8, pool="training"))

    # Both reserved nodes are empty, and the placeholder must land on neither.
    cluster.patch(chat, {"spec": {"workloads": [workload(replicas=2, gpus=8)]}})
    asked(cluster, 1)
    assert "None has come since" in condition(cluster.get(chat), "Provisioned")["message"]
    [new] = autoscaler.scale_up()
    filled = cluster.until(chat, lambda live: condition(live)["status"] == "True" and new in live["status"]["nodes"])
    assert filled["status"]["provisioning"] == {"askedNodes": 0, "nodes": [new]}
    eventually(lambda: not placeholders(cluster))
    assert "deletionTimestamp" not in cluster.get(training)["metadata"]


@pytest.mark.fleet([node("cpu", 0)])
def test_a_burst_pool_grows_from_nothing_and_no_further_than_max_nodes(cluster):
    autoscaler = Karpenter(cluster, GROUP | {KARPENTER_LABEL: "h100"})
    pool = cluster.partition(burst_pool(nodes=NODES, provisioning={"maxNodes": 2}))
    for number in range(3):
        cluster.create(pod(f"run-{number}", "research", 8, pool="training"))
    for running in (1, 2):
        asked(cluster, 1)
        assert len(autoscaler.scale_up()) == 1
        eventually(lambda running=running: len(cluster.pods("research", phase="Running")) == running)
    cluster.until(pool, lambda live: condition(live, "Provisioned")["reason"] == "MaxNodesReached")
    assert (placeholders(cluster), autoscaler.scale_up()) == ([], [])
    assert "No NodePool can launch" in cluster.bulkhead("doctor", code=1).stdout


@pytest.mark.slow
def test_a_node_whose_template_names_the_pool_runs_its_pod_and_is_never_taken(cluster):
    taint = {"key": names.POOL, "value": "training", "effect": "NoSchedule"}
    chat = reservation("chat", workload(replicas=2, gpus=8))
    cluster.partition(chat, burst_pool())
    waiting = cluster.unschedulable(cluster.create(pod("run", "research", 8, pool="training")))
    [new] = Karpenter(cluster, {names.POOL: "training"}, [taint]).scale_up()
    cluster.until(waiting, lambda live: node_of(live) == new)

    cluster.patch(chat, {"spec": {"workloads": [workload(replicas=3, gpus=8)]}})
    cluster.until(chat, lambda live: "pinned to training" in condition(live)["message"])
    consistently(lambda: cluster.nodes("training") == [new])


@pytest.mark.slow
def test_status_says_when_the_placeholder_is_refused(cluster):
    metadata = {"name": "no-gpus", "namespace": names.DEFAULT_NAMESPACE}
    hard = {f"requests.{names.GPU}": "0"}
    quota = cluster.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
    cluster.until(quota, lambda live: live.get("status", {}).get("used"))
    chat = reservation("chat", workload(replicas=3, gpus=8), provisioning={"maxNodes": 1})
    cluster.apply(chat)
    cluster.until(chat, lambda live: "exceeded quota" in condition(live, "Provisioned").get("message", ""))
    cluster.delete(quota)
    asked(cluster, 1)
    cluster.delete(chat)
    eventually(lambda: not placeholders(cluster))
