"""The manual's NodePool serves the manual's reservation, and each way to spoil it is named."""

import re
from dataclasses import replace

import pytest
import yaml

from bulkhead.api import names
from bulkhead.diagnose.doctor.autoscalers import problems, zone_balancing
from bulkhead.diagnose.doctor.node_pools import INSTANCE_TYPE, NodePool
from bulkhead.planner.allocation.placeholders import KARPENTER_LABEL
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import Taint
from tests.planner.builders import burst_pool, fleet, node, reservation
from tests.planner.test_docs import DOCS
from tests.planner.world import World

PAGE = (DOCS / "tasks/autoscalers.md").read_text(encoding="utf-8")
CHAT, RAW, _ = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
NO_CLASS = {"conditions": [{"type": "NodeClassReady", "status": "False", "message": "NodeClass not found on cluster"}]}
GPU_COUNT = "karpenter.k8s.aws/instance-gpu-count"


def h100(status=READY, template=None, **spec):
    own = RAW["spec"]["template"]
    spec |= {"template": own | {"spec": own["spec"] | (template or {})}}
    return NodePool.of(RAW | {"spec": RAW["spec"] | spec, "status": status})


def requiring(key, operator, *values):
    return h100(template={"requirements": [{"key": key, "operator": operator, "values": values}]})


H100 = h100()
OTHER_TYPE = {"selector": {"matchLabels": {"node.kubernetes.io/instance-type": "g6.xlarge"}}}


def said(pool, *node_pools, karpenter=True, after="1s"):
    nodes = [*fleet(1, labels={"gpu": "h100", KARPENTER_LABEL: "h100"}), node("l4", 1, labels={INSTANCE_TYPE: "g6"})]
    world = World(nodes if karpenter else [], pool, karpenter=karpenter)
    cluster = ClusterState.of(world.wait(after).snapshot(), world.now)
    return " ".join(each.message for each in problems(cluster, node_pools, cluster_autoscaler=False))


def chat(**spec):
    return reservation(**CHAT["spec"] | spec)


SOUND = {
    "the manual's": H100,
    "a PreferNoSchedule taint": h100(template={"taints": [{"key": "team", "effect": "PreferNoSchedule"}]}),
    "no limits": h100(limits={}),
    "a limit on other GPUs": h100(limits={"amd.com/gpu": 0}),
    "small and large types": requiring(INSTANCE_TYPE, "In", "g6", "p5.48xlarge"),
    "at most eight GPUs": requiring(GPU_COUNT, "Lte", "8"),
    "at least eight GPUs": requiring(GPU_COUNT, "Gte", "8"),
}


@pytest.mark.parametrize("node_pool", SOUND.values(), ids=SOUND)
def test_a_sound_node_pool_passes(node_pool):
    assert said(chat(), node_pool) == said(chat(), h100(NO_CLASS), replace(node_pool, name="other")) == ""


def test_karpenters_last_word_on_a_waiting_placeholder_is_quoted():
    world = World(chat(), karpenter=True)
    [placeholder, *_] = world.pods.values()

    def said_after(*events):
        events = [
            {"involvedObject": {"uid": uid}, "reason": reason, "message": "no instance type", "lastTimestamp": str(at)}
            for at, (uid, reason) in enumerate(events)
        ]
        found = problems(ClusterState.of(world.snapshot(), world.now), [H100], events[::-1], cluster_autoscaler=False)
        return [finding.message for finding in found]

    refused = placeholder.uid, "FailedScheduling"
    assert said_after(refused) == ["Karpenter launches no node for chat: no instance type"]
    assert said_after(refused, (placeholder.uid, "Nominated")) == said_after(("another", "FailedScheduling")) == []


