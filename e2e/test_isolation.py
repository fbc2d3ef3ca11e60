"""Promise 1: without a loan, no route leads training to a reserved node."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from e2e.harness import burst_pool, consistently, eventually, pod, reservation
from e2e.harness.looks import admitted, metric, node_of, reasons, refusal, taints

pytestmark = pytest.mark.every_version

BLANKET = {"operator": "Exists"}
COPIED = {"key": names.POOL, "value": "chat", "effect": "NoSchedule"}
ANY_POOL = {"key": names.POOL, "operator": "Exists"}


@pytest.fixture
def reserved(cluster):
    cluster.partition(reservation(), burst_pool())
    return cluster.nodes("chat")


def bind(cluster, waiting, node, resource="pods/binding"):
    name, namespace = waiting["metadata"]["name"], waiting["metadata"]["namespace"]
    body = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
    legacy = f"/api/v1/namespaces/{namespace}/bindings"
    cluster.client.request(
        "POST", legacy if resource == "bindings" else kinds.POD.path(name, namespace, "binding"), body
    )


def with_gpu_in_an_init_container(manifest):
    manifest["spec"]["initContainers"] = [pod("", gpus=1)["spec"]["containers"][0] | {"name": "init"}]
    return manifest


@pytest.mark.portable
def test_no_manifest_gets_an_outsider_onto_a_reserved_node(cluster, reserved):
    claim = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}
    for namespace, joined in (("research", {"pool": "training"}), ("stranger", {})):
        routes = {
            "not open to": [
                pod("copied", namespace, tolerations=[COPIED], **joined),
                pod("selects", namespace, pool="chat"),
                pod("mig", namespace, resource="nvidia.com/mig-1g.10gb", tolerations=[COPIED]),
                with_gpu_in_an_init_container(pod("init", namespace, 0, tolerations=[COPIED], **joined)),
                *([pod("claims", namespace, 0, tolerations=[COPIED], **claim)] if cluster.has_mutation else []),
            ],
            "reserved for serving": [pod("named", namespace, nodeName=reserved[0], **joined)],
            "priority class": [pod("class", namespace, priority=names.SERVING_CLASS, **joined)],
            "no borrow": [pod("borrowed", namespace, priority=names.BORROWED_CLASS, **joined)],
        }
        for words, manifests in routes.items():
            for manifest in manifests:
                assert words in refusal(cluster, manifest), manifest
    for toleration in (BLANKET, ANY_POOL):
        assert "toleration of every" in refusal(cluster, pod("blanket", "stranger", tolerations=[toleration]))
    assert "priority class" in refusal(cluster, pod("thief", "stranger", priority=names.MUST_FINISH_CLASS))


@pytest.mark.portable
def test_a_training_pod_that_tolerates_everything_stays_off_reserved_nodes(cluster, reserved):
    cluster.run(*(pod(f"fill-{n}", "research", 8, pool="training") for n in range(2)))
    cluster.unschedulable(cluster.create(pod("greedy", "research", 8, pool="training", tolerations=[BLANKET])))

    assert "toleration of every" in refusal(cluster, pod("no-gpu", "research", 0, tolerations=[BLANKET]))
    assert "reserved for serving" in refusal(cluster, pod("no-gpu", "research", 0, nodeName=reserved[0]))
    sidecar = cluster.run(pod("no-gpu", "research", 0, pool="training", tolerations=[BLANKET]))
    assert node_of(sidecar) not in reserved


def test_others_keep_their_freedom(cluster, reserved):
    assert admitted(cluster, pod("agent", "monitoring", 0, tolerations=[BLANKET], nodeName=reserved[0]))
    assert admitted(cluster, pod("validator", "gpu-operator", tolerations=[BLANKET], nodeName=reserved[0]))
    assert admitted(cluster, pod("replica", "serving", pool="chat", nodeName=reserved[0]))
    away = {"nodeSelectorTerms": [{"matchExpressions": [{"key": names.CLASS, "operator": "DoesNotExist"}]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": away}}
    assert admitted(cluster, pod("elsewhere", "stranger", tolerations=[BLANKET], affinity=affinity))


@pytest.mark.portable
def test_a_toleration_cannot_be_added_later(cluster, reserved):
    for namespace, joined in (("research", {"pool": "training"}), ("stranger", {})):
        waiting = cluster.create(pod("patient", namespace, 16, **joined))
        for toleration in (COPIED, BLANKET, ANY_POOL):
            with pytest.raises(ApiError, match="bulkhead-pods"):
                cluster.patch(waiting, [{"op": "add", "path": "/spec/tolerations/-", "value": toleration}], how="json")
        cluster.patch(waiting, {"metadata": {"labels": {"any": "change"}}})
        harmless = {"key": "example.com/other", "operator": "Exists"}
        cluster.patch(waiting, [{"op": "add", "path": "/spec/tolerations/-", "value": harmless}], how="json")


def test_a_gated_pod_is_judged_when_its_gate_is_lifted(cluster, reserved):
    gated = cluster.create(pod("queued", "research", schedulingGates=[{"name": "example.com/queue"}]))
    if not cluster.has_mutation:
        with pytest.raises(ApiError, match="belongs in the pool training"):
            cluster.patch(gated, {"spec": {"schedulingGates": None}})
    own = COPIED | {"value": "training"}
    placed = {"schedulingGates": None, "nodeSelector": {names.POOL: "training"}}
    with pytest.raises(ApiError, match="not open to"):
        cluster.patch(gated, {"spec": placed | {"tolerations": [*gated["spec"]["tolerations"], own, COPIED]}})
    cluster.patch(gated, {"spec": placed | {"tolerations": [*gated["spec"]["tolerations"], own]}})
    assert node_of(cluster.ready(gated)) in cluster.nodes("training")


def test_with_the_operator_dead_and_the_taint_gone_no_scheduler_binds_training_there(cluster, sandbox, reserved):
    sandbox.operator().stop()
    cluster.client.patch(kinds.NODE, reserved[0], {"spec": {"taints": None}})
    foreign = cluster.create(pod("foreign", "research", pool="training", schedulerName="another"))
    for resource in ("pods/binding", "bindings"):
        with pytest.raises(ApiError, match="reserved for serving"):
            bind(cluster, foreign, reserved[0], resource)
    bind(cluster, foreign, cluster.nodes("training")[0])

    plain = cluster.create(pod("no-gpu", "research", 0))  # the untainted node is the only one that it could use
    cluster.until(plain, lambda live: "reserved for serving" in str(live["status"]))
    assert node_of(cluster.get(plain)) is None
    assert node_of(cluster.run(pod("replica", "serving", 8, pool="chat", priority=names.SERVING_CLASS))) in reserved


def test_what_slips_in_anyway_is_evicted_and_counted(cluster, sandbox, reserved):
    counted = metric(sandbox.operator(), "bulkhead_evictions_total", reason="Intruder")
    replica = cluster.run(pod("replica", "serving", 4, pool="chat", priority=names.SERVING_CLASS))
    intruder = cluster.create(pod("intruder", "stranger", schedulerName="another"))
    bind(cluster, intruder, node_of(replica))  # a Binding does not show that the pod has a GPU

    cluster.gone(intruder)
    eventually(lambda: "IntruderEvicted" in reasons(cluster, reservation()))
    assert metric(sandbox.operator(), "bulkhead_evictions_total", reason="Intruder") == counted + 1
    consistently(lambda: not cluster.get(replica)["metadata"].get("deletionTimestamp"), seconds=0.5)
    assert taints(cluster, node_of(replica))[names.POOL] == "chat"
