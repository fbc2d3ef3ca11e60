"""GPUs as DRA devices, which the real scheduler allocates. The slices stand in for NVIDIA's driver."""

import json

import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.sandbox.devices import DRIVER
from bulkhead.scheduling.selectors import HOSTNAME
from e2e.harness import (
    borrow,
    burst_pool,
    condition,
    consistently,
    deployment,
    eventually,
    job,
    node,
    pod,
    reservation,
    team,
    workload,
)
from e2e.harness.devices import (
    CHANNELS,
    ON_DEVICES,
    claim,
    claiming,
    device_class,
    resource_slice,
    template,
    templates,
)
from e2e.harness.loans import LENDING, ask, decide, finished, lend
from e2e.harness.looks import metric, node_of, refusal, taints
from e2e.harness.state import settled

IMPLICIT = names.device_resource(DRIVER)
SLOW = pytest.mark.slow
OPTED_IN = LENDING | {"withoutPreemption": "Allow"}


def dra_fleet(count):
    return pytest.mark.fleet([node(f"gpu-{number}", dra=True) for number in range(count)])


def chat(replicas=1, **spec):
    return reservation("chat", workload(replicas=replicas), nodes=ON_DEVICES, **spec)


def training(gpus=64, **share):
    return burst_pool("training", team("research", gpus, **share), nodes=ON_DEVICES)


def running(cluster, namespace, app, number):
    def found():
        pods = cluster.pods(namespace, app, "Running")
        return len(pods) == number and pods

    return eventually(found, f"{number} running pods of {app}")


def holds(cluster, pool, kind, status="True"):
    return condition(cluster.until(pool, lambda live: condition(live, kind).get("status") == status, kind), kind)


@dra_fleet(4)
def test_a_pod_with_only_a_claim_is_placed_counted_and_limited(cluster, sandbox):
    cluster.apply(*templates("serving", "research"))
    serving = reservation("chat", nodes=ON_DEVICES, discovery={"maxGpus": 16}, workloads=[])
    cluster.partition(serving, training(8))
    cluster.apply(deployment(claiming("model", "serving", "gpus-4"), 2, strategy={"type": "Recreate"}))

    for each in running(cluster, "serving", "model", 2):
        assert node_of(each) in cluster.nodes("chat")
        assert each["spec"]["priorityClassName"] == names.SERVING_CLASS
    status = cluster.until(serving, lambda live: live["status"]["workloads"][0]["ready"] == 2)["status"]
    assert (status["requiredGpus"], status["workloads"][0]["gpusPerPod"]) == (8, 4)
    assert "Not checked" not in holds(cluster, serving, "FailoverReady")["message"]

    assert node_of(cluster.run(claiming("first", "research", "gpus-8"))) in cluster.nodes("training")
    over = cluster.create(claiming("over", "research", "gpus-1"))
    said = cluster.bulkhead("why", "over", "-n", "research").stdout
    assert "The quota bulkhead-devices allows 8, the namespace's pods hold 8, and one more needs 1." in said
    assert not node_of(cluster.get(over))
    eventually(lambda: metric(sandbox.operator(), "bulkhead_gpus", state="training") == 8)
    assert metric(sandbox.operator(), "bulkhead_gpus", state="serving") == 8

    blanket = pod("sneak", gpus=0, tolerations=[{"operator": "Exists"}])
    blanket["spec"]["containers"][0]["resources"] = {"requests": {IMPLICIT: "1"}}
    assert "toleration of every taint" in refusal(cluster, blanket)


