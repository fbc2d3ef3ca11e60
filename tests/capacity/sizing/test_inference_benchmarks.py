"""Each load generator's report, in the shapes that its releases write."""

import json

import pytest
from typer.testing import CliRunner

from bulkhead.cli.size_inference import app
from bulkhead.errors import BulkheadError


@pytest.fixture
def size(tmp_path):
    def size(reports, flags):
        """`reports` are by their path in the benchmark's folder."""
        for name, report in reports.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(json.dumps(report))
        words = ["--benchmark", str(tmp_path), *flags.split(), "-o", "json"]
        return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)

    return size


def nvidia(config, served, ttft=190, **more):
    return {
        "request_throughput": {"unit": "requests/sec", "avg": served},
        "request_count": {"unit": "count", "avg": 1200.0},
        "time_to_first_token": {"unit": "ms", "avg": 80, "p99": ttft, "std": 9},
        "inter_token_latency": {"unit": "ms", "avg": 12, "p99": 20},
        "request_latency": {"unit": "ms", "avg": 2500, "p99": 20 * ttft},
        "input_sequence_length": {"unit": "tokens", "avg": 1000},
        "output_sequence_length": {"unit": "tokens", "avg": 200},
        "input_config": config,
        **more,
    }


def phases(**load):
    warmup = {"name": "warmup", "kind": "warmup", "type": "concurrency", "concurrency": 1}
    return {"models": {"items": [{"name": "m"}]}, "phases": [warmup, {"name": "main", "kind": "profiling", **load}]}


def vllm(rate, tokens_in, tokens_out, **more):
    totals = {"total_input_tokens": 1200 * tokens_in, "total_output_tokens": 1200 * tokens_out}
    return {"request_rate": rate, "request_throughput": rate, "completed": 1200, "p99_ttft_ms": 90, **totals, **more}


@pytest.mark.parametrize(
    ("summary", "config"),
    [
        ("profile_export_genai_perf.json", lambda rate: {"request_rate": rate, "concurrency": None}),
        ("profile_export_genai_perf.json", lambda rate: {"perf_analyzer": {"stimulus": {"request_rate": rate}}}),
        ("profile_export_aiperf.json", lambda rate: {"loadgen": {"request_rate": rate, "concurrency": 64}}),
        ("profile_export_aiperf.json", lambda rate: phases(type="poisson", rate=rate)),
    ],
)
@pytest.mark.parametrize("slo", ["--ttft p99=200ms --tpot mean=12ms", "--e2e p99=4s"])
def test_a_folder_of_runs_by_aiperf_or_genai_perf(size, summary, config, slo):
    runs = {5: (5, 100), 10: (9.8, 190), 20: (19.9, 900)}
    reports = {f"rate{rate}/{summary}": nvidia(config(rate), *result) for rate, result in runs.items()}
    found = size(reports | {"rate5/inputs.json": {"data": []}}, f"--qps 98 --tokens 2000/200 {slo}")
    assert (found["replicaQps"], found["replicas"]) == (4.9, 20)


def test_aiperf_by_concurrency_with_errors_and_another_unit(size):
    seconds = {"time_to_first_token": {"unit": "sec", "p99": 0.19}}
    reports = {
        "a.json": nvidia(phases(concurrency=8), 4, **seconds),
        "b.json": nvidia(phases(concurrency=16), 8, error_request_count={"unit": "requests", "avg": 50}),
    }
    assert size(reports, "--qps 1 --ttft p99=200ms")["replicaQps"] == 4
    with pytest.raises(BulkheadError, match="190 ms; misses TTFT"):
        size({}, "--qps 1 --ttft p99=100ms")


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (nvidia(phases(rate=5), 5, was_cancelled=True), "cancelled"),
        (nvidia(phases(rate=5, rate_ramp={"duration": 30}), 5), "a ramp mixes"),
        (nvidia({"phases": [{"rate": 1}, {"rate": 2}]}, 5), "several phases"),
        (nvidia(phases(type="fixed_schedule"), 5), "no request rate or concurrency"),
        (nvidia(phases(rate=5), 5, request_latency={"unit": "ticks", "avg": 1}), "unit of time"),
        (vllm(5, 100, 0, p99_ttft_ms=None, p99_e2el_ms=30), "No stage reports TTFT p99.*--e2e"),
        (vllm(5, 100, 10, tp=4), "replica of 4 GPUs"),
    ],
)
def test_a_report_that_cannot_be_used(size, report, message):
    with pytest.raises(BulkheadError, match=message):
        size({"run.json": report}, "--qps 1 --ttft p99=1s")


def test_an_embedding_model_has_only_an_end_to_end_latency(size):
    reports = {f"{rate}.json": vllm(rate, 100, 0, p99_ttft_ms=None, p99_e2el_ms=rate / 2) for rate in (50, 100, 200)}
    assert size(reports, "--qps 500 --e2e p99=50ms")["replicas"] == 5


@pytest.mark.parametrize("prompt", ["prompt_len", "prompt_tokens"])
def test_inference_perf_before_and_after_it_renamed_the_prompts_length(size, prompt):
    successes = {
        "count": 6000,
        "latency": {"request_latency": {"p99": 1}},
        "throughput": {"requests_per_sec": 99},
        prompt: {"mean": 200},
        "output_len": {"mean": 64},
    }
    report = {"load_summary": {"requested_rate": 100}, "successes": successes}
    assert size({"stage_0.json": report}, "--qps 100 --tokens 2000/60 --e2e p99=1s")["replicas"] == 11


def test_sweeps_of_different_lengths_are_never_merged(size, tmp_path_factory):
    reports = {"all.json": [vllm(1, 8000, 200), vllm(2, 8000, 200), vllm(20, 128, 128), vllm(40, 128, 128)]}
    with pytest.raises(BulkheadError, match=r"2 sweeps.*8,000 in and 200 out; 128 in and 128 out.*--tokens 8000/200"):
        size(reports, "--qps 100 --ttft p99=500ms")
    assert size({}, "--qps 100 --ttft p99=500ms --tokens 100/100")["replicas"] == 3
    trace = tmp_path_factory.mktemp("trace") / "trace.csv"
    trace.write_text("time_ms,input_tokens,output_tokens\n" + "".join(f"{n * 10},6000,150\n" for n in range(100)))
    assert size({}, f"--trace {trace} --ttft p99=500ms")["replicas"] == 50
