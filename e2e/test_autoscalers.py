"""Pools that ask for nodes. A test that takes `kind` runs under a stand-in, and under the real program if given it."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.planner.allocation.placeholders import KARPENTER_LABEL
from e2e.harness import (
    burst_pool,
    condition,
    consistently,
    deployment,
    eventually,
    node,
    pod,
    priority_class,
    reservation,
    workload,
)
from e2e.harness.builders import bare_crd
from e2e.harness.looks import node_of
from e2e.harness.provisioners import Autoscaler, ClusterAutoscaler, Karpenter
from e2e.harness.real_autoscalers import EIGHT_GPUS, RealClusterAutoscaler, RealKarpenter, is_established, node_pool

GROUP = {"gpu": "h100"}
NODES = {"selector": {"matchLabels": GROUP}}
PATIENCE = 150
pytestmark = pytest.mark.fleet([node(f"gpu-{number}", labels=GROUP) for number in range(3)])


def placeholders(cluster):
    return cluster.client.items(kinds.POD, labels=names.PLACEHOLDER)


def asked(cluster, number, waiting=0):
    """Wait until the scheduler has turned down so many placeholders and other pods, and no more. Returns all pods."""

    def holds():
        pods = cluster.pods()
        pending = [live for live in pods if not node_of(live)]
        ours = [live for live in pods if names.PLACEHOLDER in live["metadata"].get("labels", ())]
        assert all(condition(live, "PodScheduled").get("reason") == "Unschedulable" for live in pending)
        assert (len(ours), len(pending)) == (number, number + waiting)
        return pods

    return eventually(holds, f"{number} placeholders")


def under(*stand_ins):
    """Runs a test from no GPU node, under these stand-ins and under their originals."""
    nodes, originals = [node("cpu", 0)], {ClusterAutoscaler: RealClusterAutoscaler, Karpenter: RealKarpenter}
    real = [pytest.mark.slow, pytest.mark.timeout(600), pytest.mark.own_sandbox(nodes=nodes)]
    cases = [pytest.param(kind, marks=pytest.mark.fleet(nodes)) for kind in stand_ins]
    return pytest.mark.parametrize("kind", cases + [pytest.param(originals[kind], marks=real) for kind in stand_ins])


def provisioned(kind, most=8, **fields):
    name = kind.__name__.removeprefix("Real")
    return {"nodes": NODES, "provisioning": {"maxNodes": most, "autoscaler": name} | fields}


def answer(autoscaler, number, waiting=0):
    """Give a stand-in its turn, once it has these pods to see. A real autoscaler takes its own."""
    if isinstance(autoscaler, Autoscaler):
        autoscaler.scale_up(asked(autoscaler.cluster, number, waiting))


def launched(autoscaler, number):
    """There are so many launches, and no more follow. Cluster Autoscaler copies a node only once it is a minute old."""
    eventually(lambda: len(autoscaler.launches) >= number, f"{number} launches", PATIENCE)
    if isinstance(autoscaler, Autoscaler):
        autoscaler.scale_up()
    else:
        seconds = 75 if isinstance(autoscaler, RealClusterAutoscaler) else 20
        consistently(lambda: len(autoscaler.launches) == number, f"only {number} launches", seconds)
    assert len(autoscaler.launches) == number


def running(cluster, number, namespace="serving"):
    eventually(lambda: len(cluster.pods(namespace, phase="Running")) == number, f"{number} running pods", PATIENCE)


def delayed(cluster, number):
    def count():
        pods = (live["metadata"].get("annotations", {}) for live in cluster.pods("serving", phase="Pending"))
        return sum(annotations.get(names.SCALE_UP_DELAY) == names.NO_SCALE_UP for annotations in pods)

    eventually(lambda: count() == number, f"{number} pods that ask for no node")


def replica(name="model", namespace="serving", cpus=1, **fields):
    made = pod(name, namespace, 8, **fields)
    made["spec"]["containers"][0]["resources"]["requests"] = {"cpu": str(cpus)}
    return made


@pytest.mark.parametrize("stand_in", [ClusterAutoscaler, Karpenter])
def test_a_reservation_gets_its_spare_from_the_autoscaler_and_training_runs_on(cluster, stand_in):
    autoscaler = stand_in(cluster, GROUP)
    provisioning = {"maxNodes": 2, "autoscaler": stand_in.__name__}
    chat = reservation("chat", workload(replicas=1, gpus=8), nodes=NODES, provisioning=provisioning)
    cluster.partition(chat, burst_pool())
    training = cluster.run(pod("run", "research", 8, pool="training"))

    # Both reserved nodes are empty, and the placeholder must land on neither.
    cluster.patch(chat, {"spec": {"workloads": [workload(replicas=2, gpus=8)]}})
    asked(cluster, 1)
    cluster.until(chat, lambda live: "Training keeps its nodes until" in condition(live, "Provisioned")["message"])
    assert "None has come since" in condition(cluster.get(chat), "Provisioned")["message"]
    assert cluster.nodes("training") == [node_of(training)]
    [new] = autoscaler.scale_up()
    filled = cluster.until(chat, lambda live: condition(live)["status"] == "True" and new in live["status"]["nodes"])
    assert filled["status"]["provisioning"] == {"askedNodes": 0, "nodes": [new]}
    eventually(lambda: not placeholders(cluster))
    assert "deletionTimestamp" not in cluster.get(training)["metadata"]


@pytest.mark.fleet([node("cpu", 0)])
def test_a_burst_pool_grows_from_nothing_and_no_further_than_max_nodes(cluster):
    autoscaler = Karpenter(cluster, GROUP | {KARPENTER_LABEL: "h100"})
    pool = cluster.partition(burst_pool(nodes=NODES, provisioning={"maxNodes": 2}))
    for number in range(3):
        cluster.create(pod(f"run-{number}", "research", 8, pool="training"))
    for placed in (0, 1):
        asked(cluster, 1, waiting=3 - placed)
        assert len(autoscaler.scale_up()) == 1
        running(cluster, placed + 1, "research")
    cluster.until(pool, lambda live: condition(live, "Provisioned")["reason"] == "MaxNodesReached")
    assert (placeholders(cluster), autoscaler.scale_up()) == ([], [])
    assert "No NodePool can launch" in cluster.bulkhead("doctor", code=1).stdout


@pytest.mark.slow
def test_a_node_whose_template_names_the_pool_runs_its_pod_and_is_never_taken(cluster):
    taint = {"key": names.POOL, "value": "training", "effect": "NoSchedule"}
    chat = reservation("chat", workload(replicas=2, gpus=8))
    cluster.partition(chat, burst_pool())
    waiting = cluster.unschedulable(cluster.create(pod("run", "research", 8, pool="training")))
    [new] = Karpenter(cluster, {names.POOL: "training"}, [taint]).scale_up()
    cluster.until(waiting, lambda live: node_of(live) == new)

    cluster.patch(chat, {"spec": {"workloads": [workload(replicas=3, gpus=8)]}})
    cluster.until(chat, lambda live: "pinned to training" in condition(live)["message"])
    consistently(lambda: cluster.nodes("training") == [new])


@pytest.mark.slow
def test_status_says_when_the_placeholder_is_refused(cluster):
    metadata = {"name": "no-gpus", "namespace": names.DEFAULT_NAMESPACE}
    hard = {f"requests.{names.GPU}": "0"}
    quota = cluster.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}})
    cluster.until(quota, lambda live: live.get("status", {}).get("used"))
    chat = reservation("chat", workload(replicas=3, gpus=8), provisioning={"maxNodes": 1})
    cluster.apply(chat)
    cluster.until(chat, lambda live: "exceeded quota" in condition(live, "Provisioned").get("message", ""))
    cluster.delete(quota)
    asked(cluster, 1)
    cluster.delete(chat)
    eventually(lambda: not placeholders(cluster))


@under(ClusterAutoscaler, Karpenter)
def test_waiting_pods_and_placeholders_ask_once_between_them_also_after_a_restore(cluster, kind):
    autoscaler = kind(cluster, GROUP)
    chat = reservation("chat", workload(replicas=1), failover={"count": 0}, **provisioned(kind, 2))
    cluster.apply(chat)
    answer(autoscaler, 1)
    cluster.ready(chat, timeout=PATIENCE)
    cluster.apply(deployment(replica(pool="chat"), 2))
    delayed(cluster, 1)
    chat["spec"]["workloads"] = [workload(replicas=3)]
    cluster.apply(chat)
    answer(autoscaler, 1, waiting=1)
    running(cluster, 2)

    def is_at_its_limit(live):
        return condition(live, "Provisioned").get("reason") == "MaxNodesReached"

    cluster.until(chat, is_at_its_limit)
    cluster.sandbox.operator().stop()
    cluster.patch(chat, {"metadata": {"finalizers": None}})
    cluster.delete(chat)
    cluster.apply(chat)
    cluster.sandbox.start_operator()
    assert len(cluster.until(chat, is_at_its_limit)["status"]["provisioning"]["nodes"]) == 2
    launched(autoscaler, 2)


@pytest.mark.mutation
def test_a_pod_of_a_pool_with_provisioning_has_its_delay_from_the_start(cluster):
    """So Cluster Autoscaler never sees it without one, even while the operator is dead."""
    cluster.apply(priority_class("urgent", 5000))
    cluster.partition(reservation("chat", workload(replicas=1), **provisioned(ClusterAutoscaler)), burst_pool())

    def annotations(namespace, **fields):
        return cluster.create(pod("new", namespace, **fields), dry_run=True)["metadata"].get("annotations", {})

    assert annotations("serving") == {names.SCALE_UP_DELAY: names.NO_SCALE_UP}
    assert annotations("serving", priority="urgent").keys() == {names.SCALE_UP_DELAY, names.ADJUSTED}
    assert annotations("serving", annotations={names.SCALE_UP_DELAY: "0s"}) == {names.SCALE_UP_DELAY: "0s"}
    assert annotations("serving", gpus=0) == annotations("research") == {}


@pytest.mark.mutation
def test_a_trough_pod_is_hidden_from_both_autoscalers_at_admission(cluster):
    cluster.until(cluster.create(bare_crd(kinds.NODE_POOL)), is_established)
    cluster.partition(burst_pool())

    def hidden(priority):
        made = cluster.create(pod("new", "research", priority=priority), dry_run=True)
        return names.SCALE_UP_DELAY in made["metadata"].get("annotations", ()), names.CLASS in str(made["spec"])

    eventually(lambda: hidden(names.TROUGH_CLASS) == (True, True), "the delay and the affinity")
    assert hidden(names.BURST_CLASS) == (False, False)


@pytest.mark.mutation
@under(ClusterAutoscaler)
def test_a_serving_pod_gets_a_pinned_node_with_the_operator_dead(cluster, kind):
    taint = {"key": names.POOL, "value": "chat", "effect": "NoSchedule"}
    autoscaler = kind(cluster, GROUP | {names.POOL: "chat"}, [taint])
    chat = cluster.apply(reservation("chat", workload(replicas=1), failover={"count": 0}, **provisioned(kind)))
    answer(autoscaler, 1)
    cluster.ready(chat, timeout=PATIENCE)
    eventually(lambda: not placeholders(cluster), "the placeholder's removal")
    eventually(lambda: not cluster.create(replica(), dry_run=True)["metadata"].get("annotations"), "no delay")
    cluster.sandbox.operator().stop()
    cluster.kubectl("cordon", *cluster.nodes("chat"))
    cluster.create(replica())
    answer(autoscaler, 0, waiting=1)
    running(cluster, 1)


@pytest.mark.slow
@pytest.mark.own_sandbox(nodes=[node("cpu", 0)])
def test_a_saved_snapshot_has_the_marks_and_uninstall_takes_them_off(cluster):
    autoscaler = ClusterAutoscaler(cluster, GROUP)
    pool = cluster.partition(burst_pool(**provisioned(ClusterAutoscaler, 1)))
    cluster.apply(*(pod(name, "research", 8, pool="training") for name in ("one", "two")))
    answer(autoscaler, 1, waiting=2)
    cluster.until(pool, lambda live: condition(live, "Provisioned")["reason"] == "MaxNodesReached")

    def marks():
        objects = (*cluster.client.items(kinds.NODE), *cluster.pods("research", phase="Pending"))
        found = (key for live in objects for key in live["metadata"].get("annotations", ()))
        return {names.PROVISIONED_FOR, names.SCALE_UP_DELAY}.intersection(found)

    eventually(lambda: len(marks()) == 2)
    saved = cluster.bulkhead("snapshot").stdout
    assert all(mark in saved for mark in marks())
    cluster.sandbox.operator().stop()
    cluster.bulkhead("uninstall", "--yes")
    assert not marks()


@under(ClusterAutoscaler)
def test_a_pod_beyond_max_gpus_gets_no_node(cluster, kind):
    autoscaler = kind(cluster, GROUP)
    spec = {"failover": {"count": 0}, "discovery": {"maxGpus": 8}} | provisioned(kind)
    chat = cluster.apply(burst_pool(), reservation("chat", workload(replicas=1), **spec))
    answer(autoscaler, 1)
    cluster.ready(chat, timeout=PATIENCE)
    cluster.ready(cluster.patch(chat, {"spec": {"provisioning": None}}))
    cluster.apply(deployment(replica(pool="chat"), 2))
    running(cluster, 1)
    delayed(cluster, 1)
    launched(autoscaler, 1)


@pytest.mark.mutation
@under(Karpenter)
def test_a_reservation_and_its_deployment_in_one_apply_get_nodes_that_fit_and_are_not_pinned(cluster, kind):
    types = {"small": EIGHT_GPUS | {"cpu": "16"}, "large": EIGHT_GPUS}
    autoscaler = kind(cluster, GROUP, types=types, delay="20s")
    chat = reservation("chat", workload(replicas=2), **provisioned(kind, gpusPerNode=8))
    cluster.apply(deployment(replica(cpus=64), 2), burst_pool(), chat)

    def classes():
        return [live["spec"].get("priorityClassName") for live in cluster.pods("serving")]

    eventually(lambda: classes() == [names.SERVING_CLASS] * 2, "the repair")
    answer(autoscaler, 3, waiting=2)
    running(cluster, 2)
    cluster.ready(chat, timeout=PATIENCE)
    launched(autoscaler, 3)
    for live in map(cluster.node, cluster.nodes("chat")):
        assert "pinned" not in live["metadata"]["annotations"][names.STATE]


@pytest.mark.own_sandbox(nodes=[node("cpu", 0)])
@pytest.mark.slow
@pytest.mark.parametrize("kind", [Karpenter, RealKarpenter])
def test_where_pods_ask_karpenter_for_pinned_nodes_only_the_spare_has_a_placeholder(cluster, kind):
    autoscaler = kind(cluster, labels := GROUP | {names.POOL: "chat"}, delay="20s")
    if kind is Karpenter:
        crd = cluster.create(bare_crd(kinds.NODE_POOL))
        cluster.until(crd, is_established)
        eventually(lambda: cluster.create(node_pool("gpu", labels)), "the NodePool")
    chat = reservation("chat", workload(replicas=2), **provisioned(kind, gpusPerNode=8))
    cluster.apply(deployment(replica(pool="chat"), 2), chat)
    eventually(lambda: "'values': ['chat']" in str(placeholders(cluster)), "a placeholder for the pinned NodePool")
    answer(autoscaler, 1, waiting=2)
    running(cluster, 2)
    cluster.ready(chat, timeout=PATIENCE)
    launched(autoscaler, 3)


@under(Karpenter)
def test_a_node_with_a_startup_taint_is_on_its_way(cluster, kind):
    autoscaler = kind(cluster, GROUP, startupTaints=[{"key": "example.com/driver", "effect": "NoSchedule"}])
    chat = reservation("chat", workload(replicas=1), failover={"count": 0}, **provisioned(kind))
    cluster.apply(deployment(replica(pool="chat")), burst_pool(), chat)
    answer(autoscaler, 1, waiting=1)
    live = cluster.until(chat, lambda live: live["status"]["provisioning"]["startingNodes"], timeout=PATIENCE)
    asked(cluster, 0, waiting=1)
    launched(autoscaler, 1)
    [name] = live["status"]["provisioning"]["startingNodes"]
    cluster.kubectl("taint", "node", name, "example.com/driver-")
    running(cluster, 1)


@under(Karpenter)
def test_a_burst_pool_asks_for_what_its_pod_needs_and_backs_off_from_a_node_of_no_use(cluster, kind):
    autoscaler = kind(cluster, GROUP)
    pool = cluster.partition(burst_pool(**provisioned(kind)))
    cluster.create(replica("huge", "research", cpus=200, pool="training"))
    asked(cluster, 1, waiting=1)
    launched(autoscaler, 0)

    cluster.create(replica("odd", "research", pool="training", nodeSelector={"disk": "ssd"}))
    eventually(
        lambda: (
            "200" not in [live["spec"]["containers"][0]["resources"]["limits"]["cpu"] for live in placeholders(cluster)]
        )
    )
    answer(autoscaler, 1, waiting=2)
    if isinstance(autoscaler, Autoscaler):
        cluster.until(pool, lambda live: live["status"]["provisioning"]["startingNodes"])
        cluster.delete(cluster.node(autoscaler.launches[0]))
    cluster.until(pool, lambda live: condition(live, "Provisioned")["reason"] == "NodesUnused", timeout=PATIENCE)
    asked(cluster, 0, waiting=2)
    launched(autoscaler, 1)


@under(ClusterAutoscaler, Karpenter)
def test_the_zone_that_is_missing_is_asked_for(cluster, kind):
    autoscaler = kind(cluster, GROUP, zones=("a", "b"))
    chat = cluster.apply(reservation("chat", workload(replicas=1), failover={"unit": "Zone"}, **provisioned(kind)))
    answer(autoscaler, 1)
    cluster.until(chat, lambda live: "outside" in condition(live, "Provisioned")["message"], timeout=PATIENCE)
    answer(autoscaler, 1)
    cluster.ready(chat, timeout=PATIENCE)
    assert {cluster.node(name)["metadata"]["labels"][names.ZONE] for name in cluster.nodes("chat")} == {"a", "b"}
    launched(autoscaler, 2)
