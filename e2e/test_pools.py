"""Reservations and burst pools: the schema, the spare, quotas, priorities and conflicts."""

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import burst_pool, condition, deployment, eventually, node, pod, reservation, team, workload
from e2e.harness.looks import admitted, label, node_of, reasons, refusal, taints

pytestmark = pytest.mark.every_version


def replica(name, gpus=8, **spec):
    return pod(name, "serving", gpus, pool="chat", priority=names.SERVING_CLASS, **spec)


def training(name, gpus=8, namespace="research", **spec):
    return pod(name, namespace, gpus, pool="training", **spec)


def test_a_partition_is_labels_taints_classes_and_a_status(cluster):
    cluster.partition(reservation("chat", workload(replicas=3, gpus=4)), burst_pool())
    status = cluster.get(reservation())["status"]
    assert (len(status["nodes"]), len(status["spareNodes"]), status["requiredGpus"]) == (3, 1, 12)
    for name in cluster.nodes():
        pool, kind = ("chat", "inference") if name in status["nodes"] else ("training", "burst")
        assert (label(cluster, name), label(cluster, name, names.CLASS)) == (pool, kind)
        assert taints(cluster, name) == {names.POOL: pool} | (
            {names.LAST_RESORT: ""} if name in status["spareNodes"] else {}
        )
    classes = {each["metadata"]["name"]: each["value"] for each in cluster.client.items(kinds.PRIORITY_CLASS)}
    assert [classes[f"bulkhead-{each}"] for each in ("serving", "must-finish", "burst", "trough", "borrowed")] == [
        1_000_000, 1000, 0, -5, -100,
    ]  # fmt: skip
    eventually(lambda: {"NodesAdded", "Ready"} <= set(reasons(cluster, reservation())))
    assert cluster.kubectl("get", "ir").stdout.splitlines()[1].split()[0] == "chat"


def test_the_schema_refuses_a_bad_spec_in_plain_words(cluster):
    window = {"start": "22:00", "end": "06:00", "timeZone": "Mars/Olympus"}
    for words, manifest in {
        "divide evenly": reservation("chat", workload(gpus=8, podsPerReplica=3)),
        "Duplicate value": reservation("chat", workload(), workload()),
        "for unit: Zone alone": reservation(failover={"unit": "Node", "topologyKey": "rack"}),
        "at most 63": reservation("c" * 64),
        "time": reservation(lending={"to": ["research"], "maxGpus": 8, "windows": [window]}),
        "cannot use bulkhead.dev/": reservation(nodes={"selector": {"matchLabels": {names.POOL: "x"}}}),
        "share of maxGpus": burst_pool("training", team(gpus=8, mustFinishGpus=9)),
        "after startsAt": burst_pool(startsAt="2030-01-02T00:00:00Z", endsAt="2030-01-01T00:00:00Z"),
    }.items():
        assert words in refusal(cluster, manifest)


@pytest.mark.portable
def test_the_spare_stays_empty_while_there_is_room_and_absorbs_a_replica(cluster):
    chat = cluster.partition(reservation("chat", workload(replicas=8, gpus=2)))
    [spare] = chat["status"]["spareNodes"]
    cluster.run(*(replica(f"r-{n}", 2) for n in range(8)))
    assert spare not in {node_of(each) for each in cluster.pods("serving")}
    assert node_of(cluster.run(replica("replacement", 2))) == spare


def test_a_rolling_update_on_a_full_reservation_gets_its_surge(cluster):
    cluster.partition(reservation("chat", workload(replicas=2, maxSurge=1), failover={"count": 0}), burst_pool())
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    app = cluster.apply(deployment(replica("model"), 2, strategy=strategy))
    cluster.until(app, lambda live: live["status"]["readyReplicas"] == 2)
    cluster.patch(app, {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}})
    rolled = {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2}
    cluster.until(app, lambda live: rolled.items() <= live["status"].items())


def test_free_gpus_in_pieces_are_no_spare(cluster):
    cluster.partition(reservation("chat", workload(gpus=8), workload("small", 2, 4)), burst_pool())
    first, second, third = cluster.nodes("chat")
    cluster.run(replica("big", nodeName=first), replica("a", 4, nodeName=second), replica("b", 4, nodeName=third))
    chat = cluster.until(reservation(), lambda live: condition(live, "FailoverReady")["status"] == "False")
    assert chat["status"]["spareNodes"] == []


