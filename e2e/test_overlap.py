"""`bulkhead overlap` compares pools, explains one that cannot run the workload, and leaves other pods alone."""

import json
import signal
import subprocess
import sys

import pytest

from bulkhead.api import names
from bulkhead.drill.resources import LABEL
from bulkhead.kube.client import kinds
from bulkhead.sandbox.kubelets.records import EXIT_CODE
from e2e.harness import burst_pool, deployment, eventually, job, node, pod, reservation, team, workload

BOTH = ("--pool=training", "--pool=chat=serving")


@pytest.fixture
def file(tmp_path):
    def file(manifest):
        (tmp_path / "workload.json").write_text(json.dumps(manifest))
        return f"--filename={tmp_path / 'workload.json'}"

    return file


def copies(cluster):
    return [each for kind in (kinds.POD, kinds.JOB) for each in cluster.client.items(kind, labels=LABEL)]


def overlap(cluster, *args, code=0):
    report = json.loads(cluster.bulkhead("overlap", "--yes", "-ojson", *args, code=code).stdout)
    assert (report["passed"], copies(cluster)) == (code == 0, [])
    return report["pools"]


def started(cluster, *args):
    """The command, once a copy of a workload that never becomes Ready has a node."""
    command = [sys.executable, "-m", "bulkhead", "overlap", "--yes", "--kubeconfig", cluster.kubeconfig, *args]
    process = subprocess.Popen([*command, "--timeout=60s"], stdout=subprocess.PIPE, text=True)
    eventually(lambda: any(each["spec"].get("nodeName") for each in copies(cluster)), "a copy on a node")
    return process


def runs(cluster, original):
    live = cluster.get(original)
    return live["status"]["phase"] == "Running" and "deletionTimestamp" not in live["metadata"]


@pytest.mark.slow
@pytest.mark.every_version
def test_a_replica_is_timed_on_a_burst_pool_and_a_reservation(cluster, file):
    cluster.partition(reservation("chat"), burst_pool("training", team(gpus=8)))
    real = pod("model", "serving", gpus=8, pool="chat", priority=names.SERVING_CLASS)
    cluster.run(real)
    model = deployment(pod("model", "research", 8, pool="old", priority=names.SERVING_CLASS, ready_after=2), 5)
    burst, reserved = overlap(cluster, file(model), *BOTH)
    for found in (burst, reserved):
        assert found["admitted"]
        assert len(found["nodes"]) == 1
        assert set(found["nodes"]) <= set(cluster.nodes(found["pool"]))
        assert found["secondsToNode"] + found["coldStartSeconds"] > 0.9
        assert found["recoverySeconds"] > 0.9
    assert runs(cluster, real)


def test_one_pool_is_not_compared_with_itself(cluster, file):
    said = cluster.bulkhead("overlap", file(pod("p", "research")), "--pool=a", "--pool=a=research", code=1)
    assert "give two different pools" in said.stderr


def test_a_full_pool_and_a_foreign_one_are_explained_and_nobody_is_displaced(cluster, file):
    cluster.partition(reservation("chat"), burst_pool("training"))
    fillers = [pod(f"filler-{n}", "research", 8, pool="training", priority=names.TROUGH_CLASS) for n in range(2)]
    cluster.run(*fillers)
    urgent = file(job(pod("tune", "research", 8, priority=names.MUST_FINISH_CLASS)))
    said = cluster.bulkhead("overlap", urgent, "--pool=training", "--pool=chat", "--timeout=3s", input="y\n", code=1)
    assert "it had no node. The pool training has no room: 16 of its 16 GPUs are in use." in said.stdout
    assert "The namespace research is not in the pool chat" in said.stdout
    assert "--pool chat=serving" in said.stdout
    assert all(runs(cluster, each) for each in fillers)
    assert copies(cluster) == []


