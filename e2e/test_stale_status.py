"""A status that has stopped being refreshed does not read as healthy anywhere."""

import json
import os

import pytest
import urllib3

from e2e.harness import burst_pool, condition, eventually, reservation
from e2e.harness.looks import metric
from e2e.harness.proxy import Fault, Proxy
from e2e.harness.state import settled

SHORT = "--lease-duration=3s"
FAULTY_PLANNER = """
import os
import bulkhead.planner.plan as module

def plan(*args, real=module.plan):
    if os.path.exists(os.environ["FAULT"]):
        raise OverflowError("injected")
    return real(*args)

module.plan = plan
"""


def status(cluster, *args):
    return json.loads(cluster.bulkhead("status", "-o", "json", *args).stdout)


def states(found):
    return {each["status"] for pool in found["pools"] for each in pool["conditions"]}


def verdicts(cluster):
    checks = json.loads(cluster.bulkhead("doctor", "-o", "json", code=1).stdout)["checks"]
    return {each["name"]: each["result"] for each in checks if each["name"] in ("Operator", "Pools")}


def is_live(operator):
    return urllib3.request("GET", operator.health_url.replace("healthz", "livez")).status == 200


@pytest.mark.slow
@pytest.mark.no_operator
def test_reconciles_that_keep_failing(cluster, sandbox, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_PLANNER)
    fault = tmp_path / "fault"
    path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    operator = sandbox.start_operator(args=[SHORT], env={"PYTHONPATH": path, "FAULT": str(fault)})
    cluster.partition(reservation(), burst_pool())

    fault.touch()
    sandbox.kill_node(cluster.nodes("chat")[0])
    live = cluster.until(reservation(), lambda live: condition(live)["reason"] == "ReconcileFailed")
    assert {each["status"] for each in live["status"]["conditions"]} == {"Unknown"}
    assert "OverflowError: injected" in condition(live, "FailoverReady")["message"]
    assert (operator.healthy, is_live(operator)) == (False, True)
    assert (metric(operator, "bulkhead_status_stale"), metric(operator, "bulkhead_failover_ready")) == (1, 0)
    writes = settled(cluster, quiet=0.5)
    eventually(lambda: verdicts(cluster) == {"Operator": "fail", "Pools": "fail"})
    assert len(cluster.writes()) == writes

    fault.unlink()
    cluster.ready(burst_pool())
    cluster.until(reservation(), lambda live: condition(live, "FailoverReady")["status"] == "False")
    eventually(lambda: operator.healthy and not metric(operator, "bulkhead_status_stale"))


@pytest.mark.slow
@pytest.mark.no_operator
def test_status_writes_that_are_refused_and_then_a_dead_operator(cluster, sandbox):
    def refuse(request):
        if request.is_write and "/inferencereservations/chat/status" in request.path:
            raise Fault(403)

    cluster.user("vera", "bulkhead-viewer")
    with Proxy(sandbox) as proxy:
        operator = sandbox.start_operator(args=[SHORT, proxy.flag])
        cluster.partition(reservation())
        assert "stale" not in status(cluster)

        proxy.before = refuse
        sandbox.kill_node(cluster.nodes("chat")[0])
        eventually(lambda: not operator.healthy)
        assert is_live(operator)
        assert metric(operator, "bulkhead_status_stale") == 1
        assert condition(cluster.get(reservation()), "FailoverReady")["status"] == "True"
        assert "cannot write the status of chat" in eventually(lambda: status(cluster)["stale"])
        assert verdicts(cluster) == {"Operator": "fail", "Pools": "warn"}

        proxy.before = lambda request: None
        eventually(lambda: operator.healthy)
        operator.kill()

    eventually(lambda: "No operator has run since" in status(cluster)["stale"])
    assert states(status(cluster, "--as", "vera")) == {"Unknown"}
    text = cluster.bulkhead("status").stdout
    assert text.startswith("Status is out of date.")
    assert "Ready" not in text.replace("NotReady", "")
