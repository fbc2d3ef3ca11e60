"""A borrow from the command line, by people who hold only the shipped roles."""

import json
import re
from pathlib import Path
from textwrap import dedent

import pytest
import yaml

from bulkhead.api import names
from bulkhead.kube.client import kinds
from e2e.harness import borrow, burst_pool, pod, reservation, workload

RUNBOOK = Path(__file__).parents[1] / "docs/on-call/borrows.md"
ASK = ("borrow", "--as=alice", "-n", "research", "--gpus=8", "--duration=2h", "--checkpointable")


@pytest.fixture
def alice(cluster):
    lending = {"to": ["research"], "maxGpus": 8, "reclaimWithin": "20s"}
    cluster.partition(reservation("chat", workload(replicas=2), lending=lending), burst_pool("training"))
    cluster.user("bob", "bulkhead-approver")
    return cluster.user("alice", "bulkhead-requester", namespace="research")


@pytest.mark.every_version
def test_ask_approve_use_and_revoke(cluster, alice):
    assert "name one with --reservation" in cluster.bulkhead(*ASK, "--reason=x", code=1).stderr
    assert "with a unit" in cluster.bulkhead(*ASK, "--reason=x", "--duration=2", code=1).stderr
    reason = "INC-1 [red]\x1b[2J\n  Nodes  none"
    asked = cluster.bulkhead(*ASK, "finetune", "--reservation=chat", "--reason", reason).stdout
    assert "bulkhead approve finetune -n research" in asked
    lines = yaml.safe_load(dedent("\n".join(line for line in asked.splitlines() if line.startswith("    "))))

    own = cluster.bulkhead("approve", "finetune", "-n", "research", "--as=alice", code=1)
    assert "a second person must decide" in own.stderr
    assert "Approve?" not in own.stderr
    by_admin = cluster.bulkhead("approve", "finetune", input="n\n", code=1).stdout
    assert "Serving keeps  16 of 24 GPUs" in by_admin
    assert "approval" not in cluster.get(borrow())["status"]

    shown = cluster.bulkhead("approve", "finetune", "--as=bob", "-m", "for the launch", input="y\n").stdout
    status = cluster.phase(borrow(), "Active")["status"]
    [node] = status["nodes"]
    assert f"It would get 8 GPUs on {node}." in shown
    assert f"It would get 8 GPUs on {node}." in by_admin
    assert "Why            INC-1 [red]\\x1b[2J Nodes none" in shown
    assert re.search(
        r"Who +alice.*Serving keeps +16 of 24 .*the spare gpu-.*Back .*in 2h.*within 20s", shown, re.DOTALL
    )
    assert (status["approval"]["by"], status["approval"]["comment"]) == ("bob", "for the launch")
    assert "final" in cluster.bulkhead("deny", "finetune", "--as=bob", code=1).stderr

    trainer = pod(
        "trainer", "research", gpus=8, labels=lines.get("metadata", {}).get("labels"), **lines.get("spec", {})
    )
    assert cluster.run(trainer)["spec"]["nodeName"] == node
    row = cluster.kubectl("get", "bgb", "-A", "--as=bob").stdout.splitlines()[1].split()
    assert {"research", "finetune", "chat", "8", "Active", "alice", "bob", status["expiresAt"]} <= set(row)

    revoked = cluster.bulkhead("revoke", "finetune", "--as=alice", "-n", "research", "-o", "json")
    assert json.loads(revoked.stdout)["status"]["revocation"]["by"] == "alice"
    assert cluster.phase(borrow(), "Finished")["status"]["reason"] == "Revoked"
    assert cluster.stopped(trainer)
    assert "is over. Revoked by alice" in cluster.bulkhead("revoke", "finetune", "--as=bob").stdout


@pytest.mark.slow
def test_denial_refusal_and_the_runbooks_kubectl(cluster, alice):
    refused = cluster.bulkhead(*ASK, "--reservation=chat", "--reason=x", "--gpus=64", code=1)
    assert "lends at most 8 GPUs" in refused.stderr
    assert "no borrow called absent" in cluster.bulkhead("approve", "absent", "--as=bob", code=1).stderr

    alice.create(borrow("hopeless"))
    cluster.bulkhead("deny", "hopeless", "--as=bob", "--comment=not tonight")
    assert cluster.phase(borrow("hopeless"), "Finished")["status"]["reason"] == "Denied"

    finetune = alice.create(borrow())
    approval, revocation = re.findall(r"```sh\n(.*?)```", RUNBOOK.read_text(), re.DOTALL)
    as_bob = f'set -e; kubectl() {{ "{cluster.sandbox.kubectl}" --as=bob "$@"; }}\n'
    cluster._command(["sh", "-c", as_bob + approval])
    cluster.phase(finetune, "Active")
    cluster._command(["sh", "-c", as_bob + revocation])
    assert cluster.phase(finetune, "Finished")["status"]["revocation"]["by"] == "bob"
    assert not cluster.client.items(kinds.NODE, labels=names.LOAN)


@pytest.mark.slow
@pytest.mark.mutation
def test_an_elastic_loan_to_a_burst_pool_is_asked_for_approved_and_extended(cluster):
    lending = {"toPools": ["training"], "maxGpus": 16, "idleFor": "1s"}
    cluster.partition(reservation("chat", workload(replicas=2), lending=lending), burst_pool("training"))
    cluster.user("bob", "bulkhead-approver")
    cluster.user("alice", "bulkhead-requester", "bulkhead-viewer")
    cluster.run(pod("model", "serving", 8))
    assert "With --burst-pool, you can borrow for training" in cluster.bulkhead(*ASK, "--reason=x", code=1).stderr
    assert (
        "minGpus cannot be larger"
        in cluster.bulkhead(*ASK, "--reason=x", "--min-gpus=9", "--reservation=chat", code=1).stderr
    )

    asked = cluster.bulkhead(
        *ASK, "finetune", "--reason=x", "--gpus=16", "--min-gpus=0", "--burst-pool=training"
    ).stdout
    assert "pods of the pool training use it, with no edit" in asked
    shown = cluster.bulkhead("approve", "finetune", "--as=bob", "--yes").stdout
    assert "0 to 16 GPUs of chat" in shown
    assert cluster.phase(borrow(), "Active")["status"]["gpus"] == 8

    more = json.loads(cluster.bulkhead("extend", "finetune", "--by=1h", "--reason=y", "--as=alice", "-ojson").stdout)
    assert (more["spec"]["minGpus"], more["spec"]["burstPool"], more["status"]["phase"]) == (0, "training", "Pending")
    cluster.bulkhead("approve", "finetune-2", "--as=bob", "--yes")
    assert cluster.phase(more, "Active")["status"]["gpus"] == 8
    table = cluster.kubectl("get", "bgb", "finetune-2", "-n", "research", "-owide").stdout
    assert re.search(r"LENT +USED +MIN +POOL .*\n.* 8 +0 +0 +training ", table)