@pytest.mark.slow
@dra_fleet(4)
def test_only_gpus_count_and_a_shared_claim_counts_once(cluster, sandbox):
    every = cluster.nodes()
    cluster.apply(device_class(CHANNELS), *(resource_slice(each, CHANNELS, ["channel-0"]) for each in every))
    cluster.namespace("gpu-operator")
    cluster.patch(
        cluster.client.get(kinds.NAMESPACE, "gpu-operator"),
        {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}},
    )
    cluster.apply(template("all", "gpu-operator", "All", adminAccess=True), claim("shared", "serving", 4))
    cluster.apply(template("channel", "serving", of=CHANNELS))
    everywhere = {"tolerations": [{"operator": "Exists"}]}
    cluster.run(
        *(
            claiming(
                f"exporter-{each}", "gpu-operator", "all", nodeSelector={"kubernetes.io/hostname": each}, **everywhere
            )
            for each in every
        )
    )
    serving = cluster.partition(training(), chat(2, lending=OPTED_IN))
    assert (len(serving["status"]["spareNodes"]), serving["status"]["lendableGpus"]) == (1, 16)

    cluster.run(claiming("one", "serving", "claim/shared", "channel"))
    cluster.run(claiming("two", "serving", "claim/shared"))

    eventually(lambda: metric(sandbox.operator(), "bulkhead_gpus", state="serving") == 4)
    assert "SSSS....  4 serving" in cluster.bulkhead("status").stdout
    settled(cluster)
    assert metric(sandbox.operator(), "bulkhead_gpus", state="serving") == 4


@pytest.mark.slow
@dra_fleet(4)
def test_a_reservation_heals_when_a_driver_withdraws_devices(cluster):
    cluster.apply(*templates("research"))
    serving = cluster.partition(training(), chat(healing={"after": "1s"}))
    sick, burst = cluster.nodes("chat")[0], cluster.nodes("training")
    busy = node_of(cluster.run(claiming("trainer", "research", "gpus-1")))

    cluster.client.delete(kinds.RESOURCE_SLICE, f"{sick}-{DRIVER}")
    cluster.client.delete(kinds.RESOURCE_SLICE, f"{busy}-{DRIVER}")

    [idle] = set(burst) - {busy}
    cluster.until(serving, lambda live: idle in live["status"]["nodes"] and live["status"]["gpus"] == 16)
    assert busy in cluster.nodes("training")


@dra_fleet(1)
@pytest.mark.parametrize(
    ("pool", "namespace", "priority"),
    [
        pytest.param(training(mustFinishGpus=8), "research", names.MUST_FINISH_CLASS, id="must-finish"),
        pytest.param(training(8, mustFinishGpus=8), "research", names.MUST_FINISH_CLASS, id="full quota", marks=SLOW),
        pytest.param(chat(failover={"count": 0}), "serving", None, id="serving", marks=SLOW),
    ],
)
def test_a_pod_gets_its_node_from_work_that_keeps_coming_back(cluster, pool, namespace, priority):
    cluster.apply(*templates(namespace))
    cluster.partition(pool)
    for name, seconds in (("quick", 0), ("slow", 2)):
        trough = claiming(name, namespace, "gpus-2", priority=names.TROUGH_CLASS, stop_after=seconds)
        cluster.apply(deployment(trough, 2))
    running(cluster, namespace, None, 4)

    urgent = cluster.run(claiming("urgent", namespace, "gpus-8", priority=priority))

    assert [each["key"] for each in urgent["spec"]["tolerations"]].count(names.PREEMPTING) == 1
    eventually(lambda: names.PREEMPTING not in taints(cluster, "gpu-0"))
    assert sum(each.resource == "pods/eviction" for each in cluster.writes()) < 8


@pytest.mark.slow
@dra_fleet(4)
def test_serving_overflows_onto_the_training_that_ranks_lowest(cluster):
    cluster.apply(*templates("serving", "research"))
    cluster.partition(training(), chat(2, failover={"count": 0}, overflow={"burstPool": "training", "maxGpus": 8}))
    kept = cluster.run(claiming("kept", "research", "gpus-8"))
    trough = cluster.run(claiming("trough", "research", "gpus-8", priority=names.TROUGH_CLASS))

    cluster.apply(deployment(claiming("model", "serving", "gpus-8"), 4))

    assert node_of(trough) in map(node_of, running(cluster, "serving", "model", 3))
    assert cluster.stopped(trough)
    consistently(lambda: not cluster.stopped(kept))