@pytest.mark.slow
def test_a_job_has_a_result_and_the_kill_costs_it_no_retry(cluster, file):
    cluster.partition(reservation("chat"), burst_pool("training"))
    good = job(pod("tune", "research", 4, complete_after=4), pods=2, backoffLimit=0)
    for found in overlap(cluster, file(good), *BOTH):
        assert (found["result"], found["durationSeconds"] > 3, found["recoverySeconds"] > 0) == ("Complete", True, True)
    bad = job(pod("tune", "research", complete_after=1, annotations={EXIT_CODE: "3"}), backoffLimit=0)
    for found in overlap(cluster, file(bad), *BOTH, code=1):
        assert found["result"] == "Failed"
        assert "exited with 3" in found["cause"]


@pytest.mark.slow
def test_the_duration_of_a_job_whose_pods_must_take_turns(cluster, file):
    cluster.partition(reservation("chat"), burst_pool("training", team(gpus=8)))
    in_turns, _ = overlap(cluster, file(job(pod("tune", "research", 8, complete_after=4), pods=2)), *BOTH)
    assert in_turns["secondsToNode"] > 3
    assert in_turns["durationSeconds"] > 6


@pytest.mark.slow
@pytest.mark.fleet([node("old", product="A100"), node("new", product="H100"), node("small", 4, "L4")])
def test_the_workloads_own_demands_and_the_teams_quota_hold(cluster, file):
    on = {name: {"products": [product]} for name, product in (("old", "A100"), ("new", "H100"), ("small", "L4"))}
    cluster.partition(
        burst_pool("old", nodes=on["old"]),
        burst_pool("new", nodes=on["new"]),
        burst_pool("small", team("interns", 4), nodes=on["small"]),
    )
    pinned = file(pod("tune", "research", 8, nodeSelector={names.GPU_PRODUCT: "A100"}))
    pools = ("--pool=old", "--pool=new", "--pool=small=interns")
    old, new, small = overlap(cluster, pinned, *pools, "--timeout=8s", code=1)
    assert old["passed"]
    assert new["admitted"]
    assert "The pool new has no node that the pod selects" in new["cause"]
    assert not small["admitted"]
    assert "allows 4" in small["cause"]


@pytest.mark.slow
@pytest.mark.parametrize("serving_class", names.SERVING_CLASSES)
def test_a_copy_gives_way_to_serving(cluster, file, serving_class):
    cluster.partition(reservation("chat", workload(), failover={"count": 0}), burst_pool("training"))
    slow = file(pod("model", "serving", 8, ready_after=600))
    with started(cluster, slow, "--pool=chat", "--pool=training", "-ojson") as process:
        cluster.run(pod("real", "serving", 8, pool="chat", priority=serving_class))
        cause = json.loads(process.stdout.read())["pools"][0]["cause"]
    assert "It was evicted" in cause or "to make room for serving/real" in cause


@pytest.mark.slow
def test_a_copy_gives_its_quota_back_to_the_team(cluster, file):
    cluster.partition(reservation("chat"), burst_pool("training", team(gpus=8)))
    slow = file(pod("model", "research", 8, ready_after=600))
    with started(cluster, slow, "--pool=training", "--pool=chat", "-ojson") as process:
        cluster.create(job(pod("real", "research", 8, pool="training", priority=names.TROUGH_CLASS)))
        assert "to make room for research/real" in json.loads(process.stdout.read())["pools"][0]["cause"]
    eventually(lambda: cluster.pods("research", "real", "Running"), "the team's own job")


@pytest.mark.slow
def test_an_interrupt_removes_the_copy_which_had_none_of_the_workloads_labels(cluster, file):
    cluster.partition(reservation("chat"), burst_pool("training"))
    slow = job(pod("tune", "research", ready_after=600, labels={"identity": "reader"}))
    with started(cluster, file(slow), *BOTH, "--keep-label=identity") as process:
        labels = cluster.client.items(kinds.POD, labels=LABEL)[0]["metadata"]["labels"]
        process.send_signal(signal.SIGTERM)
    assert ("app" in labels, labels["identity"]) == (False, "reader")
    assert (process.returncode, copies(cluster)) == (130, [])
