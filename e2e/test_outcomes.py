"""Status and `why` report what happened to serving's pods, whatever the model predicted."""

import json
import time
from functools import partial

import pytest

from bulkhead.api import names
from bulkhead.kube.parse import records
from bulkhead.render.joining import toleration
from bulkhead.sandbox.kubelets.records import READY_AFTER, REJECT_GPU_PODS
from bulkhead.sandbox.nodes import timestamp
from e2e.harness import burst_pool, condition, deployment, eventually, node, pod, reservation, workload
from e2e.harness.devices import ON_DEVICES, claiming, templates
from e2e.harness.looks import metric, node_of, running

RECREATE = {"strategy": {"type": "Recreate"}}


def says(cluster, pool, kind, status, reason, words=""):
    def holds(live):
        found = condition(live, kind)
        return (found.get("status"), found.get("reason")) == (status, reason) and words in found["message"]

    return condition(cluster.until(pool, holds, f"{kind}={status} {reason} {words}"), kind)["message"]


def doctor_on_serving(cluster):
    checks = json.loads(cluster.bulkhead("doctor", "-o", "json", code=None).stdout)["checks"]
    return " ".join(check["message"] for check in checks if check["result"] != "ok")


def test_why_leads_with_the_replica_on_a_dead_node(cluster, sandbox):
    cluster.apply(deployment(pod("model", "serving", 8), 3))
    oldest = min(
        running(cluster, "model", 3), key=lambda p: (p["metadata"]["creationTimestamp"], p["metadata"]["name"])
    )
    sandbox.kill_node(node_of(oldest))
    cluster.until(oldest, lambda live: condition(live)["status"] == "False")

    said = cluster.bulkhead("why", "-n", "serving", "deploy/model").stdout
    assert said.startswith(f"serving/{oldest['metadata']['name']}: It is on {node_of(oldest)}, which is not Ready")
    assert "Ready: 2 of the 3 pods of model." in said
    assert "Ready is False since" in said


