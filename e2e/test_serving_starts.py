"""Promise 11: Bulkhead is never why serving cannot start."""

import json

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.render.joining import toleration
from e2e.harness import (
    burst_pool,
    condition,
    deployment,
    eventually,
    job,
    node,
    pod,
    priority_class,
    reservation,
    team,
    workload,
)
from e2e.harness.looks import admitted, node_of, reasons, refusal, running
from e2e.harness.webhook import replacing_tolerations

NO_SPARE = {"failover": {"count": 0}}
BLANKET = {"operator": "Exists"}


def refused(cluster):
    return [each["message"] for each in cluster.client.items(kinds.EVENT, "serving", fields="reason=FailedCreate")]


@pytest.mark.mutation
def test_pods_that_missed_their_placement_are_put_right(cluster):
    cluster.partition(reservation("chat", workload(replicas=2), namespaces=["servnig"], **NO_SPARE))
    cluster.partition(burst_pool("training", team("reserach")))
    cluster.apply(priority_class("urgent", 5000))
    eventually(lambda: admitted(cluster, pod("p", gpus=0, priority="urgent")))
    cluster.apply(deployment(pod("model", "serving", 8)))
    bare = cluster.create(pod("bare", "serving", 8))
    jobs = [
        cluster.apply(job(pod(name, "research", 8, priority=priority), backoffLimit=0))
        for name, priority in (("plain", None), ("urgent", "urgent"))
    ]
    eventually(lambda: len(cluster.pods(phase="Pending")) == 4)

    cluster.partition(reservation("chat", workload(replicas=2), **NO_SPARE), burst_pool())
    [replica] = running(cluster, "model", 1)
    assert (replica["spec"]["priority"], replica["spec"]["nodeSelector"]) == (1_000_000, {names.POOL: "chat"})
    assert node_of(cluster.ready(bare)) in cluster.nodes("chat")
    eventually(lambda: "TolerationAdded" in reasons(cluster, bare))
    for each in jobs:
        running(cluster, each["metadata"]["name"], 1, "research")
        assert not cluster.until(each, lambda live: live["status"]["ready"] == 1)["status"].get("failed")


@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.parametrize("before", [None, {"mode": "Warn"}, {"nodes": {"resource": "nvidia.com/gpus"}}], ids=str)
def test_replicas_start_after_a_first_sync_after_warn_and_after_a_typo_in_the_resource(cluster, before):
    cluster.partition(burst_pool())
    if before:
        cluster.until(cluster.apply(reservation(**before, **NO_SPARE)), lambda live: condition(live, "Accepted"))
    cluster.apply(deployment(pod("model", "serving", 8), 2))
    eventually(lambda: cluster.pods("serving", "model", "Pending"))
    cluster.apply(reservation("chat", workload(replicas=2), mode="Enforce", nodes={"resource": names.GPU}, **NO_SPARE))
    assert set(map(node_of, running(cluster, "model", 2))) == set(cluster.nodes("chat"))


@pytest.mark.slow
@pytest.mark.every_version
@pytest.mark.parametrize("mode", ["Warn", "Enforce"])
def test_serving_that_tolerates_everything_starts_beside_an_enforced_burst_pool(cluster, mode):
    cluster.partition(reservation(mode=mode), burst_pool())
    assert cluster.run(pod("model", "serving", 8, tolerations=[BLANKET]))


@pytest.mark.slow
@pytest.mark.mutation
def test_a_rollout_with_just_the_declared_surge_and_a_slow_drain_is_not_refused(cluster):
    cluster.partition(reservation("chat", workload(replicas=3, maxSurge=1), **NO_SPARE))
    template = pod("model", "serving", 8, stop_after="grace", terminationGracePeriodSeconds=3)
    app = cluster.apply(deployment(template, 3))
    old = {each["metadata"]["name"] for each in running(cluster, "model", 3)}
    surge = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    cluster.patch(app, {"spec": {"strategy": surge, "template": {"metadata": {"annotations": {"version": "2"}}}}})
    eventually(lambda: old.isdisjoint(each["metadata"]["name"] for each in cluster.pods("serving")), timeout=60)
    running(cluster, "model", 3)
    assert not refused(cluster)


@pytest.mark.every_version
@pytest.mark.fleet(2)
def test_a_critical_pod_that_has_waited_since_warn_goes_before_it_can_preempt(cluster):
    cluster.partition(reservation(mode="Warn", **NO_SPARE), burst_pool(mode="Warn"))
    critical = pod("critical", "research", 0, priority="system-cluster-critical", tolerations=[BLANKET])
    waiting = [cluster.create(critical | {"spec": critical["spec"] | {"schedulerName": "slow"}})]
    waiting.append(cluster.create(pod("patient", "research", 16, pool="training", tolerations=[BLANKET])))

    cluster.partition(reservation(**NO_SPARE), burst_pool())
    cluster.gone(waiting[0])
    assert cluster.get(waiting[1])


