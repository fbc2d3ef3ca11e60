"""Priorities keep their order, and no team's pod pushes serving off."""

import json

import pytest

from bulkhead.api import names
from bulkhead.kube.client.rest import ApiError
from bulkhead.render.joining import toleration
from e2e.harness import burst_pool, daemon_set, eventually, pod, priority_class, reservation
from e2e.harness.looks import admitted, refusal

CRITICAL = "system-cluster-critical"
NO_SPARE = {"failover": {"count": 0}}


def classes(cluster, *manifests):
    cluster.apply(*manifests)
    eventually(lambda: admitted(cluster, pod("p", gpus=0, priority=manifests[-1]["metadata"]["name"])))


def undisturbed(cluster, *pods):
    live = [cluster.get(each) for each in pods]
    return all(each and "deletionTimestamp" not in each["metadata"] for each in live)


@pytest.mark.mutation
@pytest.mark.fleet(2)
def test_a_changed_priority_keeps_its_order_and_is_told(cluster):
    cluster.partition(reservation(**NO_SPARE), burst_pool())
    patient = priority_class("patient", 5000, preemptionPolicy="Never")
    classes(cluster, priority_class("low", 100), priority_class("high", 1000), patient)

    high = cluster.run(pod("high", "research", 8, priority="high"))
    assert f"{names.HIGH_BURST_CLASS}, not high" in cluster.warnings.pop()
    cluster.unschedulable(cluster.create(pod("low", "research", 8, priority="low")))

    replica = cluster.run(pod("replica", "serving", 8))
    filler = cluster.unschedulable(cluster.create(pod("filler", "serving", 8, priority=names.TROUGH_CLASS)))
    assert (filler["spec"]["priority"], cluster.warnings) == (-5, [])
    assert undisturbed(cluster, high, replica)

    for namespace, rank in (("serving", 1_000_000), ("research", 999)):
        spec = admitted(cluster, pod("p", namespace, priority="patient"))["spec"]
        assert (spec["priority"], spec["preemptionPolicy"]) == (rank, "Never")
        assert "not patient" in cluster.warnings.pop()


@pytest.mark.every_version
def test_no_pod_of_a_team_outranks_serving_or_must_finish(cluster):
    cluster.partition(reservation(), burst_pool())
    classes(cluster, priority_class("urgent", 5000))
    for manifest in (
        pod("p", "research", 0, priority=CRITICAL),
        pod("p", "research", 0, priority=CRITICAL, pool="training"),
        pod("p", "research", 0, priority="urgent", pool="training"),
    ):
        if cluster.has_mutation:
            assert admitted(cluster, manifest)["spec"]["priority"] == 999
        else:
            assert "would preempt" in refusal(cluster, manifest)

    twice = [{"key": "example.com/other", "operator": "Exists"}] * 2
    waiting = cluster.create(pod("patient", "research", 0, priority="urgent", tolerations=twice))
    assert waiting["spec"]["priority"] == 5000
    for pool, words in (("chat", "not open to"), ("training", "would preempt")):
        swap = [{"op": "replace", "path": "/spec/tolerations/1", "value": toleration(pool)}]
        with pytest.raises(ApiError, match=words):
            cluster.patch(waiting, swap, how="json")


def test_doctor_names_what_can_take_a_reserved_node_from_outside_the_pools(cluster):
    cluster.partition(reservation())
    cluster.apply(daemon_set(pod("agent", "tools", 0, priority=CRITICAL, tolerations=[{"operator": "Exists"}])))
    checks = json.loads(cluster.bulkhead("doctor", "-o", "json").stdout)["checks"]
    [found] = [each for each in checks if each["name"] == "Priorities"]
    assert (found["result"], "tools" in found["message"], "Set agent" in found["message"]) == ("warn", True, True)


def test_doctor_warns_that_a_negative_default_class_makes_serving_yield(cluster):
    cluster.partition(reservation())
    cluster.apply(priority_class("modest", -1, globalDefault=True))
    checks = json.loads(cluster.bulkhead("doctor", "-o", "json").stdout)["checks"]
    [found] = [each for each in checks if each["name"] == "Priorities"]
    assert (found["result"], "modest is negative" in found["message"]) == ("warn", True)
