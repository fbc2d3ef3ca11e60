"""Promise 15: nobody else can take serving's room."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import (
    autoscaler,
    burst_pool,
    condition,
    daemon_set,
    deployment,
    eventually,
    node,
    pod,
    priority_class,
    reservation,
)
from e2e.harness.looks import admitted, node_of, refusal, running

BLANKET = [{"operator": "Exists"}]
CRITICAL = "system-cluster-critical"
NO_SPARE = {"failover": {"count": 0}}


def with_cpu(manifest, cpu):
    manifest["spec"]["containers"][0]["resources"]["requests"] = {"cpu": str(cpu)}
    return manifest


def sharing(cluster, most):
    """Two namespaces run one replica each, and `quiet` may scale to two. Returns the reservation and both workloads."""
    chat = reservation(namespaces=["greedy", "quiet"], discovery={"maxGpus": most})
    del chat["spec"]["workloads"]
    cluster.partition(chat)
    apps = [
        deployment(pod("model", namespace, 8, pool="chat", priority=names.SERVING_CLASS), strategy={"type": "Recreate"})
        for namespace in ("greedy", "quiet")
    ]
    cluster.apply(*apps, autoscaler("model", 1, "greedy"), autoscaler("model", 2, "quiet"))
    for namespace in ("greedy", "quiet"):
        running(cluster, "model", 1, namespace)
    eventually(lambda: quotas(cluster) == {"greedy": 8 + 8, "quiet": 16 + 8})
    cluster.until(chat, lambda live: live["status"]["gpus"] == 32 and condition(live)["status"] == "True")
    return chat, *apps


def quotas(cluster):
    found = cluster.client.items(kinds.QUOTA, fields=f"metadata.name={names.SERVING_CLASS}")
    key = f"requests.{names.GPU}"
    return {quota["metadata"]["namespace"]: int(quota["status"].get("hard", {}).get(key, 0)) for quota in found}


def reserved(live):
    return {entry["namespace"]: entry["reserved"] for entry in live["status"]["workloads"]}


def grow(cluster, app):
    cluster.apply(autoscaler("model", 30, "greedy", least=30))
    cluster.patch(app, {"spec": {"replicas": 30}})
    cluster.until(app, lambda live: "exceeded quota" in condition(live, "ReplicaFailure").get("message", ""))


@pytest.mark.fleet(5)
def test_a_namespace_keeps_its_replicas_when_its_neighbour_grows_past_max_gpus(cluster):
    chat, greedy, quiet = sharing(cluster, most=32)

    grow(cluster, greedy)
    capped = cluster.until(chat, lambda live: condition(live, "DemandCovered")["reason"] == "MaxGpusReached")
    assert reserved(capped) == {"greedy": 2, "quiet": 2}
    eventually(lambda: quotas(cluster) == {"greedy": 16, "quiet": 16 + 8})
    cluster.patch(quiet, {"spec": {"replicas": 2}})
    running(cluster, "model", 2, "quiet")


@pytest.mark.operator("--lease-duration=4s")
def test_its_room_is_kept_with_the_operator_dead_and_after_a_restart_with_too_few_nodes(cluster, sandbox):
    chat, greedy, quiet = sharing(cluster, most=64)
    sandbox.operator().stop()

    grow(cluster, greedy)
    running(cluster, "model", 2, "greedy")
    cluster.patch(quiet, {"spec": {"replicas": 2}})
    running(cluster, "model", 2, "quiet")
    cluster.patch(quiet, {"spec": {"replicas": 1}})
    running(cluster, "model", 1, "quiet")

    sandbox.start_operator()
    cluster.until(chat, lambda live: reserved(live) == {"greedy": 6, "quiet": 2})
    eventually(lambda: quotas(cluster) == {"greedy": 16, "quiet": 16})
    cluster.patch(quiet, {"spec": {"replicas": 2}})
    running(cluster, "model", 2, "quiet")


@pytest.mark.every_version
@pytest.mark.fleet([node("burst", 8, "H100"), node("unclaimed", 8, "L4")])
def test_a_namespace_in_no_pool_cannot_name_a_burst_node(cluster):
    cluster.partition(burst_pool(nodes={"products": ["H100"]}))

    eventually(lambda: not admitted(cluster, pod("named", "stranger", nodeName="burst")))
    assert "Only a team's GPU pod" in refusal(cluster, pod("named", "stranger", nodeName="burst"))
    assert "toleration of every" in refusal(cluster, pod("tolerant", "stranger", tolerations=BLANKET))
    cluster.run(
        pod("elsewhere", "stranger", nodeName="unclaimed"),
        pod("agent", "stranger", 0, nodeName="burst"),
        pod("validator", "gpu-operator", nodeName="burst"),
        pod("trainer", "research", pool="training", nodeName="burst"),
    )


@pytest.mark.every_version
@pytest.mark.fleet(1)
def test_no_critical_pod_of_another_namespace_takes_servings_cpu_and_add_ons_still_run(cluster):
    cluster.partition(reservation(**NO_SPARE))
    cluster.apply(priority_class("own", 1_000_000_000))
    eventually(lambda: admitted(cluster, pod("p", gpus=0, priority="own")))
    cpus = int(cluster.node("gpu-0")["status"]["allocatable"]["cpu"])
    replica = cluster.run(with_cpu(pod("replica", "serving", 8, pool="chat", priority=names.SERVING_CLASS), cpus - 1))

    for name in (CRITICAL, "own"):
        greedy, named = (
            with_cpu(pod(name, "tools", 0, priority=name, **route), cpus - 1)
            for route in ({"tolerations": BLANKET}, {"nodeName": "gpu-0"})
        )
        if cluster.has_mutation:
            assert admitted(cluster, named)["spec"]["priorityClassName"] == names.BELOW_SERVING_CLASS
            assert not cluster.unschedulable(cluster.create(greedy))["status"].get("nominatedNodeName")
        else:
            assert all("could take a reserved node" in refusal(cluster, manifest) for manifest in (greedy, named))

    cluster.apply(daemon_set(with_cpu(pod("cni", "network", 0, priority=CRITICAL, tolerations=BLANKET), "250m")))
    cluster.apply(deployment(with_cpu(pod("typha", "network", 0, priority=CRITICAL, tolerations=BLANKET), "100m")))
    assert running(cluster, "cni", 1, "network")[0]["spec"]["priorityClassName"] == CRITICAL
    assert node_of(running(cluster, "typha", 1, "network")[0]) == "gpu-0"
    assert "deletionTimestamp" not in cluster.get(replica)["metadata"]


@pytest.mark.mutation
@pytest.mark.fleet(1)
def test_in_a_shared_reservation_a_large_critical_pod_does_not_outrank_the_neighbours_replicas(cluster):
    cluster.partition(reservation(namespaces=["greedy", "quiet"], **NO_SPARE))

    def class_of(cpu, asked):
        found = admitted(cluster, with_cpu(pod("p", "greedy", 0, priority=asked, tolerations=BLANKET), cpu))
        return found and found["spec"]["priorityClassName"]

    eventually(lambda: class_of(100, CRITICAL) == names.BELOW_SERVING_CLASS)
    assert (class_of(1, CRITICAL), class_of(100, names.SERVING_CLASS)) == (CRITICAL, names.SERVING_CLASS)