@pytest.mark.every_version
@pytest.mark.parametrize("operator", ["alive", pytest.param("dead", marks=pytest.mark.slow)])
def test_no_quota_refuses_the_replacements_of_two_dead_nodes(cluster, sandbox, operator):
    chat = reservation("chat", workload(replicas=2), failover={"count": 2}, healing={"after": "1h"})
    cluster.partition(chat)
    joined = {"pool": "chat", "priority": names.SERVING_CLASS}
    cluster.apply(deployment(pod("model", "serving", 8, terminationGracePeriodSeconds=90, **joined), 2))
    dead = [node_of(each) for each in running(cluster, "model", 2)]

    cluster.patch(chat, {"spec": {"failover": {"replaceAfter": "1s"}}})
    eventually(lambda: all('"tolerationSeconds": 1}' in json.dumps(each) for each in cluster.pods("serving", "model")))
    cluster.ready(chat)
    if operator == "dead":
        sandbox.operator().stop()
    cluster.unschedulable(cluster.create(pod("hopeless", "serving", 16, **joined)))
    for number, name in enumerate(dead, 1):
        sandbox.kill_node(name)
        running(cluster, "model", 2, off=dead[:number])
    assert not refused(cluster)


@pytest.mark.mutation
def test_a_class_of_its_own_keeps_to_the_overflows_limit_and_a_full_overflow_refuses_no_rollout(cluster):
    chat = reservation(overflow={"burstPool": "training", "maxGpus": 8})
    cluster.partition(chat, burst_pool())
    cluster.apply(priority_class("own", 1_000_000))
    eventually(lambda: admitted(cluster, pod("p", gpus=0, priority="own")))
    cluster.apply(deployment(pod("model", "serving", 8, priority="own"), 4))

    nodes = {node_of(each) for each in running(cluster, "model", 3)}
    assert nodes > set(cluster.nodes("chat"))
    eventually(lambda: cluster.pods("serving", "model", "Pending"))
    assert "overflow.maxGpus" in refusal(cluster, pod("direct", "serving", 8, pool="training"))

    cluster.patch(chat, {"spec": {"overflow": {"maxGpus": 16}}})
    running(cluster, "model", 4)


def test_a_limit_is_a_hard_cap(cluster):
    cluster.partition(reservation("chat", workload(replicas=2), limit={"maxGpus": 12}))
    cluster.run(pod("first", "serving", 8))
    assert "exceeded quota: bulkhead-serving" in refusal(cluster, pod("second", "serving", 8))
    assert admitted(cluster, pod("small", "serving", 4))


@pytest.mark.mutation
@pytest.mark.fleet([node("h100"), node("l4", 4, "NVIDIA-L4")])
def test_adoption_preempts_no_replica_and_pins_no_pod_that_needs_other_nodes(cluster):
    h100 = cluster.node("h100")["metadata"]["labels"][names.GPU_PRODUCT]
    old = cluster.run(pod("old", "serving", 8, tolerations=[BLANKET]))
    chat = cluster.partition(reservation(nodes={"products": [h100]}, **NO_SPARE))

    embedder = cluster.run(pod("embedder", "serving", nodeSelector={names.GPU_PRODUCT: "NVIDIA-L4"}))
    assert node_of(embedder) == "l4"
    new = cluster.unschedulable(cluster.create(pod("new", "serving", 8)))
    assert "preemptionPolicy=Never" in condition(new, "PodScheduled")["message"]

    cluster.delete(old)
    cluster.ready(new, chat)
    eventually(lambda: admitted(cluster, pod("p", "serving"))["spec"]["priorityClassName"] == names.SERVING_CLASS)


@pytest.mark.mutation
def test_a_webhook_that_replaces_the_tolerations_does_not_strand_a_pod(cluster, tmp_path):
    cluster.partition(reservation())
    theirs = {"key": "example.com/theirs", "operator": "Exists"}
    with replacing_tolerations(cluster, tmp_path, [theirs]):
        eventually(lambda: theirs in admitted(cluster, pod("p", "serving"))["spec"]["tolerations"])
        assert toleration("chat") in admitted(cluster, pod("p", "serving"))["spec"]["tolerations"]


@pytest.mark.slow
@pytest.mark.no_mutation
def test_without_mutation_plans_patches_are_all_that_a_workload_needs(cluster, tmp_path):
    options = {"placement": "Pack", "failover": {"count": 0, "replaceAfter": "10s"}}
    chat = reservation(overflow={"burstPool": "training", "maxGpus": 8}, **options)
    cluster.partition(chat, burst_pool())
    own = {"key": "example.com/own", "operator": "Exists"}
    app = cluster.apply(deployment(pod("model", "serving", 8, tolerations=[own]), 0))
    (tmp_path / "pools.json").write_text(json.dumps(chat))

    def patches():
        return json.loads(cluster.bulkhead("plan", "-f", tmp_path / "pools.json", "-o", "json").stdout)["patches"]

    [found] = patches()
    cluster.patch(app, found["patch"])
    cluster.patch(app, {"spec": {"replicas": 2}})
    for each in running(cluster, "model", 2):
        assert (each["spec"]["priority"], own in each["spec"]["tolerations"]) == (1_000_000, True)
    assert patches() == []