def test_why_quotes_the_events_of_a_pod_whose_scheduler_writes_no_condition(cluster):
    waiting = cluster.create(pod("model", "serving", 8, schedulerName="gangs"))
    about = {"kind": "Pod"} | {key: waiting["metadata"][key] for key in ("name", "namespace", "uid")}
    event = {"involvedObject": about, "type": "Warning", "reason": "FailedScheduling", "message": "1 of 4 in the gang"}
    cluster.create({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e", "namespace": "serving"}} | event)

    said = json.loads(cluster.bulkhead("why", "-n", "serving", "model", "-o", "json").stdout)
    assert said["cause"] == "It has no node, and the scheduler gangs has put no reason in its status."
    assert said["recorded"][-1].endswith("Event: FailedScheduling: 1 of 4 in the gang")


@pytest.mark.fleet([node(f"gpu-{number}", dra=True) for number in range(2)])
def test_the_claim_of_a_pod_that_has_ended_is_no_room_until_it_is_released(cluster, sandbox):
    cluster.apply(*templates("serving"))
    chat = cluster.partition(reservation(nodes=ON_DEVICES))
    cluster.run(claiming("model", "serving", "gpus-8"))
    batch = cluster.run(claiming("batch", "serving", "gpus-8"))
    says(cluster, chat, "FailoverReady", "False", "NoSpare")

    controllers = sandbox.process("kube-controller-manager")
    controllers.pause()
    try:
        cluster.patch(batch, {"status": {"phase": "Succeeded"}}, subresource="status")
        says(cluster, chat, "FailoverReady", "False", "NoSpare", f"Devices on {node_of(batch)} are still allocated")
    finally:
        controllers.resume()
    says(cluster, chat, "FailoverReady", "True", "AsDeclared")


@pytest.mark.no_mutation
def test_without_mutation_a_failover_that_needs_the_operator_says_so(cluster, sandbox):
    cluster.partition(chat := reservation(failover={"replaceAfter": "1s"}), burst_pool())
    app = cluster.apply(deployment(pod("model", "serving", 8), 1, **RECREATE))
    [first] = running(cluster, "model", 1)
    message = says(cluster, chat, "FailoverReady", "False", "NeedsOperator", "Deployment serving/model")
    assert message in doctor_on_serving(cluster)

    cluster.patch(app, {"spec": {"template": {"spec": {"tolerations": [toleration("chat")]}}}})
    cluster.gone(first)
    eventually(lambda: '"tolerationSeconds": 1}' in json.dumps(running(cluster, "model", 1)))
    says(cluster, chat, "FailoverReady", "True", "AsDeclared")
    sandbox.operator().stop()
    sandbox.kill_node(dead := node_of(running(cluster, "model", 1)[0]))
    running(cluster, "model", 1, off=[dead])


@pytest.mark.no_mutation
def test_without_mutation_a_full_overflow_leaves_the_failover_to_the_operator(cluster):
    chat = reservation("chat", workload(), overflow={"burstPool": "training", "maxGpus": 8})
    cluster.partition(chat, burst_pool())
    cluster.apply(deployment(pod("model", "serving", 8, pool="chat", priority=names.SERVING_CLASS), 1, **RECREATE))
    running(cluster, "model", 1)
    says(cluster, chat, "FailoverReady", "True", "AsDeclared")

    cluster.run(pod("spike", "serving", 8, pool="training"))
    message = says(cluster, chat, "FailoverReady", "True", "NeedsOperator", "raise the quota bulkhead-serving")
    assert message in doctor_on_serving(cluster)


@pytest.mark.every_version
@pytest.mark.parametrize("gpus", [8, 0])
def test_serving_is_not_ready_past_its_progress_deadline(cluster, sandbox, gpus):
    chat = cluster.partition(reservation())
    slow = pod("model", "serving", gpus, pool="chat", ready_after=3600)
    app = cluster.apply(deployment(slow, 1, progressDeadlineSeconds=3600, **RECREATE))
    says(cluster, chat, "ServingReady", "True", "AsDeclared", "starting, and not yet late: Deployment serving/model")

    cluster.patch(app, {"spec": {"progressDeadlineSeconds": 2}})
    says(cluster, chat, "ServingReady", "False", "ProgressDeadlineExceeded", "serving/model has 0 of 1 replica ready")
    eventually(lambda: metric(sandbox.operator(), "bulkhead_workload_unready", fault="workload") == 1)
    assert condition(cluster.get(chat))["status"] == "True"

    cluster.patch(app, {"spec": {"template": {"metadata": {"annotations": {READY_AFTER: None}}}}})
    says(cluster, chat, "ServingReady", "True", "AsDeclared", "Every replica is ready.")


def test_a_crash_loop_and_a_failed_pull_count_at_once(cluster):
    chat = cluster.partition(reservation())
    cluster.apply(deployment(pod("router", "serving", 0, pool="chat", ready_after=3600)))
    [router] = eventually(lambda: cluster.pods("serving", phase="Running"))

    def waits(reason, **more):
        container = router["status"]["containerStatuses"][0] | {"state": {"waiting": {"reason": reason}}} | more
        cluster.patch(router, {"status": {"containerStatuses": [container]}}, subresource="status")

    waits("ImagePullBackOff")
    says(cluster, chat, "ServingReady", "False", "ImagePullFailed", "cannot be pulled")
    waits("CrashLoopBackOff", restartCount=3, lastState={"terminated": {"exitCode": 137, "reason": "OOMKilled"}})
    says(cluster, chat, "ServingReady", "False", "CrashLoop", "main keeps exiting (OOMKilled, exit code 137)")
    assert "--previous" in cluster.bulkhead("why", "-n", "serving", "deploy/router").stdout


def test_serving_is_not_ready_once_its_last_replica_has_ceased_to_be(cluster):
    chat = cluster.partition(reservation())
    cluster.apply(deployment(pod("model", "serving", 8, pool="chat")))
    [model] = running(cluster, "model", 1)
    says(cluster, chat, "ServingReady", "True", "AsDeclared", "Every replica is ready.")

    cluster.patch(model, {"metadata": {"annotations": {READY_AFTER: "3600"}}})
    hangs = {"type": "Ready", "status": "False", "lastTransitionTime": timestamp(time.time() + 5)}

    def stays_unready():
        cluster.patch(model, {"status": {"conditions": [hangs]}}, subresource="status")
        return condition(cluster.get(chat), "ServingReady")["reason"] == "ReadinessLost"

    eventually(stays_unready)


def fail_pods(cluster, *nodes):
    """Returns once each kubelet has rejected a pod that names its node, which must not count against the node."""

    def rejection_on(name):
        probe = cluster.create(pod("probe", "serving", 1, pool="chat", nodeName=name))
        found = records.rejection(cluster.until(probe, lambda live: live["status"]["phase"] != "Pending"))
        cluster.delete(probe)
        cluster.gone(probe)
        return found

    for name in nodes:
        cluster.patch(cluster.node(name), {"metadata": {"annotations": {REJECT_GPU_PODS: "no device link"}}})
        assert eventually(partial(rejection_on, name)).named_its_node


def is_closed(cluster, name):
    found = cluster.node(name)["spec"].get("taints", ())
    return any((taint["key"], taint["effect"]) == (names.REJECTS_PODS, "NoSchedule") for taint in found)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_node_that_keeps_rejecting_pods_is_closed_and_replaced(cluster, sandbox, kind):
    """A StatefulSet deletes each rejected pod at once."""
    chat = reservation("chat", workload(replicas=2), healing={"after": "1s"})
    cluster.partition(chat, burst_pool())
    app = cluster.apply(deployment(pod("model", "serving", 8, pool="chat"), 1) | {"kind": kind})
    [first] = running(cluster, "model", 1)
    spares = cluster.until(chat, lambda live: len(live["status"]["spareNodes"]) == 1)["status"]["spareNodes"]
    [broken] = set(cluster.nodes("chat")) - {node_of(first), *spares}
    fail_pods(cluster, broken)

    cluster.patch(app, {"spec": {"replicas": 2}})
    running(cluster, "model", 2)
    says(cluster, chat, "Ready", "True", "NodeRejectsPods", f"Closed for rejecting serving pods: {broken}.")
    cluster.until(chat, lambda live: broken not in live["status"]["nodes"] and live["status"]["spareNodes"])
    says(cluster, chat, "FailoverReady", "True", "AsDeclared")
    says(cluster, chat, "ServingReady", "True", "AsDeclared")
    assert is_closed(cluster, broken)
    eventually(lambda: metric(sandbox.operator(), "bulkhead_nodes_rejecting_pods", pool="chat") == 1)


def test_a_pod_that_every_node_rejects_is_itself_to_blame(cluster):
    chat = cluster.partition(reservation("chat", workload(replicas=2), failover={"count": 0}))
    fail_pods(cluster, *(nodes := cluster.nodes("chat")))
    app = cluster.apply(deployment(pod("model", "serving", 8, pool="chat")) | {"kind": "StatefulSet"})
    says(cluster, chat, "ServingReady", "False", "PodsRejected", "UnexpectedAdmissionError: Allocate failed")
    cluster.delete(app)
    eventually(lambda: not any(is_closed(cluster, name) for name in nodes))
