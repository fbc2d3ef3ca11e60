import math
from dataclasses import replace

import pytest

from bulkhead.api.names import GPU
from bulkhead.kube.parse.constraints import requests
from bulkhead.sandbox.kubelets.admission import refusal
from bulkhead.sandbox.kubelets.lifecycle import step
from bulkhead.sandbox.kubelets.records import KubeletNode, KubeletPod
from bulkhead.sandbox.nodes import node, timestamp
from e2e.harness.builders import pod as manifest


def pod(phase="Running", **options):
    """A pod that, if Running, started at 1000 and has 5 s of grace."""
    obj = manifest("a", nodeName="n", **options)
    obj["metadata"] |= {"uid": "1", "resourceVersion": "1"}
    for container in obj["spec"]["containers"]:
        container["resources"]["requests"] = container["resources"]["limits"]
    running = {"startTime": timestamp(1000), "conditions": [{"type": "Ready", "status": "True"}]}
    return KubeletPod.of(obj | {"status": {"phase": phase} | (running if phase == "Running" else {})})


def end(pod, now=1000):
    """Follow a pod's timers: when it ends, how, and with which exit code."""
    signalled = None
    while now < math.inf:
        result = step(pod, now, signalled)
        if status := result.status:
            code = status["containerStatuses"][0]["state"]["terminated"]["exitCode"]
            return now, status.get("reason", status["phase"]), code
        now, signalled = result.wake, result.signalled
    return None


ENDINGS = {
    "left alone": (pod(), None),
    "completes": (pod(complete_after=7), (1007, "Succeeded", 0)),
    "restarts instead of completing": (pod(complete_after=7, restartPolicy="Always"), None),
    "not a number": (pod(complete_after="soon"), None),
    "deleted": (replace(pod(), deleting=True), (1000, "Failed", 143)),
    "slow to stop": (replace(pod(stop_after=3), deleting=True), (1003, "Failed", 143)),
    "slower than its grace": (replace(pod(stop_after=60), deleting=True), (1005, "Failed", 137)),
    "completes within its grace": (replace(pod(stop_after=9, complete_after=2), deleting=True), (1002, "Succeeded", 0)),
    "deadline": (pod(activeDeadlineSeconds=10), (1010, "DeadlineExceeded", 143)),
    "deadline, then grace": (pod(activeDeadlineSeconds=10, stop_after="grace"), (1015, "DeadlineExceeded", 137)),
    "done before its deadline": (pod(activeDeadlineSeconds=10, complete_after=4), (1004, "Succeeded", 0)),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_how_a_pod_ends(case):
    subject, expected = ENDINGS[case]
    assert end(subject) == expected


def test_a_deadline_lowered_into_the_past_still_gives_the_whole_grace_period():
    assert end(pod(activeDeadlineSeconds=10, stop_after="grace"), now=2000) == (2005, "DeadlineExceeded", 137)


def test_a_slow_starter_runs_before_it_is_ready():
    warming = replace(pod(ready_after=4), ready=False)
    assert not step(pod("Pending", ready_after=4), 1000).status["containerStatuses"][0]["ready"]
    assert (step(warming, 1001).status, step(warming, 1001).wake) == (None, 1004)
    assert step(warming, 1004).status["containerStatuses"][0]["ready"]


def test_init_containers_count_at_their_peak_and_sidecars_throughout():
    def asks(gpus, **fields):
        return {"resources": {"requests": {GPU: str(gpus)}}} | fields

    sidecar = asks(1, restartPolicy="Always")
    assert requests({"initContainers": [sidecar, asks(4)], "containers": [asks(1), asks(1)]})[GPU] == 5
    assert requests({"initContainers": [asks(4), sidecar], "containers": [asks(2), asks(2)]})[GPU] == 5


def requiring(operator, *values):
    term = {"matchExpressions": [{"key": "rack", "operator": operator, "values": list(values)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"gpus": 7}, None),
        ({"gpus": 8}, "OutOfnvidia.com/gpu"),
        ({"resource": "amd.com/gpu"}, "OutOfamd.com/gpu"),
        ({"affinity": requiring("In", "3", "4")}, None),
        ({"affinity": requiring("NotIn", "3")}, "NodeAffinity"),
        ({"affinity": requiring("DoesNotExist")}, "NodeAffinity"),
        ({"affinity": requiring("Gt", "2")}, None),
        ({"tolerations": [{"key": "other", "operator": "Exists"}]}, "TaintToleration"),
    ],
)
def test_admission(options, reason):
    obj = node("n", labels={"rack": "3"}, taints=[{"key": "drain", "effect": "NoExecute"}])
    obj["metadata"]["uid"] = "2"
    found = refusal(pod("Pending", **{"tolerations": [{"operator": "Exists"}]} | options), KubeletNode.of(obj), [pod()])
    assert (found and found.reason) == reason
