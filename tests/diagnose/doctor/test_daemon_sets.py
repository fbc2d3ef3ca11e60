from pathlib import Path

import pytest

from bulkhead.api import names
from bulkhead.diagnose.doctor import daemon_sets
from bulkhead.kube.cache.snapshot import snapshot_of
from bulkhead.sandbox.nodes import node
from e2e.harness import daemon_set, pod

ONE_POOL = {"key": names.POOL, "value": "chat"}


@pytest.mark.parametrize(
    ("toleration", "stranded"),
    [
        ({"key": names.GPU, "operator": "Exists"}, ["free", "mig", "reserved"]),
        ({"operator": "Exists", "effect": "NoExecute"}, ["free", "mig", "reserved"]),
        (ONE_POOL, ["free", "mig"]),
        (daemon_sets.TOLERATION, []),
        ({"operator": "Exists"}, []),
    ],
)
def test_a_daemon_set_is_judged_by_its_template_on_gpu_nodes_alone(toleration, stranded):
    nodes = [
        node("cpu", 0),
        node("free"),
        node("mig", resource="nvidia.com/mig-1g.10gb"),
        node("reserved", labels={names.POOL: "chat"}),
    ]
    pods = [pod(f"agent-{n}", gpus=0, nodeName=each["metadata"]["name"]) for n, each in enumerate(nodes)]
    for each in pods:
        each["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "agent", "controller": True}]
    cluster = snapshot_of([*nodes, *pods, daemon_set(pod("agent", gpus=0, tolerations=[toleration]))])

    assert daemon_sets.stranded(cluster) == ({("default", "agent"): stranded} if stranded else {})


def test_the_manual_gives_the_values_that_doctor_does():
    assert daemon_sets.gpu_operator_values() in (Path(__file__).parents[3] / "docs/tasks/install.md").read_text()
