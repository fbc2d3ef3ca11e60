"""A reservation's whole life under an autoscaler, with as many launches as it needed nodes."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.planner.allocation.placeholders import KARPENTER_LABEL
from bulkhead.planner.records.node_fields import AUTOSCALER_ANNOTATIONS
from e2e.harness import burst_pool, condition, consistently, deployment, eventually, node, pod, reservation
from e2e.harness.looks import node_of
from e2e.harness.provisioners import ClusterAutoscaler, Karpenter
from e2e.harness.real_autoscalers import RealClusterAutoscaler, RealKarpenter

GROUP = {"gpu": "h100"}
WAVE = (4, 5, 3, 1, 2)
"""The replicas after the first two, each of which fills a node."""
REAL = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.own_sandbox(nodes=[node("cpu", 0)])]


class StandIn:
    """Gives a stand-in its turns, and has it remove the empty nodes that nothing protects."""

    def __init__(self, cluster, kind):
        labels = GROUP | ({KARPENTER_LABEL: "gpu"} if kind is Karpenter else {})
        self.cluster, self.autoscaler, self.launches = cluster, kind(cluster, labels), []

    def scale_up(self):
        """The originals let some seconds pass before they act. This waits until the operator has caught up."""
        cluster = self.cluster
        there = set(self.launches).intersection(cluster.nodes())
        status = cluster.client.get(kinds.RESERVATION, "chat")["status"]
        asked, waiting = status["provisioning"], cluster.client.items(kinds.POD, labels=names.PLACEHOLDER)
        has_counted = there == set(status["nodes"]) == set(asked["nodes"]) and 0 < len(waiting) == asked["askedNodes"]
        if has_counted and all(condition(live, "PodScheduled") for live in (*waiting, *cluster.pods("serving"))):
            self.launches += self.autoscaler.scale_up()

    def scale_down(self):
        busy = set(map(node_of, self.cluster.pods(phase="Running")))
        for live in self.cluster.client.items(kinds.NODE, labels=f"{names.POOL}=training"):
            if live["metadata"]["name"] not in busy and AUTOSCALER_ANNOTATIONS.isdisjoint(
                live["metadata"]["annotations"]
            ):
                self.cluster.delete(live)


@pytest.mark.mutation
@pytest.mark.fleet([node("cpu", 0)])
@pytest.mark.parametrize(
    "kind",
    [
        Karpenter,
        ClusterAutoscaler,
        pytest.param(RealKarpenter, marks=REAL),
        pytest.param(RealClusterAutoscaler, marks=REAL),
    ],
)
def test_a_reservation_grows_from_zero_heals_follows_a_wave_and_shrinks_with_no_launch_for_nothing(cluster, kind):
    stands_in = kind in (Karpenter, ClusterAutoscaler)
    boots = {"delay": "10s"} if kind is RealKarpenter else {}
    autoscaler = StandIn(cluster, kind) if stands_in else kind(cluster, GROUP, **boots)
    nodes = {"selector": {"matchLabels": GROUP}}
    chat = reservation(nodes=nodes, discovery={"maxGpus": 64, "shrinkAfter": "1s"}, provisioning={"maxNodes": 8})
    del chat["spec"]["workloads"]
    model = deployment(pod("model", "serving", 8), 2, strategy={"type": "Recreate"})

    def reach(replicas, launches):
        """Wait for a node for each replica, a spare, and no other."""

        def is_reached():
            if stands_in:
                autoscaler.scale_up()
            assert len(autoscaler.launches) >= launches, autoscaler.launches
            assert len(cluster.pods("serving", phase="Running")) == replicas
            assert len(cluster.nodes("chat")) == replicas + 1, cluster.get(chat)["status"]
            if stands_in:
                autoscaler.scale_down()
            ready = [condition(cluster.get(chat), name).get("status") for name in ("FailoverReady", "Provisioned")]
            return ready == ["True", "True"] and len(cluster.nodes()) == replicas + 2

        eventually(is_reached, f"{replicas} replicas and a spare", 180)
        assert len(autoscaler.launches) == launches

    cluster.apply(chat, burst_pool(nodes=nodes), model)
    classes = [names.SERVING_CLASS] * 2
    eventually(lambda: [live["spec"]["priorityClassName"] for live in cluster.pods("serving")] == classes, "admission")
    reach(2, needed := 3)

    lost = cluster.node(node_of(cluster.pods("serving")[0]))
    stranded = [live for live in cluster.pods("serving") if node_of(live) == lost["metadata"]["name"]]
    cluster.delete(lost)
    for live in stranded:  # Kubernetes would collect it a minute later.
        cluster.delete(live, grace=0)
    reach(2, needed := needed + 1)

    for before, replicas in zip((2, *WAVE), WAVE, strict=False):
        cluster.patch(model, {"spec": {"replicas": replicas}})
        reach(replicas, needed := needed + max(0, replicas - before))
    assert needed == 8
    if not stands_in:
        consistently(lambda: len(autoscaler.launches) == needed, "the count of launches", 35)
