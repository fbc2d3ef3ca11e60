"""What Kueue is told. Its kinds are served here by bare CRDs; docs/kueue.md says what a real Kueue did with them."""

import pytest

from bulkhead.api import names
from bulkhead.kube import kinds
from e2e.harness import burst_pool, condition, eventually, node, pod, team
from e2e.harness.builders import bare_crd
from e2e.harness.loans import borrower, finished, lend, lender, revoke
from e2e.harness.looks import admitted, refusal

FLAVOR, CLUSTER_QUEUE, LOCAL_QUEUE = KINDS = kinds.kueue_kinds(kinds.KUEUE_VERSIONS[0])
GATE = [{"name": "kueue.x-k8s.io/admission"}]


def quotas(cluster):
    """By ClusterQueue and flavor, the GPUs that it owns and may borrow."""
    return {
        each["metadata"]["name"]: {
            flavor["name"]: (flavor["resources"][0]["nominalQuota"], flavor["resources"][0].get("borrowingLimit"))
            for flavor in each["spec"]["resourceGroups"][0]["flavors"]
        }
        for each in cluster.client.items(CLUSTER_QUEUE)
    }


def named(cluster, kind):
    return {each["metadata"]["name"]: each["spec"] for each in cluster.client.items(kind)}


@pytest.mark.own_sandbox(nodes=5)
def test_queues_follow_the_pools_real_size_its_teams_and_its_loans(cluster, sandbox):
    pool = burst_pool("training", team(gpus=8), queue={"kueue": {}})
    assert condition(cluster.partition(lender(), pool), "QueueReady")["reason"] == "KueueMissing"
    assert "exceeded quota" in refusal(cluster, pod("gang", "research", 16, schedulingGates=GATE))

    cluster.apply(*map(bare_crd, KINDS))
    cluster.until(pool, lambda live: condition(live, "QueueReady")["status"] == "True")
    flavor = "bulkhead-training"
    eventually(lambda: quotas(cluster) == {flavor: {flavor: ("16", None)}, f"{flavor}.research": {flavor: ("0", "8")}})
    eventually(lambda: named(cluster, LOCAL_QUEUE) == {"training": {"clusterQueue": f"{flavor}.research"}})
    eventually(lambda: admitted(cluster, pod("gang", "research", 16, schedulingGates=GATE)))

    sandbox.kill_node(cluster.nodes("training")[0])
    eventually(lambda: quotas(cluster)[flavor] == {flavor: ("8", None)})

    loan = lend(cluster)
    name = f"bulkhead-loan-{loan['status']['loan']}"
    eventually(lambda: named(cluster, LOCAL_QUEUE)["borrow-finetune"] == {"clusterQueue": name})
    assert quotas(cluster)[name] == {name: ("8", None)}
    assert named(cluster, FLAVOR)[name]["nodeLabels"] == {names.POOL: "chat", names.LOAN: loan["status"]["loan"]}
    cluster.run(borrower(loan, stop_after="grace"))
    revoke(cluster, loan)
    eventually(lambda: named(cluster, CLUSTER_QUEUE)[name]["stopPolicy"] == "HoldAndDrain")
    finished(cluster, loan)

    sandbox.add_nodes([node("ib-0", labels={"fabric": "a"}), node("ib-1", labels={"fabric": "Rail_B"})])
    cluster.patch(pool, {"spec": {"queue": {"kueue": {"flavorsOnly": True}}, "nodes": {"fabricLabel": "fabric"}}})
    eventually(
        lambda: [each["nodeLabels"].get("fabric") for each in named(cluster, FLAVOR).values()] == ["a", "Rail_B"]
    )
    assert not named(cluster, CLUSTER_QUEUE) | named(cluster, LOCAL_QUEUE)
