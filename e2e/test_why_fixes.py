"""The YAML that `why` prints is admitted, and gets the pod a node."""

import json

import pytest
import yaml

from bulkhead.api import names
from e2e.harness import burst_pool, node, pod, reservation, team
from e2e.harness.loans import LENDING, lend
from e2e.harness.looks import node_of

pytestmark = [
    pytest.mark.every_version,
    pytest.mark.fleet([node("a", 8, "L4"), node("b", 8, "L4"), node("own", 8, "H100"), node("rented", 8, "B200")]),
]


def pools():
    lab = team("lab")
    return (
        reservation(nodes={"products": ["L4"]}, lending=LENDING),
        burst_pool(
            "rented", team(), lab, nodes={"products": ["B200"]}, owner="finance", onDemand={"afterWaiting": "1s"}
        ),
        burst_pool("training", team(), team("vision"), nodes={"products": ["H100"]}),
    )


def answer(cluster, waiting):
    meta = waiting["metadata"]
    cluster.unschedulable(waiting)
    return json.loads(cluster.bulkhead("why", meta["name"], "-n", meta["namespace"], "-o", "json").stdout)


def mended(cluster, waiting):
    """The pod, created again with the lines that `why` gives for it."""
    lines = yaml.safe_load(answer(cluster, waiting)["lines"])
    metadata = waiting["metadata"] | lines.get("metadata", {}) | {"name": f"{waiting['metadata']['name']}-mended"}
    return cluster.run(waiting | {"metadata": metadata, "spec": waiting["spec"] | lines.get("spec", {})})


def test_each_fix_for_a_pod_outside_its_pool_runs(cluster):
    typo = {"nodeSelector": {names.POOL: "typo"}}
    cases = [
        (pod("replica", "serving", 1, **typo), {"a", "b"}),
        (pod("evaluation", "serving", 1, **typo, priority=names.TROUGH_CLASS), {"a", "b"}),
        (pod("trainer", "research", 1, **typo), {"own"}),
        (pod("only-rented", "lab", 1, **typo), {"rented"}),
    ]
    cluster.partition(*(declared | {"spec": declared["spec"] | {"mode": "Warn"}} for declared in pools()))
    for manifest, _ in cases:
        cluster.create(manifest)
    cluster.partition(*pools())

    for manifest, nodes in cases:
        running = mended(cluster, manifest)
        assert node_of(running) in nodes, manifest["metadata"]["name"]
        assert running["spec"].get("priorityClassName") == names.TROUGH_CLASS or manifest is not cases[1][0]

    cluster.create(no_gpu := pod("loader", "lab", 0))
    assert answer(cluster, no_gpu)["lines"] is None  # an on-demand pool takes no pod without a GPU


def test_the_lines_for_an_active_borrow_run(cluster):
    chat, _, training = pools()
    cluster.partition(chat, training)
    loan = lend(cluster)
    cluster.run(pod("first", "research", 8, pool="training"))
    cluster.create(second := pod("second", "research", 8, pool="training"))
    if not cluster.has_mutation:
        second["spec"]["tolerations"] = []

    assert [node_of(mended(cluster, second))] == loan["status"]["nodes"]
