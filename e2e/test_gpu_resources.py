"""Nodes with whole GPUs beside MIG slices, with the real scheduler."""

import json

import pytest

from bulkhead.api import names
from e2e.harness import burst_pool, condition, deployment, eventually, node, pod, reservation, team, workload
from e2e.harness.looks import admitted, node_of, refusal, taints

SLICE = "nvidia.com/mig-1g.10gb"
CHAT = reservation("chat", workload(gpus=4), failover={"count": 0})


def mixed(name):
    obj = node(name, 4)
    for part in ("capacity", "allocatable"):
        obj["status"][part][SLICE] = "28"
    return obj


def planned(cluster, tmp_path, *pools):
    (tmp_path / "pools.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": pools}))
    return json.loads(cluster.bulkhead("plan", "-f", tmp_path / "pools.json", "-o", "json", code=2).stdout)


@pytest.mark.mutation
@pytest.mark.fleet([mixed("a"), mixed("b")])
def test_a_pod_on_a_slice_joins_its_pool_and_is_counted(cluster, sandbox):
    cluster.apply(deployment(pod("guard", "serving", 1, resource=SLICE)))
    [old] = eventually(lambda: cluster.pods("serving", phase="Running"))
    cluster.partition(CHAT, burst_pool("training", team(gpus=1)))
    assert cluster.nodes("chat") == [node_of(old)]

    cluster.delete(old)
    cluster.gone(old)
    [new] = eventually(lambda: cluster.pods("serving", phase="Running"))
    assert (node_of(new), new["spec"]["priority"]) == (node_of(old), 1_000_000)
    assert [node_of(cluster.run(pod("tune", "research", 7, resource=SLICE)))] == cluster.nodes("training")
    assert "exceeded quota" in refusal(cluster, pod("more", "research", 1, resource=SLICE))

    sandbox.add_nodes([node("sliced", 56, resource=SLICE)])
    eventually(lambda: "nodeSelector" not in admitted(cluster, pod("p", "serving", 1, resource=SLICE))["spec"])
    assert admitted(cluster, pod("p", "serving", 1))["spec"]["nodeSelector"] == {names.POOL: "chat"}
    cluster.apply(deployment(pod("wide", "serving", 27, resource=SLICE), 3))
    wide = eventually(lambda: len(pods := cluster.pods("serving", "wide", "Running")) == 3 and pods)
    assert set(map(node_of, wide)) == {node_of(old), "sliced"}


@pytest.mark.no_mutation
@pytest.mark.slow
@pytest.mark.fleet([mixed("a"), node("l4", 4, "NVIDIA-L4")])
def test_without_mutation_the_taint_waits_for_the_patch_that_plan_prints(cluster, tmp_path):
    guard = cluster.apply(deployment(pod("guard", "serving", 1, resource=SLICE)))
    cluster.apply(deployment(pod("embedder", "serving", nodeSelector={names.GPU_PRODUCT: "NVIDIA-L4"})))
    eventually(lambda: len(cluster.pods("serving", phase="Running")) == 2)
    product = cluster.node("a")["metadata"]["labels"][names.GPU_PRODUCT]
    chat = CHAT | {"spec": CHAT["spec"] | {"nodes": {"products": [product]}}}
    plan = planned(cluster, tmp_path, chat)
    problems = {each["reason"]: each["message"] for each in plan["problems"]}
    assert "serving/guard" in problems["TaintWithheld"]
    assert "Deployment serving/embedder" in problems["ServingOutsidePool"]

    assert condition(cluster.partition(chat), "Tainted")["reason"] == "TaintWithheld"
    [patch] = plan["patches"]
    cluster.patch(guard, patch["patch"])
    eventually(lambda: names.POOL in str(taints(cluster, "a")))
    assert eventually(lambda: cluster.pods("serving", "guard", "Running"))[0]["spec"]["priority"] == 1_000_000
