"""Runs each command that has `-o json`. The recorder runs them as a release had them, and the tests as they are now."""

import shlex
import subprocess
import sys
from pathlib import Path

from bulkhead.api import names
from bulkhead.sandbox.nodes import node
from e2e import test_report
from e2e.harness import borrow, burst_pool, pod, reservation, team, workload
from e2e.harness.loans import LENDING
from e2e.prometheus import serve
from e2e.upgrade.surface import printed

EXAMPLES = Path(__file__).parents[2] / "examples" / "sizing"
FLEET = [node(f"gpu-{number}") for number in range(7)]
POOLS = (
    reservation("chat", workload(replicas=3), lending=LENDING),
    burst_pool("training", team("research", 32, mustFinishGpus=8)),
)
PODS = (pod("model", "serving", gpus=8), pod("train", "research", gpus=8))
LOAN = borrow()

_ASK = "-n research --reservation chat --gpus 8 --duration 1h --reason INC-2 --checkpointable --as alice"
_PRICES = "--reserved-price 2.1 --on-demand-price 3.4 --owned-price 1.6"
_FEBRUARY = " ".join(test_report.FEBRUARY)


def without_a_cluster(bulkhead, folder):
    """`bulkhead(*args)` runs a command and returns its output."""
    (folder / "prices.csv").write_text(test_report.PRICES)
    examples, prices = shlex.quote(str(EXAMPLES)), shlex.quote(str(folder / "prices.csv"))
    with serve(folder, test_report.history()) as prometheus:
        return _run(
            bulkhead,
            ("size inference", "--qps 100 --headroom 10% --replica-qps 10 --gpus-per-replica 4 --surge 1"),
            ("size memory", f"--config {examples}/config.json --gpu H100 --tp 2 --max-model-len 8192"),
            ("size memory", f"--config {examples}/config.json --max-model-len 8192 --concurrency 32"),
            ("size burst", f"-f {examples}/jobs.csv --checkpoint-bandwidth 4GB/s"),
            ("size mix", f"--usage {examples}/usage.csv {_PRICES} --ratio 50/30/20"),
            ("size plan", f"-f {examples}/plan.yaml"),
            ("report", f"{_FEBRUARY} --prices {prices} --prometheus {prometheus.url}"),
        )


def on_the_cluster(bulkhead, cluster, release):
    """The cluster has POOLS, PODS and LOAN. This ends the loan."""
    cluster.user("alice", "bulkhead-requester")
    cluster.user("bob", "bulkhead-approver")
    cluster.unschedulable(cluster.create(pod("wide", "research", gpus=16)))
    change, snapshot = (shlex.quote(str(each)) for each in (release.parent / "change.yaml", release / "snapshot.json"))
    # The operator's finalizer goes as the loan ends, which may be before or after `revoke` prints the borrow.
    cluster.patch(LOAN, {"metadata": {"finalizers": [names.FINALIZER, "example.com/audit"]}})
    fields = _run(
        bulkhead,
        ("status", ""),
        ("why", "wide -n research"),
        ("doctor", ""),
        ("plan", f"-f {change} --snapshot {snapshot}"),
        ("borrow", f"second {_ASK}"),
        ("deny", "second -m no --as bob"),
        ("borrow", f"third {_ASK}"),
        ("approve", "third --yes --as bob"),
        ("revoke", "third -m done --as alice"),
        ("extend", "finetune --by 10m --reason INC-3 --as alice"),
        ("revoke", "finetune --as bob"),
        ("drill", "--test idle --yes"),
    )
    cluster.until(LOAN, lambda live: live["metadata"]["finalizers"] == ["example.com/audit"])
    cluster.patch(LOAN, {"metadata": {"finalizers": None}})
    return fields


def after_the_operator(bulkhead):
    return _run(bulkhead, ("uninstall", "--yes"))


def runner(env, kubeconfig=None):
    def bulkhead(*args):
        where = {"KUBECONFIG": str(kubeconfig)} if kubeconfig else {}
        result = subprocess.run([sys.executable, "-m", "bulkhead", *args], env=env | where, capture_output=True)
        assert result.returncode == (2 if args[0] == "plan" else 0), (result.stdout + result.stderr).decode()
        return result.stdout.decode()

    return bulkhead


def _run(bulkhead, *commands):
    outputs = ((name, bulkhead(*name.split(), *shlex.split(args), "-o", "json")) for name, args in commands)
    return {line for name, output in outputs for line in printed(name, output)}
