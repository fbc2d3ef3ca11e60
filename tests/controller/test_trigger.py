"""Which news cuts a long run of writes short."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from bulkhead.api import names
from bulkhead.controller.trigger import Alarm
from bulkhead.kube import kinds
from bulkhead.planner.node_fields import Marks
from bulkhead.planner.plan import plan
from bulkhead.planner.snapshot import Node, Pod
from hack.bench_planner import NOW, busy_cluster


@pytest.mark.parametrize(
    ("besides", "urgent"),
    [({}, False), ({"ready": False}, True), ({"marks": Marks(pool="another")}, True)],
    ids=["our own write", "our write, and the node died", "somebody else's write"],
)
def test_only_the_echo_of_our_own_write_is_not_urgent(besides, urgent):
    alarm, first = Alarm(), plan(busy_cluster(80), NOW)
    alarm.learn(first, 0)
    alarm.reset()
    change = first.nodes[0]

    after = replace(change.node, **{"marks": change.marks} | besides)
    alarm.on_change(kinds.NODE, ("", after.name), change.node, after)

    assert alarm.urgent == urgent
    assert alarm.wait(time.monotonic())


@pytest.mark.parametrize(
    ("kind", "name", "old", "new", "urgent"),
    [
        (kinds.BORROW, "finetune", "Active", "Reclaiming", True),
        (kinds.QUOTA, names.BORROWED_CLASS, "open", "shut", True),
        (kinds.POD, "job", Pod("research", "job", "uid", NOW, "gpu-0", loan="id"), None, True),
        (kinds.NODE, "gpu-0", Node("gpu-0", marks=Marks(loan="id")), Node("gpu-0"), True),
        (kinds.NODE, "gpu-0", Node("gpu-0", marks=Marks(pool="training")), Node("gpu-0"), False),
        (kinds.QUOTA, names.BURST_CLASS, "8", "16", False),
    ],
)
def test_of_our_own_writes_those_of_a_loan_are_urgent(kind, name, old, new, urgent):
    alarm = Alarm()
    with ThreadPoolExecutor(1, "write") as writer:
        writer.submit(alarm.on_change, kind, ("", name), old, new).result()
    assert alarm.urgent == urgent
