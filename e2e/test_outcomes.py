"""Status and `why` report what happened to serving's pods, whatever the model predicted."""

import json

import pytest

from bulkhead.api import names
from bulkhead.render.joining import toleration
from e2e.harness import burst_pool, condition, deployment, eventually, node, pod, reservation, workload
from e2e.harness.devices import ON_DEVICES, claiming, templates
from e2e.harness.looks import node_of, running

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
