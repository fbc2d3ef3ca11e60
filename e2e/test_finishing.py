"""No eviction for nothing: a node is reserved at once, and its training stops only for what uses the room."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from bulkhead.api import names
from bulkhead.api.base import format_time
from e2e.harness import burst_pool, condition, deployment, eventually, job, node, pod, reservation, team, workload
from e2e.harness.builders import autoscaler
from e2e.harness.devices import ON_DEVICES, claiming, templates
from e2e.harness.loans import moment
from e2e.harness.looks import label, metric, node_of, reasons, running
from e2e.harness.state import settled

pytestmark = pytest.mark.fleet(5)

CHAT = reservation(discovery={"maxGpus": 64}, workloads=[], healing={"after": "1s"})


def model(replicas):
    replica = pod("model", "serving", 8, pool="chat", priority=names.SERVING_CLASS)
    return deployment(replica, replicas, strategy={"type": "Recreate"})


def busy(cluster, chat=CHAT, **trainer):
    """One replica and its spare, and a gang on the other three nodes."""
    cluster.partition(burst_pool("training", team(mustFinishGpus=24)), chat)
    cluster.apply(model(1), autoscaler("model", 1))
    cluster.until(chat, lambda live: len(live["status"]["nodes"]) == 2)
    cluster.apply(job(pod("gang", "research", 8, pool="training", **trainer), 3))
    return running(cluster, "model", 1), running(cluster, "gang", 3, "research")


def finishing(cluster, nodes):
    live = cluster.until(CHAT, lambda live: len(live["status"]["finishing"]) == nodes, f"{nodes} finishing nodes")
    return live["status"]["finishing"]


def survivors(cluster, gang):
    live = (cluster.get(member) for member in gang)
    return sum(bool(member) and "deletionTimestamp" not in member["metadata"] for member in live)


def scale(cluster, replicas):
    cluster.patch(model(1), {"spec": {"replicas": replicas}})


@pytest.mark.every_version
def test_a_higher_ceiling_evicts_nothing_until_a_replica_needs_the_room(cluster, sandbox):
    _, gang = busy(cluster)

    cluster.apply(autoscaler("model", 3))
    taken = finishing(cluster, 2)
    settled(cluster)
    chat = cluster.ready(CHAT)
    assert (len(chat["status"]["nodes"]), chat["status"]["finishingGpus"], survivors(cluster, gang)) == (4, 16, 3)
    told = next(member for member in gang if node_of(member) == taken[0]["name"])
    [event] = eventually(lambda: [event for event in cluster.events(told) if event["reason"] == "Finishing"])
    assert taken[0]["until"] in event["message"]
    assert "research/gang" in cluster.bulkhead("status").stdout

    scale(cluster, 2)
    running(cluster, "model", 2)
    finishing(cluster, 1)
    cluster.until(CHAT, lambda live: live["status"]["spareNodes"])
    assert survivors(cluster, gang) == 2
    assert metric(sandbox.operator(), "bulkhead_evictions_total", reason="Failover") >= 1


@pytest.mark.every_version
@pytest.mark.operator("--lease-duration=4s")
def test_with_the_operator_dead_serving_preempts_the_work_that_is_finishing(cluster, sandbox):
    _, gang = busy(cluster, priority=names.MUST_FINISH_CLASS)
    cluster.apply(autoscaler("model", 3))
    finishing(cluster, 2)
    settled(cluster)
    sandbox.operator().kill()

    scale(cluster, 3)

    running(cluster, "model", 3)
    assert survivors(cluster, gang) == 2


def test_a_new_node_takes_the_place_of_one_that_is_finishing(cluster, sandbox):
    _, gang = busy(cluster)
    cluster.apply(autoscaler("model", 2))
    [taken] = finishing(cluster, 1)

    sandbox.add_nodes([node("new")])

    eventually(lambda: (label(cluster, "new"), label(cluster, taken["name"])) == ("chat", "training"))
    assert (finishing(cluster, 0), survivors(cluster, gang)) == ([], 3)


def test_a_workload_that_no_node_could_run_costs_training_nothing(cluster):
    _, gang = busy(cluster, priority=names.MUST_FINISH_CLASS)

    cluster.apply(deployment(pod("typo", "serving", 8, nodeSelector={"gpu": "h100"}), 3))

    cluster.until(CHAT, lambda live: condition(live, "ServingReady")["status"] == "False")
    settled(cluster)
    assert (len(cluster.nodes("training")), survivors(cluster, gang)) == (3, 3)


def test_work_stops_when_its_time_to_finish_has_run_out(cluster):
    _, gang = busy(cluster, CHAT | {"spec": CHAT["spec"] | {"healing": {"finishWithin": "4s"}}})
    cluster.apply(autoscaler("model", 2))
    [taken] = finishing(cluster, 1)
    [victim] = [member for member in gang if node_of(member) == taken["name"]]

    eventually(lambda: "Evicted" in reasons(cluster, victim))

    [event] = [event for event in cluster.events(victim) if event["reason"] == "Evicted"]
    assert event["message"].startswith("Drain: ")
    assert event["firstTimestamp"] >= taken["until"]
    assert survivors(cluster, gang) == 2


def test_by_the_start_of_a_schedule_the_nodes_hold_no_training(cluster):
    busy(cluster)
    start = datetime.now(UTC) + timedelta(seconds=10)
    launch = {"name": "launch", "startsAt": format_time(start), "endsAt": format_time(start + timedelta(hours=1))}
    healing = {"drainWithin": "5s"}

    cluster.patch(CHAT, {"spec": {"healing": healing, "schedule": [launch | {"workloads": [workload(replicas=3)]}]}})

    finishing(cluster, 2)
    eventually(lambda: datetime.now(UTC) >= start)
    reserved = cluster.nodes("chat")
    assert len(reserved) == 4
    assert [member for member in cluster.pods("research") if node_of(member) in reserved] == []


@pytest.mark.slow
def test_nodes_that_were_all_cut_off_come_back_with_their_training(cluster, sandbox):
    _, gang = busy(cluster, terminationGracePeriodSeconds=600)
    reserved, others = cluster.nodes("chat"), cluster.nodes("training")
    for name in (*others, *reserved):
        sandbox.kill_node(name)
    cluster.until(CHAT, lambda live: condition(live)["reason"] == "Shortfall")

    for name in reserved:
        sandbox.revive_node(name)
    cluster.ready(CHAT)
    for name in others:
        sandbox.revive_node(name)
    cluster.until(burst_pool(), lambda live: live["status"]["gpus"] == 24)

    settled(cluster)
    assert (cluster.nodes("chat"), survivors(cluster, gang)) == (reserved, 3)


@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.fleet([node(f"gpu-{number}", dra=True) for number in range(3)])
@pytest.mark.parametrize(("replicas", "evicted"), [(24, 8), (40, 0)], ids=["they come back", "others wait already"])
def test_pods_that_take_back_each_emptied_node_are_evicted_once_at_most(cluster, replicas, evicted):
    training = burst_pool("training", team(mustFinishGpus=8), team("vision"), nodes=ON_DEVICES)
    cluster.apply(*templates("research", "vision"))
    cluster.partition(training)
    anywhere = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {names.POOL: "training"}}
    cluster.apply(deployment(claiming("greedy", "vision", "gpus-1", **anywhere), replicas))
    running(cluster, "greedy", 24, "vision")

    gate = {"schedulingGates": [{"name": "example.com/wait"}]}
    urgent = cluster.create(claiming("urgent", "research", "gpus-8", priority=names.MUST_FINISH_CLASS, **gate))
    # Pods are told apart by their age, which has whole seconds.
    eventually(lambda: datetime.now(UTC) > moment(urgent["metadata"]["creationTimestamp"]) + timedelta(seconds=1))
    cluster.patch(urgent, {"spec": {"schedulingGates": []}})

    eventually(
        lambda: node_of(cluster.get(urgent)) or condition(cluster.get(training), "PreemptionHelps").get("reason")
    )
    settled(cluster)
    assert len([write for write in cluster.writes() if write.resource == "pods/eviction"]) == evicted
    if not node_of(cluster.get(urgent)):
        assert "research/urgent" in condition(cluster.get(training), "PreemptionHelps")["message"]
        said = json.loads(cluster.bulkhead("why", "urgent", "-n", "research", "-o", "json").stdout)
        assert "tolerate every taint" in json.dumps(said)
