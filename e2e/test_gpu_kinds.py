"""Nodes whose GPUs differ in more than number, as GPU Feature Discovery would label them."""

import json

import pytest

from bulkhead.api import names
from e2e.harness import burst_pool, condition, eventually, node, pod, reservation, workload

SLICED = node("sliced", 12, "NVIDIA-A10G", labels={f"{names.GPU}.count": "1", f"{names.GPU}.replicas": "1"})


def card(name, product, memory):
    return node(name, 8, product, labels={f"{names.GPU}.count": "8", f"{names.GPU}.memory": str(memory)})


@pytest.mark.mutation
@pytest.mark.fleet([card("large", "H100", 81559), card("small", "A100", 40960), SLICED])
def test_a_spare_counts_only_with_the_replicas_gpus(cluster, sandbox, tmp_path):
    chat = reservation("chat", workload(), healing={"after": "1s"})
    cluster.partition(chat, burst_pool())
    assert cluster.nodes("chat") == ["large", "small"]
    cluster.run(pod("model", "serving", 8, nodeName="large"))

    why = "it has A100 with 40 GiB, and the replica runs on H100 with 80 GiB"
    cluster.until(chat, lambda live: why in condition(live, "FailoverReady")["message"])
    assert "no spare, since it has A100 with 40 GiB" in cluster.bulkhead("status").stdout
    (tmp_path / "chat.json").write_text(json.dumps(chat))
    plan = json.loads(cluster.bulkhead("plan", "-f", tmp_path / "chat.json", "-o", "json", "--check").stdout)
    assert {"NoSpare", "SlicedNodes"} <= {problem["reason"] for problem in plan["problems"]}
    assert "does not count sliced (NVIDIA-A10G, shared 12 ways)" in cluster.bulkhead("doctor", code=None).stdout

    sandbox.add_nodes([card("larger", "H200", 143771)])
    eventually(lambda: cluster.nodes("chat") == ["large", "larger"])
    cluster.until(chat, lambda live: condition(live, "FailoverReady")["status"] == "True")
