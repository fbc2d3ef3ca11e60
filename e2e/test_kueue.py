"""What Kueue is told. Its kinds are served here by bare CRDs; docs/tasks/kueue.md says what a real Kueue did."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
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


def install(cluster):
    """The CRDs refuse the queue of a team named vision, as Kueue's webhook might."""
    for crd in map(bare_crd, KINDS):
        [version] = crd["spec"]["versions"]
        version["subresources"] = {"status": {}}
        rule = {"rule": "!self.metadata.name.endsWith('.vision')"}
        version["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = [rule]
        cluster.apply(crd)


def report(cluster, kind, name, namespace=None, status="True", reason="Ready", message=""):
    """Writes a queue's Active condition, as Kueue does."""
    body = {"status": {"conditions": [{"type": "Active", "status": status, "reason": reason, "message": message}]}}
    cluster.client.patch(kind, name, body, namespace, subresource="status")


def queue_ready(cluster, pool, reason):
    return condition(cluster.until(pool, lambda live: condition(live, "QueueReady")["reason"] == reason), "QueueReady")


@pytest.mark.slow
@pytest.mark.own_sandbox(nodes=5)
def test_queues_follow_the_pools_real_size_its_teams_and_its_loans(cluster, sandbox):
    pool = burst_pool("training", team(gpus=8), queue={"kueue": {}})
    assert condition(cluster.partition(lender(), pool), "QueueReady")["reason"] == "KueueMissing"
    assert "exceeded quota" in refusal(cluster, pod("gang", "research", 16, schedulingGates=GATE))

    install(cluster)
    queue_ready(cluster, pool, "QueuesPending")
    flavor = "bulkhead-training"
    eventually(lambda: quotas(cluster) == {flavor: {flavor: ("16", None)}, f"{flavor}.research": {flavor: ("0", "8")}})
    eventually(lambda: named(cluster, LOCAL_QUEUE) == {"training": {"clusterQueue": f"{flavor}.research"}})
    eventually(lambda: admitted(cluster, pod("gang", "research", 16, schedulingGates=GATE)))

    report(cluster, CLUSTER_QUEUE, flavor)
    report(cluster, LOCAL_QUEUE, "training", "research")
    report(cluster, CLUSTER_QUEUE, f"{flavor}.research", None, "False", "AdmissionCheckNotFound", "No such check.")
    assert queue_ready(cluster, pool, "QueueInactive")["message"] == f"ClusterQueue {flavor}.research: No such check."
    report(cluster, CLUSTER_QUEUE, f"{flavor}.research")
    assert queue_ready(cluster, pool, "AsDeclared")["status"] == "True"

    cluster.client.patch(CLUSTER_QUEUE, flavor, {"spec": {"queueingStrategy": "StrictFIFO"}})
    sandbox.kill_node(cluster.nodes("training")[0])
    eventually(lambda: quotas(cluster)[flavor] == {flavor: ("8", None)})
    assert named(cluster, CLUSTER_QUEUE)[flavor]["queueingStrategy"] == "StrictFIFO"

    cluster.apply(burst_pool("training", team(gpus=8), team("vision"), queue={"kueue": {}}))
    assert "cannot be written" in queue_ready(cluster, pool, "QueueInactive")["message"]
    cluster.apply(pool)
    queue_ready(cluster, pool, "AsDeclared")

    loan = lend(cluster)
    name = f"bulkhead-loan-{loan['status']['loan']}"
    eventually(lambda: named(cluster, LOCAL_QUEUE)["borrow-finetune"] == {"clusterQueue": name})
    eventually(lambda: quotas(cluster).get(name) == {name: ("8", None)})
    flavor_of_loan = eventually(lambda: named(cluster, FLAVOR).get(name))
    assert flavor_of_loan["nodeLabels"] == {names.POOL: "chat", names.LOAN: loan["status"]["loan"]}
    cluster.run(borrower(loan, stop_after="grace"))
    revoke(cluster, loan)
    eventually(lambda: named(cluster, CLUSTER_QUEUE)[name]["stopPolicy"] == "HoldAndDrain")
    finished(cluster, loan)

    sandbox.add_nodes([node("ib-0", labels={"fabric": "a"}), node("ib-1", labels={"fabric": "Rail_B"})])
    cluster.patch(pool, {"spec": {"queue": {"kueue": {"flavorsOnly": True}}, "nodes": {"fabricLabel": "fabric"}}})
    eventually(
        lambda: [each["nodeLabels"].get("fabric") for each in named(cluster, FLAVOR).values()] == ["a", "Rail_B"]
    )
    eventually(lambda: not named(cluster, CLUSTER_QUEUE) | named(cluster, LOCAL_QUEUE), "no queue")
