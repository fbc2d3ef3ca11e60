"""`status`, `doctor` and `approve` over several contexts. Those that answer all lead to the one sandbox."""

import json
import socket

import pytest
import yaml

from bulkhead.sandbox.processes import LOOPBACK
from e2e.harness import borrow, burst_pool
from e2e.harness.loans import ask, lender


@pytest.fixture
def several(cluster, tmp_path):
    """A kubeconfig flag. `down` refuses connections, `mute` never answers, and `login` has a plugin that hangs."""
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    real = config["contexts"][0]["context"]
    hangs = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sleep", "args": ["60"]}
    config["users"].append({"name": "hangs", "user": {"exec": hangs}})
    with socket.create_server((LOOPBACK, 0)) as mute, socket.socket() as down:
        down.bind((LOOPBACK, 0))
        for name, end in (("mute", mute), ("down", down)):
            config["clusters"].append(
                {"name": name, "cluster": {"server": f"https://{LOOPBACK}:{end.getsockname()[1]}"}}
            )
        changes = {
            "eu": {},
            "us": {},
            "down": {"cluster": "down"},
            "mute": {"cluster": "mute"},
            "login": {"user": "hangs"},
        }
        config["contexts"] = [{"name": name, "context": real | change} for name, change in changes.items()]
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        yield f"--kubeconfig={tmp_path / 'kubeconfig'}"


@pytest.mark.slow
def test_a_cluster_that_is_down_is_a_row_and_a_waiting_borrow_is_found(cluster, several):
    def run(*args, contexts=(), **options):
        return cluster.bulkhead(*args, several, *(f"--context={each}" for each in contexts), **options)

    cluster.partition(lender(), burst_pool())
    request = cluster.until(ask(cluster, borrow()), lambda live: live["status"].get("offer"))
    alone = json.loads(run("status", "-o", "json", contexts=["eu", "eu"]).stdout)
    everywhere = run("status", "--all-contexts", "--context-timeout=4", "-o", "json", code=1, timeout=30)
    rows = {each.pop("context"): each for each in json.loads(everywhere.stdout)["clusters"]}
    assert rows.pop("eu") == rows.pop("us") == alone
    assert list(rows) == ["down", "login", "mute"]
    assert "refused" in rows["down"]["error"]
    assert all(list(each) == ["error"] for each in rows.values())

    text = run("status", contexts=["down", "eu"], code=1).stdout
    down, eu, chat, *_, waiting = text.splitlines()
    assert (down[:12], eu, chat[:6], waiting[:28]) == ("down  error:", "eu", "  chat", "  research/finetune  Pending")
    assert "no context named asia" in run("status", contexts=["eu", "asia"], code=1).stderr

    assert json.loads(run("doctor", "-o", "json", contexts=["eu", "us"]).stdout)["healthy"]
    text = run("doctor", contexts=["eu", "down"], code=1).stdout
    assert "\ndown  error: no answer" in text

    cluster.user("bob", "bulkhead-approver")
    approve = ("approve", "finetune", "--as=bob")
    assert "--context=eu -n research or --context=us" in run(*approve, contexts=["eu", "us"], code=1).stderr
    assert "down might also have" in run(*approve, "--yes", contexts=["down", "us"], code=1).stderr
    assert "approval" not in cluster.get(request)["status"]
    approved = run(*approve, contexts=["down", "us"], input="y\n")
    assert "Cluster        us (https://" in approved.stdout
    assert "Approve on us?" in approved.stderr
    assert cluster.get(request)["status"]["approval"]["by"] == "bob"
    assert "no borrow called finetune waits" in run(*approve, contexts=["eu", "us"], code=1).stderr
