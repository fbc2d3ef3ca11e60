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
from e2e.harness import borrow, burst_pool, condition, consistently, eventually, job, pod, team
from e2e.harness.builders import priority_class
from e2e.harness.loans import LENDING, finished, lend, lender, revoke
from e2e.harness.looks import node_of

PROGRAM, SOURCE = os.environ.get("BULKHEAD_KUEUE"), os.environ.get("BULKHEAD_KUEUE_SOURCE")
_, CLUSTER_QUEUE, _ = kinds.kueue_kinds(kinds.KUEUE_VERSIONS[0])
WORKLOAD = kinds.Kind(kinds.KUEUE_VERSIONS[0], "Workload", "workloads", namespaced=True)
FAIR = {"fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]}}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.own_sandbox(nodes=4),
    pytest.mark.skipif(not (PROGRAM and SOURCE), reason="needs a Kueue: set BULKHEAD_KUEUE and BULKHEAD_KUEUE_SOURCE"),
]


@pytest.fixture
def kueue(cluster, sandbox, request):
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
    } | getattr(request, "param", {})
    (state / "kueue.yaml").write_text(yaml.safe_dump(settings))
    process = sandbox.process("kueue")
    process.start([PROGRAM, f"--config={state / 'kueue.yaml'}", f"--kubeconfig={sandbox.kubeconfig}"])

    def listening():
        assert process.running, process.tail()
        return {tuple(socket.laddr) for socket in psutil.Process(process.pid).net_connections() if not socket.raddr}

    assert eventually(listening, "Kueue's start") == {(LOOPBACK, port)}


def submit(cluster, name, namespace, pods=1, priority=names.BURST_CLASS):
    queued = job(pod(name, namespace, 8, priority=priority), pods)
    queued["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] |= {"cpu": "8", "memory": "64Gi"}
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "training"}
    cluster.create(queued)


def running(cluster, namespace, name):
    return [found["metadata"]["uid"] for found in cluster.pods(namespace, name, "Running")]


def queued_pool(cluster, *teams):
    pool = burst_pool("training", *teams, queue={"kueue": {}})
    cluster.partition(pool)
    return cluster.until(pool, lambda live: condition(live, "QueueReady")["status"] == "True", "active queues")


def holding(cluster, *namespaces):
    return [len(cluster.pods(namespace, phase="Running")) for namespace in namespaces]


def waits(cluster, namespace, name):
    """Wait until Kueue has judged a job, and has neither admitted it nor begun to preempt for it."""

    def verdict():
        workloads = cluster.client.items(WORKLOAD, namespace)
        return [
            condition(found, "QuotaReserved")["message"]
            for found in workloads
            if f"-{name}-" in found["metadata"]["name"]
        ]

    [message] = eventually(verdict)
    assert "insufficient" in message
    assert "preemption" not in message.lower()


@pytest.mark.own_sandbox(nodes=2)
@pytest.mark.usefixtures("kueue")
def test_a_class_above_must_finish_evicts_another_teams_ordinary_work_and_not_its_must_finish_work(cluster):
    queued_pool(cluster, team("research", 16, mustFinishGpus=8), team("vision", 16))
    cluster.create(priority_class("urgent", 5000))
    submit(cluster, "thesis", "research", 1, names.MUST_FINISH_CLASS)
    submit(cluster, "sweep", "research", 1, names.BURST_CLASS)
    thesis, _ = (eventually(lambda name=name: running(cluster, "research", name)) for name in ("thesis", "sweep"))

    submit(cluster, "wide", "vision", 2, "urgent")
    waits(cluster, "vision", "wide")

    submit(cluster, "narrow", "vision", 1, "urgent")
    eventually(lambda: running(cluster, "vision", "narrow"))
    assert (running(cluster, "research", "thesis"), running(cluster, "research", "sweep")) == (thesis, [])


