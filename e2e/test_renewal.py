"""Nodes grow old, and training is left alone: with NodeClaims that a test writes, and under the real autoscalers."""

import threading
from contextlib import contextmanager

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.planner.records.node_fields import AUTOSCALER_ANNOTATIONS, DO_NOT_DISRUPT
from e2e.harness import (
    burst_pool,
    condition,
    consistently,
    deployment,
    eventually,
    job,
    node,
    pod,
    reservation,
    team,
    workload,
)
from e2e.harness.builders import bare_crd
from e2e.harness.looks import metric, node_of
from e2e.harness.real_autoscalers import EIGHT_GPUS, NODE_CLASS, RealClusterAutoscaler, RealKarpenter

GROUP = {"gpu": "h100"}
NODES = {"selector": {"matchLabels": GROUP}}
DRIFTED = {"type": "Drifted", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
FROM_ZERO = pytest.mark.own_sandbox(nodes=[node("cpu", 0)])


def node_claim(name, expire_after="Never"):
    claim = {"apiVersion": kinds.NODE_CLAIM.api_version, "kind": kinds.NODE_CLAIM.name, "metadata": {"name": name}}
    return claim | {"spec": {"expireAfter": expire_after}, "status": {"nodeName": name}}


def unprotected(cluster):
    found = cluster.client.items(kinds.NODE, labels=f"{names.POOL}=chat")
    return [meta["name"] for live in found if DO_NOT_DISRUPT not in (meta := live["metadata"])["annotations"]]


def serving(cluster, **spec):
    chat = cluster.partition(reservation("chat", workload(replicas=2), nodes=NODES, **spec), timeout=120)
    cluster.apply(deployment(pod("model", "serving", 8, pool="chat", priority=names.SERVING_CLASS), 2))
    eventually(lambda: len(cluster.pods("serving", phase="Running")) == 2, "both replicas")
    return cluster.until(chat, lambda live: condition(live, "FailoverReady")["status"] == "True")


@pytest.mark.fleet([node(name, labels=GROUP) for name in "abc"])
def test_an_old_node_is_released_only_once_another_has_taken_its_place(cluster, sandbox):
    cluster.create(bare_crd(kinds.NODE_CLAIM))
    eventually(lambda: cluster.client.serves(kinds.NODE_CLAIM))
    chat = serving(cluster)
    replicas = {live["metadata"]["uid"]: node_of(live) for live in cluster.pods("serving")}
    drifted, expiring = replicas.values()

    cluster.patch(cluster.create(node_claim(drifted)), {"status": {"conditions": [DRIFTED]}})
    blocked = cluster.until(chat, lambda live: condition(live, "Renewed")["reason"] == "RenewalBlocked")
    assert [(entry["name"], entry["cause"]) for entry in blocked["status"]["renewal"]] == [(drifted, "Drift")]
    assert "set spec.provisioning" in cluster.bulkhead("status", code=None).stdout
    eventually(lambda: metric(sandbox.operator(), "bulkhead_renewal_blocked", pool="chat") == 1)
    assert unprotected(cluster) == []

    cluster.patch(chat, {"spec": {"provisioning": {"maxNodes": 2}}})
    eventually(lambda: len(cluster.client.items(kinds.POD, labels=names.PLACEHOLDER)) == 1, "the request for a node")
    sandbox.add_nodes([node("d", labels=GROUP)])
    eventually(lambda: (cluster.nodes("chat"), unprotected(cluster)) == ([*"abcd"], [drifted]), "the release")

    claim = cluster.create(node_claim(expiring, "2s"))
    cluster.gone(claim)
    assert cluster.get(node_claim(drifted))
    assert {live["metadata"]["uid"]: node_of(live) for live in cluster.pods("serving")} == replicas


@contextmanager
def history_of(cluster, resource):
    """Every version of a reservation that is stored while the block runs."""
    versions, done = [], threading.Event()

    def follow(since):
        while not done.is_set():
            for event, live in cluster.client.watch(kinds.RESERVATION, since, seconds=2):
                since = live["metadata"]["resourceVersion"]
                versions.extend([live] if event == "MODIFIED" else [])

    follower = threading.Thread(target=follow, args=(resource["metadata"]["resourceVersion"],))
    follower.start()
    try:
        yield versions
    finally:
        done.set()
        follower.join()


@pytest.mark.slow
@pytest.mark.timeout(600)
@FROM_ZERO
@pytest.mark.parametrize("cause", ["Drift", "Expiry"])
def test_a_real_karpenter_replaces_three_nodes_with_three_while_a_failure_could_be_absorbed(cluster, cause):
    karpenter = RealKarpenter(cluster, GROUP, expireAfter="4m" if cause == "Expiry" else "Never")
    chat = serving(cluster, provisioning={"maxNodes": 4, "gpusPerNode": 8})
    first = set(cluster.nodes("chat"))

    def all_are_gone():
        assert cluster.pods("serving", phase="Running"), "both replicas were stopped at once"
        return first.isdisjoint(cluster.nodes())

    with history_of(cluster, chat) as versions:
        if cause == "Drift":
            karpenter.drift("2")
        eventually(all_are_gone, "the renewal", 400)
    cluster.until(chat, lambda live: condition(live, "Renewed")["status"] == "True")
    assert (len(karpenter.launches), len(cluster.nodes("chat")), unprotected(cluster)) == (6, 3, [])
    assert {entry["cause"] for live in versions for entry in live["status"]["renewal"] if "startedAt" in entry} == {
        cause
    }
    said = [condition(live, kind) for live in versions for kind in ("Ready", "FailoverReady")]
    # Serving's quota follows the count of nodes, and Ready waits a moment for Kubernetes to count each change.
    assert {found["reason"] for found in said if found["status"] != "True"} <= {"QuotasPending"}
    assert max(live["status"]["nodeCount"] for live in versions) <= 5, "three, a successor, and one that is leaving"


def test_a_node_is_kept_from_the_autoscalers_only_while_must_finish_work_runs_on_it(cluster):
    cluster.partition(burst_pool("training", team(mustFinishGpus=8)))
    thesis = cluster.run(pod("thesis", "research", 2, pool="training", priority=names.MUST_FINISH_CLASS))

    def annotations():
        return cluster.node(node_of(thesis))["metadata"]["annotations"].keys() & AUTOSCALER_ANNOTATIONS

    eventually(lambda: annotations() == AUTOSCALER_ANNOTATIONS)
    cluster.delete(thesis)
    eventually(lambda: not annotations())


@pytest.mark.slow
@pytest.mark.mutation
@FROM_ZERO
@pytest.mark.parametrize("kind", [RealKarpenter, RealClusterAutoscaler])
def test_a_real_autoscaler_leaves_must_finish_work_alone_and_adds_no_node_for_trough_work(cluster, kind):
    """The nodes are pinned, so a pod that waits would get one. Each job uses a quarter of a node."""
    taint = {"key": names.POOL, "value": "training", "effect": "NoSchedule"}
    autoscaler = kind(cluster, GROUP | {names.POOL: "training"}, [taint])
    cluster.partition(burst_pool("training", team(mustFinishGpus=8)))
    for name in ("first", "second"):
        cluster.create(pod(f"{name}-filler", "research", 6))
        eventually(lambda name=name: node_of(cluster.get(pod(f"{name}-filler", "research"))), "a node", 120)
        cluster.create(job(pod(name, "research", 2, priority=names.MUST_FINISH_CLASS)))
        eventually(lambda name=name: cluster.pods("research", name, "Running"))
    working = [live["metadata"]["uid"] for name in ("first", "second") for live in cluster.pods("research", name)]

    def is_undisturbed():
        running = {live["metadata"]["uid"] for live in cluster.pods("research", phase="Running")}
        return running.issuperset(working) and len(autoscaler.launches) == 2

    cluster.unschedulable(cluster.create(pod("idle-work", "research", 8, priority=names.TROUGH_CLASS)))
    for name in ("first", "second"):
        cluster.delete(pod(f"{name}-filler", "research"))
    if kind is RealKarpenter:
        cluster.patch(
            autoscaler.node_pool, {"spec": {"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized"}}}
        )
    consistently(is_undisturbed, "two nodes, and the work on them", 50)

    for name in ("first", "second"):
        cluster.kubectl("delete", "job", name, "-n", "research")
    cluster.delete(pod("idle-work", "research"))
    eventually(lambda: cluster.nodes() == ["cpu"], "the removal of both nodes", 120)


