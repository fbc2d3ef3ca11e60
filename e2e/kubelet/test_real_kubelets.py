"""What a simulated kubelet cannot show: the image runs, requests are answered, and a signal reaches a process."""

import json
import threading
import time
from contextlib import contextmanager
from datetime import datetime

import psutil
import pytest
import urllib3

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.planner.borrows.terms import MARGIN
from bulkhead.sandbox import chart
from e2e.harness import borrow, burst_pool, deployment, eventually, job, pod, reservation, workload
from hack.kind import IMAGE

GRACE = 4
KUBELET_LAG = 5
SERVER = """
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class Model(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.path.upper().encode())
    def log_message(self, *_):
        pass
ThreadingHTTPServer(("", 8000), Model).serve_forever()
"""
# It never exits by itself, so only SIGKILL at the end of its grace period removes it.
TRAINER = """
import json, pathlib, signal, sys, time
out, step = pathlib.Path("/checkpoints"), 0
signal.signal(signal.SIGTERM, lambda *_: (out / "checkpoint").write_text(json.dumps({"step": step, "at": time.time()})))
while True:
    step += 1
    (out / "alive").touch()
    time.sleep(0.05)
"""


def running(program, manifest, **container):
    manifest["spec"]["containers"][0] |= {"image": IMAGE, "command": ["python", "-c", program], **container}
    return manifest


@contextmanager
def traffic(url):
    """Sends requests throughout, and yields the list of what came back."""
    answers, done = [], threading.Event()

    def send():
        while not done.wait(0.02):
            try:
                answers.append(urllib3.request("GET", url, timeout=10, retries=False).data)
            except urllib3.exceptions.HTTPError as error:
                answers.append(error)

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield answers
    finally:
        done.set()
        thread.join()


@pytest.fixture
def replica(cluster):
    """One serving replica on a reservation of two nodes, so the other node can be lent. The third is for training."""
    lending = {"to": ["research"], "maxGpus": 8, "maxDuration": "1h", "reclaimWithin": "10s"}
    chat = reservation("chat", workload(replicas=2), failover={"unit": "Node", "count": 0}, lending=lending)
    cluster.partition(chat, burst_pool("training"))
    probe = {"httpGet": {"port": 8000}, "periodSeconds": 1, "timeoutSeconds": 10}
    cluster.apply(deployment(running(SERVER, pod("model", "serving", gpus=8), readinessProbe=probe)))
    return cluster.ready(eventually(lambda: cluster.pods("serving", "model"))[0])


def test_the_operator_runs_as_two_pods_without_root(cluster):
    pods = {each["metadata"]["name"] for each in cluster.pods(names.DEFAULT_NAMESPACE, phase="Running")}
    lease = eventually(lambda: cluster.client.get(kinds.LEASE, "bulkhead", names.DEFAULT_NAMESPACE))
    processes = [each for each in psutil.process_iter() if "/opt/bulkhead/bin/bulkhead" in each.cmdline()]

    assert len(pods) == 2
    assert lease["spec"]["holderIdentity"].startswith(tuple(pods))
    assert [each.uids().effective for each in processes] == [65532, 65532]


def test_a_replica_answers_every_request_during_a_training_burst(cluster, replica):
    burst = job(running("import time; time.sleep(2)", pod("burst", "research", gpus=4)), pods=6)
    with traffic(f"http://{replica['status']['podIP']}:8000/hello") as answers:
        cluster.apply(burst)
        cluster.until(burst, lambda live: live["status"]["succeeded"] == 6, timeout=120)

    assert len(answers) > 50
    assert set(answers) == {b"/HELLO"}
    assert {each["spec"]["nodeName"] for each in cluster.pods("research", "burst")} == set(cluster.nodes("training"))
    assert cluster.get(replica)["status"]["containerStatuses"][0]["restartCount"] == 0


def test_an_upgrade_replaces_the_operator_and_loses_no_request(cluster, replica):
    def operators():
        return {each["metadata"]["name"] for each in cluster.pods(names.DEFAULT_NAMESPACE)}

    before = operators()
    flags = (f"--namespace={names.DEFAULT_NAMESPACE}", "--reset-then-reuse-values", "--wait")
    with traffic(f"http://{replica['status']['podIP']}:8000/hello") as answers:
        cluster.helm("upgrade", chart.RELEASE, chart.PATH, *flags, "--set=podLabels.round=second")
        eventually(lambda: not operators() & before, "the end of the old pods")
        checks = json.loads(cluster.bulkhead("doctor", "-o", "json").stdout)["checks"]

    assert set(answers) == {b"/HELLO"}
    assert next(each["message"] for each in checks if each["name"] == "Operator").startswith(tuple(operators()))


@pytest.mark.parametrize("operator", ["up", "down"])
def test_a_borrower_checkpoints_on_sigterm_and_is_gone_by_the_deadline(cluster, replica, tmp_path, operator):
    tmp_path.chmod(0o777)
    loan = cluster.user("alice", "bulkhead-requester", namespace="research").create(borrow(operator, duration="25s"))
    approval = {"decision": "Approved", "by": "bob", "uid": loan["metadata"]["uid"]}
    cluster.user("bob", "bulkhead-approver").patch(
        kinds.BORROW, operator, {"status": {"approval": approval}}, "research", subresource="status"
    )
    status = cluster.phase(loan, "Active")["status"]
    expires = datetime.fromisoformat(status["expiresAt"]).timestamp()
    trainer = pod(
        f"trainer-{operator}",
        "research",
        gpus=8,
        labels={names.BORROW: operator},
        terminationGracePeriodSeconds=GRACE,
        volumes=[{"name": "checkpoints", "hostPath": {"path": str(tmp_path)}}],
    )
    started = cluster.run(
        running(TRAINER, trainer, volumeMounts=[{"name": "checkpoints", "mountPath": "/checkpoints"}])
    )
    assert [started["spec"]["nodeName"]] == status["nodes"] != [replica["spec"]["nodeName"]]

    if operator == "down":
        began = datetime.fromisoformat(started["status"]["startTime"]).timestamp()
        cluster.until(trainer, lambda live: began + live["spec"]["activeDeadlineSeconds"] <= expires)
        cluster.client.patch(kinds.DEPLOYMENT, "bulkhead", {"spec": {"replicas": 0}}, names.DEFAULT_NAMESPACE)
        eventually(lambda: not cluster.pods(names.DEFAULT_NAMESPACE))
        assert time.time() < expires
        assert cluster.phase(trainer, "Failed")["status"]["reason"] == "DeadlineExceeded"
    else:
        cluster.gone(trainer)
        assert cluster.phase(loan, "Finished")["status"]["reason"] == "Expired"

    checkpoint, last_sign = json.loads((tmp_path / "checkpoint").read_text()), (tmp_path / "alive").stat().st_mtime
    print(
        f"SIGTERM at {checkpoint['at'] - expires:+.1f} s from expiresAt, the last step at {last_sign - expires:+.1f} s"
    )
    assert checkpoint["step"] > 0
    assert last_sign - checkpoint["at"] > GRACE - 1
    if operator == "up":
        assert checkpoint["at"] < expires
        assert last_sign < expires + MARGIN.total_seconds()  # or the operator would call it overdue
    else:  # A kubelet sends SIGTERM once it sees that the deadline has passed, and the grace period begins then.
        assert last_sign < expires + KUBELET_LAG + GRACE
