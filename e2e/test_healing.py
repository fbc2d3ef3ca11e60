"""Promise 5: a reservation heals, and replicas above its floor overflow."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import (
    burst_pool,
    condition,
    consistently,
    disruption_budget,
    eventually,
    node,
    pod,
    reservation,
    team,
    workload,
)
from e2e.harness.loans import borrower, finished, lent_cluster
from e2e.harness.looks import admitted, label, node_of, refusal

pytestmark = pytest.mark.every_version

QUICK = {"after": "1s", "drainWithin": "3s"}


def replica(name, gpus=8, **spec):
    return pod(name, "serving", gpus, pool="chat", priority=names.SERVING_CLASS, **spec)


def healed(cluster, without):
    def is_whole(live):
        return without not in live["status"]["spareNodes"] and live["status"]["spareNodes"]

    return cluster.until(
        reservation(), lambda live: is_whole(live) and condition(live, "FailoverReady")["status"] == "True"
    )


def evictions(cluster):
    return {each.name for each in cluster.writes() if each.resource.startswith("pods")}


def cordon(cluster, name, cordoned):
    cluster.client.patch(kinds.NODE, name, {"spec": {"unschedulable": cordoned}})


@pytest.mark.fleet(5)
def test_the_spare_absorbs_a_dead_node_and_the_cheapest_burst_node_replaces_it(cluster, sandbox):
    chat = cluster.partition(burst_pool("training", team(mustFinishGpus=8)), reservation(healing=QUICK))
    cluster.ready(burst_pool())
    [spare] = chat["status"]["spareNodes"]
    dear, busy, cheap = cluster.nodes("training")
    cluster.apply(disruption_budget("cheap", "research"))
    cluster.run(
        pod("must-finish", "research", 1, pool="training", nodeName=dear, priority=names.MUST_FINISH_CLASS),
        pod("busy", "research", 8, pool="training", nodeName=busy),
        pod(
            "cheap",
            "research",
            2,
            pool="training",
            nodeName=cheap,
            labels={"app": "cheap"},
            terminationGracePeriodSeconds=1,
        ),
    )
    lost = cluster.run(replica("replica"))

    sandbox.kill_node(node_of(lost))
    cluster.delete(lost)  # As Kubernetes does before a controller replaces it. Its dead node cannot confirm.
    assert node_of(cluster.run(replica("replacement"))) == spare  # while the dead pod still counts against the quota
    assert healed(cluster, without=spare)["status"]["spareNodes"] == [cheap]
    assert evictions(cluster) == {"cheap"}
    assert not cluster.pods("research", app="cheap")


def test_a_deleted_node_is_replaced_by_a_free_one_before_any_training_moves(cluster, sandbox):
    sandbox.add_nodes([node("free", labels={"burst": "no"})])
    others = {"selector": {"matchExpressions": [{"key": "burst", "operator": "DoesNotExist"}]}}
    cluster.client.patch(kinds.NODE, "free", {"spec": {"unschedulable": True}})
    cluster.partition(reservation(healing=QUICK), burst_pool(nodes=others))
    cordon(cluster, "free", False)
    burst = cluster.nodes("training")

    cluster.client.delete(kinds.NODE, cluster.nodes("chat")[0])
    eventually(lambda: label(cluster, "free") == "chat")
    assert cluster.nodes("training") == burst


def test_a_node_that_loses_gpus_has_none_free_and_the_others_count_in_full(cluster):
    cluster.partition(reservation("chat", workload(replicas=1, gpus=6), healing={"after": "3s"}), burst_pool())
    sick = node_of(cluster.run(replica("replica", 6)))
    [spare] = cluster.get(reservation())["status"]["spareNodes"]
    cluster.client.patch(kinds.NODE, sick, {"status": {"allocatable": {names.GPU: "2"}}}, subresource="status")

    cluster.until(reservation(), lambda live: live["status"]["gpus"] == 2 + 8 + 8)
    assert {sick, spare} < set(cluster.nodes("chat"))
    assert not evictions(cluster)


def test_a_dead_spare_recalls_a_loan_at_once_and_a_flapping_one_moves_nothing(cluster, sandbox):
    loan = lent_cluster(cluster)
    cluster.run(borrower(loan), replica("replica"))
    reserved = cluster.nodes("chat")
    [shaky] = cluster.get(reservation())["status"]["spareNodes"]
    sandbox.kill_node(shaky)
    assert finished(cluster, loan)["reason"] == "Recalled"
    for _ in range(3):
        sandbox.revive_node(shaky)
        sandbox.kill_node(shaky)
    sandbox.revive_node(shaky)
    cluster.until(reservation(), lambda live: condition(live, "FailoverReady")["status"] == "True")
    assert cluster.nodes("chat") == reserved


@pytest.mark.slow
def test_a_rolling_driver_upgrade_that_the_spare_covers_evicts_no_training(cluster):
    cluster.partition(reservation(healing=QUICK), burst_pool())
    cluster.run(*(pod(f"job-{n}", "research", 8, pool="training") for n in range(2)))
    reserved = cluster.nodes("chat")
    for name in reserved:
        cordon(cluster, name, True)
        cluster.client.patch(kinds.NODE, name, {"status": {"allocatable": {names.GPU: "0"}}}, subresource="status")
        consistently(lambda: cluster.nodes("chat") == reserved and not evictions(cluster), seconds=2.5)
        cluster.client.patch(kinds.NODE, name, {"status": {"allocatable": {names.GPU: "8"}}}, subresource="status")
        cordon(cluster, name, False)
    assert len(cluster.pods("research", phase="Running")) == 2


@pytest.mark.fleet(1)
def test_a_node_that_joins_labelled_is_adopted_and_no_autoscaler_may_remove_the_spare(cluster, sandbox):
    chat = cluster.apply(reservation())
    cluster.until(chat, lambda live: condition(live)["reason"] == "Shortfall")
    taint = {"key": names.POOL, "value": "chat", "effect": "NoSchedule"}
    sandbox.add_nodes([node("scaled-up", labels={names.POOL: "chat"}, taints=[taint])])
    [spare] = cluster.until(chat, lambda live: condition(live)["status"] == "True" and live["status"]["spareNodes"])[
        "status"
    ]["spareNodes"]
    assert label(cluster, "scaled-up", names.CLASS) == "inference"
    assert (
        cluster.node(spare)["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
    )


def test_replicas_above_the_floor_overflow_up_to_the_limit_and_pin_no_node(cluster):
    chat = reservation(failover={"count": 0}, overflow={"burstPool": "training", "maxGpus": 8})
    cluster.partition(chat, burst_pool())
    [floor] = cluster.nodes("chat")
    fields = {}
    if not cluster.has_mutation:
        either, first = (
            [{"key": names.POOL, "operator": "In", "values": each}] for each in (["chat", "training"], ["chat"])
        )
        affinity = {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": either}]},
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "preference": {"matchExpressions": first}}
            ],
        }
        tolerations = [{"key": names.POOL, "value": each, "effect": "NoSchedule"} for each in ("chat", "training")]
        fields = {"affinity": {"nodeAffinity": affinity}, "tolerations": tolerations, "priority": names.SERVING_CLASS}

    assert node_of(cluster.run(pod("floor", "serving", 8, **fields))) == floor
    above = node_of(cluster.run(pod("above", "serving", 8, **fields)))
    cluster.until(chat, lambda live: condition(live, "OverflowReady")["reason"] == "LimitReached")
    if cluster.has_mutation:
        extra = eventually(lambda: admitted(cluster, pod("too-many", "serving", 8)))
        assert extra["spec"]["nodeSelector"] == {names.POOL: "chat"}
    else:
        assert "exceeded quota" in refusal(cluster, pod("too-many", "serving", 8, **fields))
    assert (label(cluster, above), cluster.nodes("chat")) == ("training", [floor])
    assert not cluster.warnings
