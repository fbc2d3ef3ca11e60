"""Promise 15: nobody else can take serving's room."""

import pytest

from bulkhead.api import names
from e2e.harness import burst_pool, daemon_set, deployment, eventually, node, pod, priority_class, reservation
from e2e.harness.looks import admitted, node_of, refusal, running

BLANKET = [{"operator": "Exists"}]
CRITICAL = "system-cluster-critical"
NO_SPARE = {"failover": {"count": 0}}


def with_cpu(manifest, cpu):
    manifest["spec"]["containers"][0]["resources"]["requests"] = {"cpu": str(cpu)}
    return manifest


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