@pytest.mark.parametrize("kueue", [{}, FAIR], ids=["as installed", "fair sharing"], indirect=True)
def test_a_team_gets_its_guarantee_back_from_ordinary_work_and_never_from_must_finish_work(cluster, kueue):
    pool = queued_pool(cluster, team("research", 32, mustFinishGpus=24), team("vision", 32, guaranteedGpus=16))
    submit(cluster, "gang", "research", 3, names.HIGH_BURST_CLASS)
    submit(cluster, "thesis", "research", 1, names.MUST_FINISH_CLASS)
    eventually(lambda: holding(cluster, "research") == [4], "the idle guarantee in use")
    thesis = running(cluster, "research", "thesis")

    submit(cluster, "own", "vision", 2)
    eventually(lambda: holding(cluster, "research", "vision") == [1, 2], "the reclaim")
    assert running(cluster, "research", "thesis") == thesis
    status = cluster.bulkhead("status", "-n", "research").stdout
    assert "job/gang: Kueue has not admitted it" in status

    for namespace, name in (("research", "gang"), ("vision", "own")):
        cluster.delete(job(pod(name, namespace)))
    submit(cluster, "deadline", "research", 2, names.MUST_FINISH_CLASS)
    cluster.until(pool, lambda live: condition(live, "QueueReady")["reason"] == "GuaranteesUnmet")
    eventually(
        lambda: (
            cluster.client.get(CLUSTER_QUEUE, "bulkhead-training.vision")["spec"]["resourceGroups"][0]["flavors"][0][
                "resources"
            ][0]["nominalQuota"]
            == "8"
        )
    )
    submit(cluster, "late", "vision", 2)
    waits(cluster, "vision", "late")
    assert holding(cluster, "research") == [3]


@pytest.mark.parametrize("kueue", [FAIR], ids=["fair sharing"], indirect=True)
def test_what_is_not_guaranteed_is_shared_evenly(cluster, kueue):
    queued_pool(cluster, team("research"), team("vision", guaranteedGpus=16))
    for number in range(4):
        submit(cluster, f"first{number}", "research")
    eventually(lambda: holding(cluster, "research") == [4])
    for number in range(4):
        submit(cluster, f"second{number}", "vision")
    eventually(
        lambda: holding(cluster, "research", "vision") == [1, 3], "two nodes by guarantee, and one each of the rest"
    )
    consistently(lambda: holding(cluster, "research", "vision") == [1, 3])


def cohort_gpus(cluster):
    [group] = cluster.client.get(CLUSTER_QUEUE, "bulkhead-training")["spec"]["resourceGroups"]
    return int(group["flavors"][0]["resources"][0]["nominalQuota"])


@pytest.mark.mutation
@pytest.mark.usefixtures("kueue")
def test_unedited_trough_jobs_use_a_loan_to_their_pool_and_give_a_node_back_to_serving(cluster):
    """chat has two nodes and a spare, and the pool has one node."""
    cluster.partition(lender(lending=LENDING | {"toPools": ["training"], "idleFor": "1s"}))
    queued_pool(cluster, team())
    for name in ("fill0", "fill1", "fill2"):
        submit(cluster, name, "research", priority=names.TROUGH_CLASS)
    eventually(lambda: holding(cluster, "research") == [1])

    loan = lend(cluster, borrow("idle", gpus=16, minGpus=0, burstPool="training"))
    eventually(lambda: holding(cluster, "research") == [3], "the use of the loan")
    cluster.until(loan, lambda live: live["status"]["usedGpus"] == 16)
    assert len(cluster.client.items(CLUSTER_QUEUE)) == 2
    assert "16 lent with 16 in use" in cluster.bulkhead("status").stdout

    replica = cluster.run(pod("model", "serving", 8))
    cluster.until(loan, lambda live: live["status"]["gpus"] == 8, "the recall of one node")
    eventually(lambda: (cohort_gpus(cluster), holding(cluster, "research")) == (16, [2]))
    cluster.delete(replica)
    eventually(lambda: (cohort_gpus(cluster), holding(cluster, "research")) == (24, [3]), "the loan's regrowth")

    # Kueue spends the loan's quota on the second of these, which cannot use it. It is given no more to spend.
    for name in ("fill0", "fill1", "fill2"):
        cluster.delete(job(pod(name, "research")))
    eventually(lambda: not cluster.pods("research"))
    for name in ("first", "second"):
        submit(cluster, name, "research")
    eventually(lambda: (cohort_gpus(cluster), holding(cluster, "research")) == (8, [1]))
    submit(cluster, "third", "research")
    waits(cluster, "research", "third")
    assert node_of(cluster.pods("research", phase="Running")[0]) in cluster.nodes("training")

    revoke(cluster, loan)
    assert finished(cluster, loan)["reason"] == "Revoked"
