"""`bulkhead drill --url` against llama.cpp's server.

The sandbox runs no containers, so the server is a process beside it that stands for the Deployment's one replica. It is
killed when that pod is deleted, and loads its model again once the replacement is Ready.
"""

import json
import subprocess
import sys

import pytest

from bulkhead.api import names
from bulkhead.drill.pods import is_ready
from bulkhead.drill.traffic import TOKEN_VARIABLE
from e2e.harness import burst_pool, deployment, eventually, pod, reservation, workload
from e2e.llama import Server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

TOKEN = "a-token-for-this-test"
QPS, COLD_START = 0.5, 8
LOAD = ("--model=smol", f"--qps={QPS}", "--tokens=12/2", "--hold=4s")
PATIENT = "--ttft=p99=2m"
"""A limit that one thread of a busy machine meets. A request takes about half a second of it."""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    server = Server(TOKEN)
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture
def replica(cluster):
    lending = {"to": ["research"], "maxGpus": 8}
    cluster.partition(reservation("chat", workload(replicas=2), lending=lending), burst_pool("training"))
    template = pod("smol", "serving", gpus=8, pool="chat", priority=names.SERVING_CLASS, ready_after=COLD_START)
    cluster.apply(deployment(template))
    return eventually(lambda: ready(cluster))[0]


def ready(cluster):
    live = cluster.pods("serving", "smol", "Running")
    return [each["metadata"]["name"] for each in live if is_ready(each)]


def test_the_slo_holds_through_a_burst_a_loss_and_a_reclaim(cluster, server, replica, tmp_path):
    tests = ("--test=burst", "--test=replica", "--test=spike", PATIENT)
    done = cluster.bulkhead("drill", "--yes", f"--url={server.url}", *LOAD, *tests, "-ojson", f"--html={tmp_path}/p")
    report, page = json.loads(done.stdout), (tmp_path / "p").read_text()

    assert [each["outcome"] for each in report["tests"]] == ["passed"] * 3
    phases = report["traffic"]["phases"]
    assert [each["name"] for each in phases] == ["before", "burst", "replica", "spike"]
    for each in phases:
        assert (each["met"], each["errors"]) == (True, 0)
        assert each["requests"] == pytest.approx(each["seconds"] * QPS, abs=1.01)
        assert 0 < each["ttftSeconds"]["p50"] <= each["ttftSeconds"]["p99"]
    assert "Time to the first token" in page
    assert TOKEN not in done.stdout + done.stderr + page
    assert ready(cluster) == [replica]

    # No model is this quick. The miss fails each test, and unlike a broken partition it skips no later one.
    tests = ("--test=burst", "--test=spike", "--ttft=p50=1ms")
    missed = json.loads(
        cluster.bulkhead("drill", "--yes", f"--url={server.url}", *LOAD, *tests, "-ojson", code=1).stdout
    )
    assert [each["outcome"] for each in missed["tests"]] == ["failed"] * 2
    assert [(each["met"], each["errors"]) for each in missed["traffic"]["phases"]] == [(False, 0)] * 3


def test_it_fails_when_a_replicas_loss_really_hurts(cluster, server, replica, tmp_path):
    flags = (f"--url={server.url}", *LOAD, PATIENT, "--test=replica", "--kill-replica=smol")
    refused = cluster.bulkhead("drill", *flags, input="y\nn\n", code=1).stderr
    assert f"Kill serving/{replica}, a real replica?" in refused
    assert "Its workloads are: smol" in cluster.bulkhead("drill", "--yes", "--kill-replica=other", code=1).stderr
    assert ready(cluster) == [replica]

    command = [sys.executable, "-m", "bulkhead", "drill", "--kubeconfig", cluster.kubeconfig, "--yes", "-ojson"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, *flags, f"--html={tmp_path}/p"], **pipes) as drill:
        next(line for line in drill.stderr if "A real replica is killed" in line)
        server.kill()
        eventually(lambda: set(ready(cluster)) - {replica}, "the replacement")
        server.start()
        report = json.loads(drill.communicate()[0])

    assert drill.returncode == 1
    assert {each["claim"]: each["outcome"] for each in report["tests"][0]["checks"]} == {
        "The SLO holds before the drill": "passed",
        "A real replica is killed": "passed",
        "The reservation absorbs it": "passed",
        "The SLO holds meanwhile": "failed",
    }
    assert report["traffic"]["phases"][1]["errors"] > 0
