"""`bulkhead demo` as a newcomer runs it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from e2e.harness import eventually

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]
DEMO = (sys.executable, "-m", "bulkhead", "demo")


@pytest.fixture
def scratch():
    """The demo's temporary directory, by which its processes are told from any others."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


def survivors(scratch):
    return [each for each in psutil.process_iter(["cmdline"]) if str(scratch) in " ".join(each.info["cmdline"] or ())]


def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path, scratch):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True)
    [wheel], site = tmp_path.glob("*.whl"), tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, wheel], check=True)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "TMPDIR": str(scratch)}, "text": True}
    where = [sys.executable, "-c", "from bulkhead.sandbox import chart; print(chart.PATH)"]
    assert Path(subprocess.check_output(where, **outside).strip()).is_relative_to(site)

    demo = subprocess.run([site / "bin" / "bulkhead", "demo"], capture_output=True, **outside)

    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "The drill passed: 6 passed, in" in demo.stdout
    assert "SKIP" not in demo.stdout
    for row in ("SSSSSSSS  8 serving", "TTTTTTTT  8 training", "LLLLLLLL  8 lent", "XXXXXXXX  8 unavailable"):
        assert row in demo.stdout
    assert demo.stdout.count("chat (reservation)") > 6
    assert not survivors(scratch)
    assert not list(scratch.glob("bulkhead-*"))


def test_the_demo_passes_without_mutating_policies():
    demo = subprocess.run([*DEMO, "--kubernetes=1.30", "-o", "json"], capture_output=True, text=True)

    assert demo.returncode == 0, demo.stderr
    tests = json.loads(demo.stdout)["tests"]
    assert [each["outcome"] for each in tests] == ["passed"] * 6
    assert {check["outcome"] for each in tests for check in each["checks"]} == {"passed"}


def test_ctrl_c_leaves_nothing_running(scratch):
    env = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(DEMO, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
        next(line for line in demo.stdout if "PASS" in line)
        assert survivors(scratch)
        demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.stdout.read()

    assert demo.returncode == 130
    eventually(lambda: not survivors(scratch))
    assert not list(scratch.glob("bulkhead-*"))


def test_the_demo_passes_on_dra_nodes():
    demo = subprocess.run([*DEMO, "--dra", "-o", "json"], capture_output=True, text=True)

    assert demo.returncode == 0, demo.stderr
    tests = json.loads(demo.stdout)["tests"]
    assert [each["outcome"] for each in tests] == ["passed"] * 6
    assert {check["outcome"] for each in tests for check in each["checks"]} == {"passed"}
