"""Which events make a large batch of writes pause."""

import time
from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.controller.trigger import ReconcileTrigger
from bulkhead.kube.client import kinds
from bulkhead.kube.parse.resources import read_resource
from bulkhead.planner.plan import plan
from bulkhead.planner.records.node_fields import ManagedNodeFields
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.records.snapshot import Node
from e2e.harness import borrow
from hack.bench_planner import NOW, busy_cluster


def stored(**status):
    return read_resource(borrow() | {"status": status})


@pytest.mark.parametrize(
    ("besides", "urgent"),
    [({}, False), ({"ready": False}, True), ({"managed": ManagedNodeFields(pool="another")}, True)],
    ids=["our own write", "our write, and the node died", "somebody else's write"],
)
def test_only_the_echo_of_our_own_write_is_not_urgent(besides, urgent):
    trigger, first = ReconcileTrigger(), plan(busy_cluster(80), NOW)
    trigger.learn(first, 0)
    trigger.reset()
    change = first.nodes[0]

    after = replace(change.node, **{"managed": change.managed} | besides)
    trigger.on_change(kinds.NODE, ("", after.name), change.node, after)

    assert trigger.urgent == urgent
    assert trigger.wait(time.monotonic())


@pytest.mark.parametrize(
    ("kind", "name", "old", "new", "urgent"),
    [
        (
            kinds.BORROW,
            "finetune",
            stored(phase="Active", expires_at=NOW),
            stored(phase="Reclaiming", expires_at=NOW),
            True,
        ),
        (kinds.BORROW, "finetune", stored(), stored(reclaimWithin="1m"), False),
        (kinds.QUOTA, names.BORROWED_CLASS, "open", "shut", True),
        (kinds.POD, "job", Pod("research", "job", "uid", NOW, "gpu-0", loan="id"), None, True),
        (kinds.NODE, "gpu-0", Node("gpu-0", managed=ManagedNodeFields(loan="id")), Node("gpu-0"), True),
        (kinds.NODE, "gpu-0", Node("gpu-0", managed=ManagedNodeFields(pool="training")), Node("gpu-0"), False),
        (kinds.QUOTA, names.BURST_CLASS, "8", "16", False),
    ],
)
def test_of_our_own_writes_those_of_a_loan_are_urgent(kind, name, old, new, urgent):
    trigger = ReconcileTrigger()
    trigger.on_change(kind, ("", name), old, new, True)
    assert trigger.urgent == urgent
