"""`bulkhead drill` passes on a sound partition, fails on a broken one, and leaves other people's pods alone."""

import json
import signal
import subprocess
import sys

import pytest

from bulkhead.api import names
from bulkhead.drill.resources import LABEL
from bulkhead.kube.cache.snapshot import OURS
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError
from e2e.harness import autoscaler, borrow, burst_pool, condition, deployment, eventually, pod, reservation, workload

ACCEPTANCE = ("--test=burst", "--test=replica", "--test=idle")
LENDING = {"to": ["research"], "maxGpus": 8}


def drill(cluster, *args, code=0):
    report = json.loads(cluster.bulkhead("drill", "--yes", "-o", "json", *args, code=code).stdout)
    assert report["passed"] is (code == 0)
    assert leftovers(cluster) == []
    return {each["name"]: each for each in report["tests"]}


def started(cluster, *args):
    command = [sys.executable, "-m", "bulkhead", "drill", "--yes", "--kubeconfig", cluster.kubeconfig, *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def outcomes(tests):
    return {name: each["outcome"] for name, each in tests.items()}


def checks(test, outcome):
    return {each["claim"]: each["evidence"] for each in test["checks"] if each["outcome"] == outcome}


def leftovers(cluster):
    made = (kinds.POD, kinds.BORROW, kinds.ROLE_BINDING, kinds.CLUSTER_ROLE_BINDING)
    return [each["metadata"]["name"] for kind in made for each in cluster.client.items(kind, labels=LABEL)]


def undisturbed(cluster, *pods):
    live = [cluster.get(each) for each in pods]
    return all(
        each and each["status"]["phase"] == "Running" and "deletionTimestamp" not in each["metadata"] for each in live
    )


@pytest.mark.portable
@pytest.mark.every_version
def test_the_acceptance_tests_pass_beside_other_peoples_pods(cluster):
    chat = cluster.partition(burst_pool("training"), reservation("chat", workload(replicas=4, gpus=4)))
    others = (
        pod("model", "serving", gpus=4, pool="chat", priority=names.SERVING_CLASS),
        pod("filler", "research", gpus=2, pool="training", priority=names.TROUGH_CLASS),
    )
    cluster.run(*others)
    [spare] = cluster.get(chat)["status"]["spareNodes"]

    def drill_events():
        """A cluster that was kept still has those of the last run."""
        events = (each["metadata"]["name"] for each in cluster.client.items(kinds.EVENT))
        return {name for name in events if "drill" in name}

    earlier = drill_events()
    assert "not confirmed" in cluster.bulkhead("drill", input="n\n", code=1).stderr
    assert drill_events() <= earlier
    tests = drill(cluster, *ACCEPTANCE)

    assert outcomes(tests) == dict.fromkeys(["burst", "replica", "idle"], "passed")
    assert checks(tests["burst"], "passed")["Serving is at its peak"].startswith("16 of 16 GPUs in use, 3 pods")
    assert f"the spare node {spare}" in checks(tests["replica"], "passed")["The spare absorbs it"]
    assert len(checks(tests["idle"], "passed")) == (10 if cluster.sandbox else 9)
    assert undisturbed(cluster, *others)


@pytest.mark.slow
@pytest.mark.portable
def test_a_borrow_runs_its_time_and_another_is_cut_short(cluster):
    cluster.partition(reservation("chat", workload(replicas=2), lending=LENDING), burst_pool("training"))
    tests = drill(cluster, "--test=borrow", "--test=spike")

    assert outcomes(tests) == {"borrow": "passed", "spike": "passed"}
    assert "Recalled" in checks(tests["spike"], "passed")["The lent GPUs are back"]


@pytest.mark.slow
def test_what_would_disturb_somebody_is_skipped(cluster):
    cluster.partition(reservation("chat", workload(replicas=2), lending=LENDING), burst_pool("training"))
    loan = cluster.user("alice", "bulkhead-requester", namespace="research").create(borrow())
    cluster.user("bob", "bulkhead-approver")
    cluster.bulkhead("approve", "finetune", "--as=bob", "--yes")
    cluster.phase(loan, "Active")
    others = pod("borrower", "research", gpus=8, labels={names.BORROW: "finetune"}), pod("job", "research", gpus=4)
    cluster.run(*others)
    tests = drill(cluster)

    assert [name for name, outcome in outcomes(tests).items() if outcome == "passed"] == ["burst", "idle"]
    assert all("finetune" in tests[name]["reason"] for name in ("replica", "borrow", "spike", "node"))
    assert undisturbed(cluster, *others)
    assert cluster.get(loan)["status"]["phase"] == "Active"


@pytest.mark.slow
@pytest.mark.parametrize("quota", ["used up", "left"])
def test_it_gives_way_to_a_real_replica(cluster, quota):
    overflow = {"overflow": {"burstPool": "training", "maxGpus": 16}} if quota == "left" else {"limit": {"maxGpus": 24}}
    chat = reservation("chat", workload(replicas=2), healing={"after": "1m"}, **overflow)
    cluster.partition(chat, burst_pool("training"))
    with started(cluster, "--test=node") as running:
        next(line for line in running.stdout if "The spare absorbs it" in line)
        cluster.apply(deployment(pod("real", "serving", gpus=8, pool="chat", priority=names.SERVING_CLASS)))
        printed = running.stdout.read()

    assert "Stopped, to make room for serving/real-" in printed
    eventually(lambda: cluster.pods("serving", "real", "Running"))
    assert leftovers(cluster) == []
    assert all(condition(cluster.node(name))["status"] == "True" for name in cluster.nodes())


@pytest.mark.slow
@pytest.mark.operator("--lease-duration=4s")
def test_it_fails_for_each_guard_that_is_taken_away(cluster, sandbox):
    cluster.partition(reservation("chat", workload(replicas=2)), burst_pool("training"))
    sandbox.operator().kill()
    sneak = pod("sneak", "research", nodeName=cluster.nodes("chat")[0])
    blanket = pod("blanket", tolerations=[{"operator": "Exists"}])

    cluster.client.delete(kinds.POLICY_BINDING, "bulkhead-nodes")
    eventually(lambda: admitted(cluster, sneak))
    failed = checks(drill(cluster, "--test=idle", code=1)["idle"], "failed")
    assert set(failed) == {"spec.nodeName", "Another scheduler's Binding", "A node whose taint is removed"}

    for kind in (kinds.POLICY_BINDING, *cluster.mutation_kinds[1:]):
        for each in cluster.client.items(kind, labels=OURS):
            cluster.delete(each)
    for name in cluster.nodes():
        cluster.client.patch(kinds.NODE, name, {"spec": {"taints": None}})
    eventually(lambda: admitted(cluster, blanket))
    eventually(lambda: "nodeSelector" not in cluster.create(pod("bare", "research"), dry_run=True)["spec"])
    tests = drill(cluster, code=1)

    assert "training landed on" in checks(tests["burst"], "failed")["No reserved GPU is touched"]
    assert len(checks(tests["idle"], "failed")) == 10
    assert tests["node"]["reason"] == "An acceptance test failed."


def admitted(cluster, manifest):
    try:
        return cluster.create(manifest, dry_run=True)
    except ApiError:
        return None


@pytest.mark.slow
def test_it_clears_up_when_interrupted_and_after_a_drill_that_was_killed(cluster):
    assert "no InferenceReservation" in cluster.bulkhead("drill", "--yes", code=1).stderr
    cluster.partition(reservation("chat", workload(replicas=2), lending=LENDING))
    cluster.run(pod("left-behind", "serving", gpus=8, labels={LABEL: "earlier"}))
    with started(cluster, "--test=borrow") as running:
        eventually(lambda: cluster.pods("research", phase="Running"), "the borrowing pod")
        running.send_signal(signal.SIGINT)
        running.send_signal(signal.SIGINT)
        printed = running.stdout.read()

    assert running.returncode == 130
    assert "Traceback" not in printed
    assert leftovers(cluster) == []
    assert not cluster.client.items(kinds.NODE, labels=names.LOAN)


@pytest.mark.slow
@pytest.mark.mutation
def test_it_does_not_make_a_reservation_with_discovery_grow(cluster):
    chat = reservation("chat", workloads=[], discovery={"maxGpus": 32})
    cluster.apply(deployment(pod("model", "serving", 8), 1, strategy={"rollingUpdate": {"maxSurge": 1}}))
    cluster.partition(chat, burst_pool("training"))
    cluster.until(chat, lambda live: len(live["status"]["nodes"]) == 3 and condition(live)["status"] == "True")
    training, held = cluster.run(pod("run", "research", 8, pool="training")), cluster.nodes("chat")

    assert set(outcomes(drill(cluster, *ACCEPTANCE)).values()) == {"passed"}
    assert (cluster.nodes("chat"), undisturbed(cluster, training)) == (held, True)


@pytest.mark.slow
@pytest.mark.mutation
@pytest.mark.fleet(5)
def test_it_fills_each_namespaces_share_of_a_reservation(cluster):
    chat = reservation("chat", workloads=[], namespaces=["search", "serving"], discovery={"maxGpus": 32})
    for namespace, most in (("search", 1), ("serving", 2)):
        cluster.apply(deployment(pod("model", namespace, 8), 0, strategy={"type": "Recreate"}))
        cluster.apply(autoscaler("model", most, namespace))
    cluster.partition(chat, burst_pool("training"))
    cluster.until(chat, lambda live: [share["gpus"] for share in live["status"]["shares"]] == [8, 16])
    cluster.until(chat, lambda live: len(live["status"]["nodes"]) == 4 and condition(live)["status"] == "True")

    assert set(outcomes(drill(cluster, *ACCEPTANCE)).values()) == {"passed"}