@pytest.mark.slow
@FROM_ZERO
def test_doctor_agrees_with_a_real_karpenter(cluster):
    types = {"large": EIGHT_GPUS, "small": EIGHT_GPUS | {names.GPU: "1"}}
    only_small = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["small"]}
    harmless = {"key": "team", "effect": "PreferNoSchedule"}
    karpenter = RealKarpenter(cluster, GROUP, [harmless], types=types, requirements=[only_small])
    chat = cluster.apply(reservation("chat", workload(), nodes=NODES, provisioning={"maxNodes": 2}))

    def says(words):
        eventually(lambda: words in " ".join(cluster.bulkhead("doctor", code=None).stdout.split()), words, 90)

    def change(limit, node_class):
        template = {"spec": {"requirements": [], "nodeClassRef": NODE_CLASS | {"name": node_class}}}
        cluster.patch(karpenter.node_pool, {"spec": {"limits": {names.GPU: limit}, "template": template}})

    says("Karpenter launches no node for chat")
    change("0", "default")
    says("limits nvidia.com/gpu to 0")
    change("0", "misspelt")
    says("NodeClass not found")
    assert karpenter.launches == []
    change("96", "default")
    cluster.ready(chat, timeout=120)
    says("Nothing was found that would keep a pool from getting new nodes")
