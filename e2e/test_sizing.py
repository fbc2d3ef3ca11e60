"""From a trace and sweep to a reservation that the cluster enforces."""

import json
from pathlib import Path

import pytest
import yaml

from e2e.harness import burst_pool, condition

pytestmark = pytest.mark.slow

TESTS = ("burst", "replica", "idle")


@pytest.mark.fleet(6)
def test_a_sized_reservation_is_ready_and_passes_the_drill(cluster, tmp_path):
    (trace := tmp_path / "trace.csv").write_text("time_ms\n" + "".join(f"{n * 40}\n" for n in range(3000)))
    runs = [{"request_rate": n, "request_throughput": n, "completed": 600, "p99_ttft_ms": 20 * n} for n in (4, 8, 16)]
    (sweep := tmp_path / "sweep.json").write_text(json.dumps(runs))
    size = (
        *("size", "inference", "--trace", trace),
        *("--benchmark", sweep, "--ttft", "p99=200ms", "--headroom", "10%"),
        *("--gpus-per-replica", "4", "--surge", "1", "--guard", "2x1", "--name", "chat"),
    )
    sized = json.loads(cluster.bulkhead(*size, "-o", "json").stdout)
    manifest = cluster.bulkhead(*size, "-o", "yaml").stdout
    assert (sized["replicas"], sized["nodes"]) == (4, 4)

    cluster.namespace("serving")
    cluster.kubectl("apply", "-f", "-", input=manifest)
    cluster.partition(burst_pool("training"))
    reservation = yaml.safe_load(manifest)
    cluster.ready(reservation)
    live = cluster.until(reservation, lambda each: condition(each, "FailoverReady").get("status") == "True")
    assert len(live["status"]["nodes"]) == sized["nodes"]
    assert live["status"]["requiredGpus"] == sized["workloadGpus"]

    drilled = json.loads(cluster.bulkhead("drill", "--yes", *(f"--test={each}" for each in TESTS), "-o", "json").stdout)
    assert {each["name"]: each["outcome"] for each in drilled["tests"]} == dict.fromkeys(TESTS, "passed")


@pytest.mark.fleet(6)
def test_the_pools_of_a_plan_apply(cluster):
    plan = Path(__file__).parents[1] / "examples/sizing/plan.yaml"
    manifests = cluster.bulkhead("size", "plan", "-f", plan, "-o", "yaml").stdout
    applied = cluster.kubectl("apply", "--dry-run=server", "-o", "name", "-f", "-", input=manifests).stdout
    assert [line.partition("/")[2] for line in applied.split()] == [
        "interactive",
        "reserve",
        "training-nvidia-h100-80gb-hbm3",
        "training-nvidia-h100-80gb-hbm3-rented",
        "training-nvidia-l4",
        "training-nvidia-l4-rented",
    ]
