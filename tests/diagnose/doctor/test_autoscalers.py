"""The manual's NodePool serves the manual's reservation, and each way to spoil it is named."""

import re
from dataclasses import replace

import pytest
import yaml

from bulkhead.api import names
from bulkhead.diagnose.doctor.autoscalers import NodePool, problems, zone_balancing
from bulkhead.planner.allocation.placeholders import KARPENTER_LABEL
from bulkhead.planner.state.cluster import ClusterState
from bulkhead.scheduling.selectors import Taint
from tests.planner.builders import burst_pool, fleet, reservation
from tests.planner.test_docs import DOCS
from tests.planner.world import World

PAGE = (DOCS / "tasks/autoscalers.md").read_text(encoding="utf-8")
CHAT, RAW, _ = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL))
H100 = NodePool.of(RAW)
OTHER_TYPE = {"selector": {"matchLabels": {"node.kubernetes.io/instance-type": "g6.xlarge"}}}


def said(pool, *node_pools, karpenter=True, after="1s"):
    world = World(
        fleet(1, labels={"gpu": "h100", KARPENTER_LABEL: "h100"}) if karpenter else [], pool, karpenter=karpenter
    )
    cluster = ClusterState.of(world.wait(after).snapshot(), world.now)
    return " ".join(each.message for each in problems(cluster, node_pools, cluster_autoscaler=False))


def chat(**spec):
    return reservation(**CHAT["spec"] | spec)


def test_the_manuals_set_up_is_sound():
    assert said(chat(), H100) == ""


CASES = {
    "no NodePool": (chat(), [], "there is none"),
    "a label that comes after the node": (chat(nodes={"products": ["H100"]}), [H100], "does not define the label nv"),
    "another instance type": (chat(nodes=OTHER_TYPE), [H100], "rules out the pool's values"),
    "a taint": (chat(), [replace(H100, taints=[Taint("team", "", "PreferNoSchedule")])], "has the taint team"),
    "the class label": (chat(), [replace(H100, labels=H100.labels | {names.CLASS: "burst"})], "has bulkhead.dev/class"),
    "a misspelt pool": (chat(), [replace(H100, labels=H100.labels | {names.POOL: "caht"})], "does not exist"),
    "expiry": (chat(), [replace(H100, expires=True)], "when they expire"),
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
LABELS = [names.POOL, names.CLASS, names.LOAN, names.HALF]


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