@pytest.mark.slow
@pytest.mark.fleet(1)
def test_a_per_node_claim_beside_ordinary_gpus_is_preempted_for(cluster):
    cluster.apply(device_class(CHANNELS), resource_slice("gpu-0", CHANNELS, ["channel-0"]))
    cluster.apply(template("channel", "research", of=CHANNELS))
    cluster.partition(burst_pool("training", team(mustFinishGpus=8)))
    ordinary = cluster.run(claiming("ordinary", "research", "channel", gpus=8))

    cluster.run(claiming("urgent", "research", "channel", gpus=8, priority=names.MUST_FINISH_CLASS))

    assert cluster.stopped(ordinary)


@pytest.mark.slow
@dra_fleet(4)
def test_lending_is_an_opt_in_and_the_operator_takes_the_node_back(cluster):
    assert "lending.withoutPreemption: Allow" in refusal(cluster, chat(lending=LENDING))
    cluster.apply(*templates("serving", "research"))
    cluster.partition(training(8), chat(2, lending=OPTED_IN))
    cluster.run(claiming("fills-the-quota", "research", "gpus-8"))
    request = borrow()
    ask(cluster, request)
    offer = cluster.until(request, lambda live: live["status"]["offer"])["status"]["offer"]
    assert "return only when the loan expires" in offer["message"]
    shown = cluster.bulkhead("approve", "finetune", "-n", "research", code=None)
    assert " ".join((shown.stdout + shown.stderr).split()).count("return only when the loan expires") == 1
    decide(cluster, request)
    [lent] = cluster.phase(request, "Active")["status"]["nodes"]
    cluster.apply(job(claiming("tune", "research", "gpus-8", labels={names.BORROW: "finetune"})))
    assert node_of(running(cluster, "research", "tune", 1)[0]) == lent

    cluster.apply(deployment(claiming("model", "serving", "gpus-8"), 3))

    assert lent in map(node_of, running(cluster, "serving", "model", 3))
    assert finished(cluster, request)["reason"] == "Recalled"


@pytest.mark.slow
@dra_fleet(2)
def test_with_the_operator_dead_a_lent_node_returns_when_the_loan_expires(cluster, sandbox):
    cluster.apply(*templates("serving", "research"))
    cluster.partition(training(), chat(2, failover={"count": 0}, lending=OPTED_IN))
    lend(cluster, borrow(duration="20s"))
    borrower = cluster.run(claiming("tune", "research", "gpus-8", labels={names.BORROW: "finetune"}))
    sandbox.operator().kill()

    cluster.apply(deployment(claiming("model", "serving", "gpus-8"), 2))

    running(cluster, "serving", "model", 2)
    assert cluster.get(borrower)["status"]["reason"] == "DeadlineExceeded"


@pytest.mark.slow
@pytest.mark.own_sandbox(dra=True, nodes=3)
def test_nvidia_com_gpu_that_a_device_class_backs(cluster, sandbox):
    sandbox.add_nodes([node("plugin")])
    cluster.apply(*templates("research"))
    serving = cluster.partition(training(12, mustFinishGpus=8), chat())
    assert "plugin" not in (*cluster.nodes("chat"), *cluster.nodes("training"))

    assert node_of(cluster.run(pod("model", "serving", 8))) in cluster.nodes("chat")
    cluster.until(serving, lambda live: live["status"]["workloads"][0]["gpus"] == 8)
    ordinary = cluster.run(pod("ordinary", "research", 2), claiming("by-claim", "research", "gpus-2"))
    assert "exceeded quota: bulkhead-" in refusal(cluster, pod("too-much", "research", 11))

    cluster.run(pod("urgent", "research", 8, priority=names.MUST_FINISH_CLASS))
    assert cluster.stopped(ordinary)


