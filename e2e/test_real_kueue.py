"""What a real Kueue does with Bulkhead's queues.

BULKHEAD_KUEUE names Kueue's `manager` program, and BULKHEAD_KUEUE_SOURCE a checkout of the same version.
"""

import os
from base64 import b64encode
from pathlib import Path

import psutil
import pytest
import yaml

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.sandbox.processes import LOOPBACK, free_port
from e2e.harness import burst_pool, condition, eventually, job, pod, team
from e2e.harness.builders import priority_class

PROGRAM, SOURCE = os.environ.get("BULKHEAD_KUEUE"), os.environ.get("BULKHEAD_KUEUE_SOURCE")
WORKLOAD = kinds.Kind(kinds.KUEUE_VERSIONS[0], "Workload", "workloads", namespaced=True)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.own_sandbox(nodes=2),
    pytest.mark.skipif(not (PROGRAM and SOURCE), reason="needs a Kueue: set BULKHEAD_KUEUE and BULKHEAD_KUEUE_SOURCE"),
]


@pytest.fixture
def kueue(cluster, sandbox):
    """Kueue with its webhooks, on loopback and with the sandbox's certificate. Its other servers are off."""
    components, state, port = Path(SOURCE) / "config/components", sandbox.home.state, free_port()

    def reached_at(path):
        return {
            "url": f"https://{LOOPBACK}:{port}{path}",
            "caBundle": b64encode((state / "ca.crt").read_bytes()).decode(),
        }

    for file in (components / "crd/bases").iterdir():
        crd = yaml.load(file.read_text(), yaml.CSafeLoader)
        # Kueue insists on a conversion webhook. With one version, nothing calls it.
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": reached_at("/convert")}
        versions = [version for version in crd["spec"]["versions"] if version["storage"]]
        crd["spec"] |= {"versions": versions, "conversion": {"strategy": "Webhook", "webhook": webhook}}
        cluster.create(crd)
    cluster.create(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "kueue-webhook-server-cert", "namespace": "kueue-system"},
        }
    )
    for configuration in yaml.safe_load_all((components / "webhook/manifests.yaml").read_text()):
        used = ("job", "workload", "clusterqueue", "resourceflavor")
        hooks = [hook for hook in configuration["webhooks"] if hook["name"][1:].removesuffix(".kb.io") in used]
        hooks = [hook | {"clientConfig": reached_at(hook["clientConfig"]["service"]["path"])} for hook in hooks]
        cluster.create(configuration | {"webhooks": hooks})

    settings = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "namespace": "kueue-system",
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": LOOPBACK, "port": port, "certDir": str(state)},
        "leaderElection": {"leaderElect": False},
        "featureGates": {"VisibilityOnDemand": False},
    }
    (state / "kueue.yaml").write_text(yaml.safe_dump(settings))
    process = sandbox.process("kueue")
    process.start([PROGRAM, f"--config={state / 'kueue.yaml'}", f"--kubeconfig={sandbox.kubeconfig}"])

    def listening():
        assert process.running, process.tail()
        return {tuple(socket.laddr) for socket in psutil.Process(process.pid).net_connections() if not socket.raddr}

    assert eventually(listening, "Kueue's start") == {(LOOPBACK, port)}


def submit(cluster, name, namespace, pods, priority):
    queued = job(pod(name, namespace, 8, priority=priority), pods)
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "training"}
    cluster.create(queued)


def running(cluster, namespace, name):
    return [found["metadata"]["uid"] for found in cluster.pods(namespace, name, "Running")]


@pytest.mark.usefixtures("kueue")
def test_a_class_above_must_finish_evicts_another_teams_ordinary_work_and_not_its_must_finish_work(cluster):
    pool = burst_pool("training", team("research", 16, mustFinishGpus=8), team("vision", 16), queue={"kueue": {}})
    cluster.partition(pool)
    cluster.until(pool, lambda live: condition(live, "QueueReady")["status"] == "True", "active queues")
    cluster.create(priority_class("urgent", 5000))
    submit(cluster, "thesis", "research", 1, names.MUST_FINISH_CLASS)
    submit(cluster, "sweep", "research", 1, names.BURST_CLASS)
    thesis, _ = (eventually(lambda name=name: running(cluster, "research", name)) for name in ("thesis", "sweep"))

    submit(cluster, "wide", "vision", 2, "urgent")
    verdict = eventually(lambda: condition(cluster.client.items(WORKLOAD, "vision")[0], "QuotaReserved"))
    assert verdict["status"] == "False"
    assert "preemption" not in verdict["message"].lower()

    submit(cluster, "narrow", "vision", 1, "urgent")
    eventually(lambda: running(cluster, "vision", "narrow"))
    assert (running(cluster, "research", "thesis"), running(cluster, "research", "sweep")) == (thesis, [])
