import json
import random
import shlex
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from bulkhead.api.reservation import InferenceReservation
from bulkhead.cli.size_inference import app
from bulkhead.errors import BulkheadError
from bulkhead.planner.demand.peak import nodes_needed

ROOT = Path(__file__).parents[3]
DATA = ROOT.parent / "shared/data"


@pytest.fixture
def data(monkeypatch):
    if not DATA.is_dir():
        pytest.skip("../shared/data is absent")
    monkeypatch.chdir(DATA)


def size(flags, *more, output="json"):
    result = CliRunner().invoke(app, [*shlex.split(flags), *map(str, more), "-o", output], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if output == "json" else result.stdout


@pytest.mark.parametrize(
    ("flags", "replicas", "gpus"),
    [
        ("--qps 100 --headroom 10% --replica-qps 10", 11, 24),
        ("--qps 300 --replica-qps 0.3 --failover none", 1000, 1000),
        ("--qps 40 --replica-qps 10 --gpus-per-replica 4", 4, 24),
        ("--qps 40 --replica-qps 10 --gpus-per-replica 4 --surge 1", 4, 32),
        ("--qps 40 --replica-qps 10 --gpus-per-replica 4 --surge 25% --max-unavailable 25%", 4, 24),
        ("--qps 40 --replica-qps 10 --gpus-per-replica 4 --surge 3", 4, 32),
        ("--qps 40 --replica-qps 10 --gpus-per-replica 4 --surge 3 --full-surge", 4, 40),
        ("--qps 40 --replica-qps 10 --gpus-per-replica 4 --guard 1", 4, 32),
        ("--qps 40 --replica-qps 10 --gpus-per-replica 4 --canary 2 --eval 1x4 --embedding 4", 4, 40),
        ("--qps 30 --replica-qps 10 --gpus-per-replica 4 --failover replica", 3, 16),
        ("--qps 30 --replica-qps 10 --gpus-per-replica 5 --failover none", 3, 24),
        ("--qps 40 --replica-qps 10 --gpus-per-replica 8 --failover zone=1", 4, 48),
        ("--qps 20 --replica-qps 10 --gpus-per-replica 16", 2, 40),
        ("--qps 20 --replica-qps 10 --gpus-per-replica 4 --gpus-per-node 4 --failover node=2", 2, 16),
    ],
)
def test_the_answer_and_its_manifest_agree_with_the_planner(flags, replicas, gpus):
    found = size(flags)
    assert (found["replicas"], found["gpus"]) == (replicas, gpus)
    spec = InferenceReservation.model_validate(yaml.safe_load(size(flags, output="yaml"))).spec
    assert spec.workloads[0].replicas == replicas
    assert nodes_needed(spec, 4 if "--gpus-per-node" in flags else 8) == found["nodes"]


@pytest.mark.parametrize(
    ("flags", "needed", "warm", "warning"),
    [
        ("--qps 5", 1, 0, "outage for as long as its cold start"),
        ("--qps 15", 2, 0, None),
        ("--qps 5 --cold-start 5m", 1, 1, "no node holds more than 1 replica"),
        ("--qps 5 --cold-start 5m --gpus-per-replica 8", 1, 1, None),
        ("--qps 5 --cold-start 5m --gpus-per-replica 16 --fabric-label rack", 1, 1, None),
        ("--qps 50 --cold-start 5m --gpus-per-replica 4 --failover node=2", 5, 4, None),
        ("--qps 50 --cold-start 5m --failover replica=2", 5, 2, None),
        ("--qps 50 --cold-start 5m --failover none", 5, 1, None),
        ("--qps 50 --cold-start 5m --failover zone=1", 5, 3, "no zone holds more than 3 replicas"),
        ("--qps 5 --cold-start 20s --e2e p99=1m", 1, 0, "SLO was not checked"),
    ],
)
def test_warm_replicas_carry_the_peak_through_the_failure(flags, needed, warm, warning):
    found = size(f"--replica-qps 10 {flags}")
    assert (found["replicas"], found["apps"][0]["warmReplicas"]) == (needed + warm, warm)
    assert [warning in each for each in found["warnings"]] == ([True] if warning else [])


def test_apps_inherit_from_their_class_and_flags_override_it():
    def replicas(flags):
        return [each["replicas"] for each in size(flags, "-f", ROOT / "examples/sizing/apps.yaml")["apps"]]

    assert replicas("") == [11, 5, 1, 2]
    assert replicas("--headroom 100% --eval 3") == [20, 5, 1, 3, 3]


def test_paths_in_a_file_of_apps_start_from_it(tmp_path):
    (tmp_path / "log.csv").write_text("time_s\n0\n0.5\n1\n9\n")
    (tmp_path / "apps.yaml").write_text("window: 2s\napps:\n- {name: a, trace: log.csv, replicaQps: 1}\n")
    assert size("-f", tmp_path / "apps.yaml")["peakQps"] == 1.5


@pytest.mark.parametrize(
    ("app_lines", "message"),
    [
        ("- {name: a, qps: 1}", r"line 2: apps\[0\]: give exactly one of replicaQps"),
        ("- name: a\n  replicas: 1\n  gpus: 2", r"line 4: apps\[0\].gpus: no such field"),
        ("- {name: a, replicas: 1}\n- {name: a, replicas: 1}", "a is listed twice"),
        ("- {name: a, replicas: 1}\n- {name: b, trace: none.csv, replicaQps: 1}", "b: cannot read"),
    ],
)
def test_a_bad_file_of_apps(tmp_path, app_lines, message):
    (tmp_path / "apps.yaml").write_text(f"apps:\n{app_lines}\n")
    with pytest.raises(BulkheadError, match=message):
        size("-f", tmp_path / "apps.yaml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--qps or --trace"),
        ("--qps 1", "--replica-qps or --benchmark"),
        ("--qps 1 --replica-qps 0", "--replica-qps: must be above zero"),
        ("--qps nan --replica-qps 1", "--qps: .*not a number"),
        ("--qps 1e30 --replica-qps 1", "past the limit"),
        ("--qps 1 --replica-qps 1 --headroom 10", "--headroom: .*10%"),
        ("--qps 1 --replica-qps 1 --failover rack", "--failover: .*node=1"),
        ("--qps 1 --replica-qps 1 --failover zone=3", "leaves none"),
        ("--qps 1 --replica-qps 1 --guard some", "--guard: .*2x1"),
        ("--qps 1 --replica-qps 1 --gpus-per-replica 9", "does not split evenly"),
        ("--qps 1 --replica-qps 1 -n Serving", "--namespace: .*lower-case"),
        ("--qps 1 --benchmark x", "--ttft p99=200ms"),
        ("--qps 1 --benchmark x --ttft 200ms", "--ttft: .*p99=200ms"),
        ("--qps 1 --benchmark x --ttft p99=200", "--ttft: .*with a unit"),
        ("--qps 1 --benchmark x --e2e 2s", "--e2e: .*p99=200ms"),
        ("--qps 1 --benchmark x --tokens 200", "--tokens: .*2000/300"),
        ("--qps 1 --replica-qps 1 --tokens 200/20", "lengths of a --benchmark"),
        ("--qps 1 --replica-qps 1 --cold-start 5", "--cold-start: .*with a unit"),
        ("--qps 1 --replica-qps 1 --model chat", "need --prometheus"),
        ("--qps 1 -f x", "--qps describes one app"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(BulkheadError, match=message):
        size(flags)


def test_a_made_up_trace_against_a_sweep_of_shorter_requests(tmp_path):
    chance = random.Random(0)
    times = sorted(round(chance.triangular(0, 1800, 700) * 1000) for _ in range(900))
    (tmp_path / "trace.csv").write_text(
        "time_ms,input_tokens,output_tokens\n" + "".join(f"{at},2000,60\n" for at in times)
    )
    totals = {"completed": 600, "total_input_tokens": 600 * 200, "total_output_tokens": 600 * 60}
    runs = [
        {"request_rate": rate, "request_throughput": rate, "p99_ttft_ms": 9 * rate, **totals} for rate in (9, 20, 40)
    ]
    (tmp_path / "sweep.json").write_text(json.dumps(runs))
    files = ("--trace", tmp_path / "trace.csv", "--benchmark", tmp_path / "sweep.json", "--html", tmp_path / "page")
    found = size("--ttft p99=200ms", *files)
    assert found["peakQps"] == max(sum(start <= at < start + 60_000 for at in times) for start in times) / 60
    assert found["replicaQps"] == 20 / 10
    assert any("TOKEN MIX DIFFERS" in each for each in found["warnings"])
    assert "SLO: 200 ms" in (tmp_path / "page").read_text()


@pytest.mark.usefixtures("data")
class TestPublicData:
    @pytest.mark.parametrize(
        ("sweep", "slo", "qps"),
        [
            ("bench-inference-perf/vllm", "--ttft p99=200ms", 91.36),
            ("bench-inference-perf/vllm", "--ttft p99=100ms", 61.24),
            ("bench-inference-perf/vllm", "--ttft p99=200ms --tpot p95=5ms", 31.16),
            ("bench-inference-perf/vllm", "--ttft p99=10s", 91.36),
            ("bench-inference-perf/vllm_batch_size", "--ttft p99=10s", 110.76),
            ("bench-guidellm-format/benchmarks_stripped.json", "--ttft p99.9=22ms", 1.55),
            ("bench-guidellm-format/guidellm_report_v2.json", "--ttft p50=1s --tpot mean=3ms", 0.79),
        ],
    )
    def test_capacity(self, sweep, slo, qps):
        assert round(size(f"--qps 1 --benchmark {sweep} {slo}")["replicaQps"], 2) == qps

    def test_an_overloaded_sweep_has_no_capacity(self):
        with pytest.raises(BulkheadError, match="Every stage is saturated"):
            size("--qps 1 --ttft p99=1h --benchmark", *Path("bench-vllm-dstack").glob("*.json"))

    @pytest.mark.parametrize(
        ("trace", "busiest"),
        [("azure-llm-2023/AzureLLMInferenceTrace_conv.csv", 522), ("mooncake-fast25/conversation_trace.jsonl", 260)],
    )
    def test_a_trace_against_a_sweep_of_shorter_requests(self, trace, busiest, tmp_path):
        found = size(f"--trace {trace} --benchmark bench-inference-perf/vllm --ttft p99=200ms --html", tmp_path / "p")
        assert found["peakQps"] == busiest / 60
        assert found["replicaQps"] < 91.36 / 5
        assert any("TOKEN MIX DIFFERS" in each for each in found["warnings"])
        assert "SLO: 200 ms" in (tmp_path / "p").read_text()