@pytest.mark.slow
@pytest.mark.no_operator
@dra_fleet(3)
def test_plan_and_a_saved_snapshot_count_devices(cluster, tmp_path):
    cluster.apply(*templates("serving", "research"))
    busy = node_of(cluster.run(claiming("model", "serving", "gpus-8")))
    (tmp_path / "pools.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [chat(), training()]})
    )
    (tmp_path / "saved.json").write_text(cluster.bulkhead("snapshot").stdout)

    live, saved = (
        json.loads(cluster.bulkhead("plan", "-f", tmp_path / "pools.json", "-o", "json", *more, code=2).stdout)
        for more in ((), ("--snapshot", tmp_path / "saved.json"))
    )

    assert live["nodes"] == saved["nodes"]
    assert {each["name"]: each["after"]["pool"] for each in live["nodes"]}[busy] == "chat"
    assert len(live["nodes"]) == 3
    assert not live["evictions"]


@pytest.mark.slow
@dra_fleet(2)
def test_serving_is_not_ready_while_a_replica_lacks_its_claim(cluster):
    serving = cluster.partition(chat(limit={"maxGpus": 4}))

    def says(words):
        cluster.until(serving, lambda live: words in condition(live, "ServingReady")["message"], words)
        assert condition(cluster.get(serving), "ServingReady")["status"] == "False"

    cluster.apply(deployment(claiming("model", "serving", "gpus-4"), 2))
    says("the ResourceClaimTemplate gpus-4 does not exist")
    assert "gpus-4 does not exist" in cluster.bulkhead("why", "deploy/model", "-n", "serving").stdout

    cluster.apply(*templates("serving"))
    running(cluster, "serving", "model", 1)
    says("the quota of devices is used up")


@pytest.mark.slow
@dra_fleet(4)
def test_a_new_operator_writes_nothing(cluster, sandbox):
    cluster.apply(*templates("serving", "research"))
    cluster.partition(training(), chat())
    cluster.run(claiming("model", "serving", "gpus-8"), claiming("trainer", "research", "gpus-4"))
    settled(cluster)
    before = cluster.writes()

    sandbox.operator().stop()
    sandbox.start_operator()

    eventually(lambda: metric(sandbox.operator(), "bulkhead_gpus", state="serving") == 8)
    consistently(lambda: cluster.writes() == before)


@pytest.mark.every_version
def test_a_class_that_does_not_exist_is_named_and_stops_no_other_pool(cluster):
    lost = cluster.apply(reservation("lost", namespaces=["other"], nodes={"deviceClass": "gpu.example.com"}))
    cluster.partition(reservation())

    ready = holds(cluster, lost, "Ready", "False")
    assert (ready["reason"], "gpu.example.com" in ready["message"]) == ("DeviceClassUnknown", True)


@pytest.mark.slow
@pytest.mark.own_sandbox(dra=True, nodes=3)
def test_a_device_taint_rule_takes_a_reserved_nodes_devices_away(cluster):
    [kind, *_] = filter(cluster.client.serves, kinds.DEVICE_TAINT_RULES)
    cluster.apply(*templates("serving"))
    serving = cluster.partition(reservation(nodes=ON_DEVICES, failover={"count": 0}, healing={"after": "1s"}))
    [first] = cluster.nodes("chat")

    spec = {"deviceSelector": {"pool": first}, "taint": {"key": "example.com/repair", "effect": "NoSchedule"}}
    cluster.apply({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": "repair"}, "spec": spec})
    cluster.until(serving, lambda live: set(live["status"]["nodes"]) - {first})
    assert node_of(cluster.run(claiming("model", "serving", "gpus-8"))) != first
    cluster.unschedulable(cluster.create(claiming("second", "serving", "gpus-1", nodeSelector={HOSTNAME: first})))
    assert kind.name in cluster.bulkhead("snapshot").stdout
