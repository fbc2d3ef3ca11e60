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


def sglang(rate, **server):
    latencies = {"p99_ttft_ms": 90, "p99_e2e_latency_ms": 900, "mean_e2e_latency_ms": 500}
    return {
        "request_rate": rate,
        "completed": 300 * rate,
        "duration": 300.0,
        **latencies,
        "server_info": server or None,
    }


def guidellm(rate, **labels):
    metrics = {
        "requests_per_second": {"successful": {"mean": rate}},
        "time_to_first_token_ms": {"successful": {"percentiles": {"p99": 90}}},
        "request_totals": {"successful": 600},
    }
    run = {"config": {"strategy": {"type_": "constant", "rate": rate}}, "metrics": metrics}
    return {"config": {"metadata": {"labels": labels}}, "benchmarks": [run]}


def with_telemetry(rate, gpu):
    endpoints = {"localhost:9400": {"gpus": {"gpu_0": {"gpu_name": gpu}}}}
    return nvidia(phases(rate=rate), rate, telemetry_data={"endpoints": endpoints})


@pytest.mark.parametrize(
    ("report", "width"),
    [
        (sglang(10, tp_size=8, pp_size=1, dp_size=1), 8),
        (sglang(10, tp_size=2, dp_size=2, enable_dp_attention=False), 4),
        (sglang(10, tp_size=8, dp_size=8, enable_dp_attention=True), 8),
        (sglang(10, prefill=[{"tp_size": 2}, {"tp_size": 2}], decode=[{"tp_size": 4}]), 8),
        (vllm(10, 100, 10, tp="4", pp="2"), 8),
        (vllm(10, 100, 10, num_gpus="2"), 2),
        (guidellm(10, tensor_parallel_size="4"), 4),
    ],
)
def test_a_report_gives_the_width_of_a_replica_and_of_its_canary(size, report, width):
    flags = "--qps 100 --ttft p99=200ms --canary 1"
    for stated in ("", f" --gpus-per-replica {width}"):
        assert [app["gpus"] for app in size({"run.json": report}, flags + stated)["apps"]] == [10 * width, width]
    for wrong in (1, 16):
        with pytest.raises(BulkheadError, match=f"replica of {width} GPUs, and --gpus-per-replica says {wrong}"):
            size({}, f"{flags} --gpus-per-replica {wrong}")


@pytest.mark.parametrize(("flag", "warned"), [("", True), ("--gpus-per-replica 1", False)])
def test_a_width_that_is_assumed_is_named(size, flag, warned):
    found = size({"old.jsonl": sglang(10)}, f"--qps 100 --e2e p99=1s {flag}")
    assert (found["workloadGpus"], any("so 1 is assumed" in each for each in found["warnings"])) == (10, warned)


@pytest.mark.parametrize(
    ("one", "other", "what"),
    [
        (sglang(5, model_path="a"), sglang(9, model_path="b"), "model a and model b"),
        (sglang(5, tp_size=4), sglang(9, tp_size=8), "TP 4 and TP 8"),
        (sglang(5, quantization="fp8"), sglang(9, quantization="awq"), "quantization"),
        (guidellm(5, gpu="H100"), guidellm(9, gpu="L4"), "GPU h100 and GPU l4"),
        (with_telemetry(5, "NVIDIA H100 PCIe"), with_telemetry(9, "NVIDIA H100 80GB HBM3"), "GPU"),
    ],
)
def test_unlike_runs_are_never_merged(size, one, other, what):
    with pytest.raises(BulkheadError, match=f"the sweep mixes {what}"):
        size({"a.json": one, "b.json": other}, "--qps 1 --ttft p99=1s")


def test_two_names_of_one_gpu_are_one_sweep(size):
    reports = {"a.json": guidellm(5, gpu="H100"), "b.json": guidellm(9, gpu="H100 SXM")}
    assert size(reports, "--qps 1 --ttft p99=1s")["replicaQps"] == 9


def test_inference_perfs_model_is_in_the_config_beside_its_stages(size):
    successes = {"count": 600, "latency": {"request_latency": {"p99": 1}}, "throughput": {"requests_per_sec": 9}}
    reports = {}
    for model in "ab":
        reports[f"{model}_stage_0.json"] = {"load_summary": {"requested_rate": 9}, "successes": successes}
        reports[f"{model}_config.yaml"] = {"server": {"model_name": model}}
    with pytest.raises(BulkheadError, match="mixes model a and model b"):
        size(reports, "--qps 1 --e2e p99=1s")


@pytest.mark.parametrize(("slo", "qps"), [("p99=60ms", 10), ("p99=200ms", 39.6), ("p99=10s", 39.6)])
def test_a_stage_that_queues_in_the_client_never_counts_however_good_its_latency(size, slo, qps):
    stages = [(10, 10, 0.05, 0), (40, 39.6, 0.15, 0), (60, 58, 0.19, 4), (90, 58, 0.18, 40)]
    reports = {
        f"stage_{number}_lifecycle_metrics.json": {
            "load_summary": {"requested_rate": asked, "schedule_delay": {"mean": wait}},
            "successes": {
                "count": 60 * asked,
                "latency": {"time_to_first_token": {"p99": ttft}},
                "throughput": {"requests_per_sec": served},
            },
        }
        for number, (asked, served, ttft, wait) in enumerate(stages)
    }
    assert size(reports, f"--qps 1 --ttft {slo}")["replicaQps"] == qps