CASES = {
    "no NodePool": (chat(), [], "there is none"),
    "a label that comes after the node": (chat(nodes={"products": ["H100"]}), [H100], "does not define the label nv"),
    "another instance type": (chat(nodes=OTHER_TYPE), [H100], "rules out the pool's values"),
    "a taint": (chat(), [replace(H100, taints=[Taint("team", "", "NoSchedule")])], "has the taint team"),
    "the class label": (chat(), [replace(H100, labels=H100.labels | {names.CLASS: "burst"})], "has bulkhead.dev/class"),
    "a misspelt pool": (chat(), [replace(H100, labels=H100.labels | {names.POOL: "caht"})], "does not exist"),
    "no GPUs allowed": (chat(), [h100(limits={names.GPU: 0})], "limits nvidia.com/gpu to 0"),
    "fewer than a replica's": (chat(), [h100(limits={names.GPU: "4"})], "limits nvidia.com/gpu to 4"),
    "no CPUs allowed": (chat(), [h100(limits={"cpu": "0"})], "limits cpu to 0"),
    "a limit that is used up": (chat(), [h100(READY | {"resources": {names.GPU: "60"}})], "at its limit of nvidia"),
    "no NodeClass": (chat(), [h100(NO_CLASS)], "is not Ready (NodeClass not found on cluster)"),
    "a NodeClass of another provider": (chat(), [h100({})], "knows the kind in its nodeClassRef"),
    "a static NodePool": (chat(), [h100(replicas=3)], "fixed number of replicas"),
    "one GPU by count": (chat(), [requiring(GPU_COUNT, "In", "1")], "at most 1 GPU, where a node needs 8"),
    "fewer than eight": (chat(), [requiring(GPU_COUNT, "Lt", "8")], "at most 7 GPUs"),
    "no GPU at all": (chat(), [requiring(GPU_COUNT, "DoesNotExist")], "at most 0 GPUs"),
    "a type that is known to be small": (chat(), [requiring(INSTANCE_TYPE, "In", "g6")], "at most 1 GPU,"),
    "expiry with no node to ask for": (chat(provisioning={"maxNodes": 0}), [replace(H100, expires=True)], "renewing"),
    "nobody asks": (chat(provisioning=None), [H100], "Karpenter ignores them"),
    "a quota of the pool's size": (
        burst_pool(nodes=CHAT["spec"]["nodes"], queue={"kueue": {}}),
        [H100],
        "Kueue admits",
    ),
}


@pytest.mark.parametrize(("pool", "node_pools", "message"), CASES.values(), ids=CASES)
def test_it_names(pool, node_pools, message):
    assert message in said(pool, *node_pools)


def test_without_any_autoscaler_nothing_comes():
    message = said(chat(), karpenter=False, after="15m")
    assert "none has come since" in message
    assert "neither Karpenter nor Cluster Autoscaler" in message


BALANCE, IGNORE = "--balance-similar-node-groups", "--balancing-ignore-label"
LABELS = [names.POOL, names.CLASS, names.LOAN, names.HALF, names.REPLICA_SIZE]


@pytest.mark.parametrize(
    ("container", "lacking"),
    [
        ({"command": ["./cluster-autoscaler", BALANCE]}, LABELS),
        ({"args": [f"{BALANCE}=true", IGNORE, names.POOL, f"{IGNORE}={names.CLASS}"]}, LABELS[2:]),
        ({"command": ["sh", "-c", f"exec cluster-autoscaler {BALANCE} {IGNORE}={names.POOL}"]}, LABELS[1:]),
        ({"args": [BALANCE, *(f"{IGNORE}={label}" for label in LABELS)]}, []),
        ({"args": [BALANCE, "--balancing-label=gpu"]}, []),
        ({"args": [f"{BALANCE}=False"]}, []),
        ({}, []),
    ],
)
def test_the_labels_that_would_stop_zone_balancing_are_named_once(container, lacking):
    replica = {"metadata": {"namespace": "kube-system"}, "spec": {"containers": [container]}}
    fixes = "".join(finding.fix for finding in zone_balancing([replica, replica]))
    assert re.findall(f"{IGNORE}=(.*)", fixes) == lacking
