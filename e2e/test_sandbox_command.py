"""`bulkhead sandbox` as an admin runs it. However it ends, it leaves no process behind."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.sandbox.home import Home
from e2e.harness import condition, eventually

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
SANDBOX = (sys.executable, "-m", "bulkhead", "sandbox")


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "my sandbox")
    yield home
    home.clear()


def survivors(home):
    return [each for each in psutil.process_iter(["cmdline"]) if str(home.path) in " ".join(each.info["cmdline"] or ())]


def sandbox(home, *args, **options):
    return subprocess.run([*SANDBOX, *args, "--dir", home.path], capture_output=True, text=True, **options)


def test_a_wheel_runs_a_sandbox_from_outside_the_checkout(home, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
    )
    site = tmp_path / "site"
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel], check=True)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = [sys.executable, "-c", "from bulkhead.sandbox import chart; print(chart.PATH)"]
    assert subprocess.check_output(where, text=True, **outside).strip() == str(site / "bulkhead" / "chart")
    (tmp_path / "fleet.csv").write_text("name,gpus,product\nbig,8,H100\nsmall,2,T4\n")

    up = sandbox(home, "up", "--nodes-file", "fleet.csv", **outside)
    assert up.returncode == 0, up.stderr
    client = Client.connect(home.kubeconfig)
    assert [each["status"]["allocatable"][names.GPU] for each in client.items(kinds.NODE)] == ["8", "2"]
    assert client.find(kinds.PRIORITY_CLASS, names.SERVING_CLASS)
    listening = [c for each in survivors(home) for c in each.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}

    assert "already running" in sandbox(home, "up").stderr
    assert "no node called huge" in sandbox(home, "kill-node", "huge").stderr
    for command, ready in (("kill-node", "Unknown"), ("revive-node", "True")):
        sandbox(home, command, "big", check=True)
        assert condition(client.get(kinds.NODE, "big"))["status"] == ready

    sandbox(home, "down", check=True)
    assert not survivors(home)
    assert list(home.path.iterdir()) == [home.logs]


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_an_interrupted_start_leaves_nothing(home, interruption):
    with subprocess.Popen([*SANDBOX, "up", "--dir", home.path], stderr=subprocess.PIPE, text=True) as up:
        eventually(lambda: home.process("kube-apiserver").running)
        up.send_signal(interruption)
        assert "Traceback" not in up.stderr.read()

    assert up.returncode != 0
    eventually(lambda: not survivors(home))
    assert not home.kubeconfig.exists()


def test_a_failed_start_says_why_and_leaves_nothing(home, tmp_path):
    (tmp_path / "nodes.yaml").write_text("kind: Node\nmetadata: {name: odd, labels: {'not a key': x}}\n")
    up = sandbox(home, "up", "--no-operator", "--nodes-file", tmp_path / "nodes.yaml")

    assert up.returncode == 1
    assert "cannot add the node odd" in up.stderr
    assert not survivors(home)