def test_teams_have_limits_and_must_finish_preempts_burst_which_preempts_trough(cluster):
    cluster.partition(reservation(), burst_pool("training", team(gpus=32, mustFinishGpus=8), team("prep", 4)))
    assert "exceeded quota: bulkhead-burst" in refusal(cluster, training("big", 8, "prep"))
    assert "exceeded quota: bulkhead-must-finish" in refusal(
        cluster, training("p", 1, "prep", priority=names.MUST_FINISH_CLASS)
    )

    trough = cluster.run(training("trough", priority=names.TROUGH_CLASS))
    cluster.run(training("burst-0", priority=names.BURST_CLASS), training("burst-1"))
    cluster.gone(trough)
    cluster.run(training("launch", priority=names.MUST_FINISH_CLASS))
    assert len(cluster.pods("research")) == 2
    assert "exceeded quota: bulkhead-must-finish" in refusal(
        cluster, training("more", 1, priority=names.MUST_FINISH_CLASS)
    )


def test_must_finish_displaces_its_own_teams_trough_work_when_that_fills_max_gpus(cluster):
    pool = burst_pool("training", team(gpus=8, mustFinishGpus=4))
    since = condition(cluster.partition(reservation(), pool))["lastTransitionTime"]
    troughs = [cluster.run(training(f"trough-{n}", 4, priority=names.TROUGH_CLASS)) for n in range(2)]
    assert "exceeded quota" in refusal(cluster, training("burst", 1))

    launch = cluster.run(training("launch", 4, priority=names.MUST_FINISH_CLASS))
    cluster.gone(troughs[1])
    assert "deletionTimestamp" not in cluster.get(troughs[0])["metadata"]
    again = training("again", 4, priority=names.TROUGH_CLASS)
    assert "exceeded quota" in refusal(cluster, again)
    cluster.delete(launch)
    eventually(lambda: admitted(cluster, again))
    assert condition(cluster.get(pool))["lastTransitionTime"] == since


@pytest.mark.fleet(2)
def test_reservations_that_want_more_than_there_is_have_a_stable_winner(cluster):
    terms = {"failover": {"count": 0}, "lending": {"to": ["research"], "maxGpus": 8}}
    low = reservation("low", workload(replicas=2), namespaces=["batch"], **terms)
    high = reservation("high", precedence=1, **terms)
    cluster.apply(low, high)
    cluster.ready(high)
    short = cluster.until(low, lambda live: live["status"]["shortfallGpus"] == 8 and live["status"]["nodeCount"] == 1)
    assert (condition(short)["reason"], short["status"]["lendableGpus"]) == ("Shortfall", 0)
    assert {*short["status"]["nodes"], *cluster.get(high)["status"]["nodes"]} == set(cluster.nodes())


@pytest.mark.fleet(
    [
        node("l4", 4, "NVIDIA-L4"),
        node("h100"),
        node("mig", 7, resource="nvidia.com/mig-1g.10gb"),
        node("amd", 8, None, resource="amd.com/gpu"),
        node("cpu", 0),
    ]
)
def test_pools_choose_by_product_and_resource(cluster):
    alone = {"failover": {"count": 0}}
    cluster.partition(
        reservation("chat", workload(gpus=2), nodes={"products": ["NVIDIA-L4"]}, **alone),
        reservation("guard", workload(replicas=7, gpus=1), nodes={"resource": "nvidia.com/mig-1g.10gb"}, **alone),
        burst_pool(),
        burst_pool("rocm", nodes={"resource": "amd.com/gpu"}),
    )
    pools = {name: label(cluster, name) for name in cluster.nodes()}
    assert pools == {"l4": "chat", "mig": "guard", "h100": "training", "amd": "rocm", "cpu": None}
    joined = {} if cluster.has_mutation else {"pool": "rocm"}
    assert node_of(cluster.run(pod("job", "research", 8, resource="amd.com/gpu", **joined))) == "amd"


def test_one_bad_resource_stops_no_other(cluster):
    cluster.partition(reservation())
    twin, thief = burst_pool("chat", team("other")), burst_pool("thief", team("serving"), nodes={"products": ["none"]})
    unreadable = burst_pool("far", team("later"), endsAt="9999-01-01T00:00:00Z")
    cluster.apply(twin, thief, unreadable)
    cluster.partition(burst_pool())
    for loser, reason in ((twin, "NameConflict"), (thief, "NamespaceConflict"), (unreadable, "InvalidSpec")):
        cluster.until(loser, lambda live, reason=reason: condition(live)["reason"] == reason)
    cluster.ready(reservation())
    assert (len(cluster.nodes("chat")), len(cluster.nodes("training"))) == (2, 2)
    assert node_of(cluster.run(replica("replica"))) in cluster.nodes("chat")
