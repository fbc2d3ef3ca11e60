"""`placement: Pack`, with the real scheduler and ReplicaSet controller."""

from collections import Counter

import pytest

from bulkhead.api import names
from e2e.harness import burst_pool, deployment, eventually, pod, reservation, workload
from e2e.harness.looks import admitted, node_of
from e2e.harness.state import settled

pytestmark = pytest.mark.mutation


def scaled(cluster, name, gpus, replicas):
    """How many of its replicas each node has, once they all run and the operator has ranked them."""
    cluster.apply(deployment(pod(name, "serving", gpus), replicas))

    def ranked():
        pods = cluster.pods("serving", name)
        return len(pods) == replicas and all(each["metadata"]["annotations"][names.DELETION_COST] for each in pods)

    eventually(ranked)
    settled(cluster)
    return Counter(map(node_of, cluster.pods("serving", name)))


@pytest.mark.fleet(7)
def test_serving_fills_the_fewest_nodes_but_two_and_scales_down_by_whole_nodes(cluster):
    overflow = {"burstPool": "training", "maxGpus": 8}
    chat = reservation("chat", workload(replicas=20, gpus=2), placement="Pack", overflow=overflow)
    cluster.partition(chat, burst_pool())
    [burst] = cluster.nodes("training")

    assert sorted(scaled(cluster, "model", 2, 2).values()) == [1, 1]
    assert sorted(scaled(cluster, "model", 2, 16).values()) == [4, 4, 4, 4]
    assert scaled(cluster, "model", 2, 23)[burst] == 3
    for replicas, lying in ((6, [2, 4]), (2, [1, 1])):
        found = scaled(cluster, "model", 2, replicas)
        assert (sorted(found.values()), found[burst]) == (lying, 0)
    assert not [each for each in cluster.writes() if each.verb != "patch" and each.resource.startswith("pods")]

    spread = [{"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "ScheduleAnyway"}]
    spec = admitted(cluster, pod("own", "serving", topologySpreadConstraints=spread))["spec"]
    assert (spec["topologySpreadConstraints"], "podAffinity" in spec["affinity"]) == (spread, False)
