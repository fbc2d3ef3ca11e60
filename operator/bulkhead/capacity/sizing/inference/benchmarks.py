"""Reads the reports of inference-perf, vLLM's and SGLang's serving benchmarks, GuideLLM, AIPerf and genai-perf."""

import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from math import isfinite, prod
from pathlib import Path

from bulkhead.capacity.sizing.inference.slo import Metric, Percentile, percentile_of
from bulkhead.capacity.sizing.inference.stage import Latency, Stage
from bulkhead.capacity.sizing.inference.tokens import Lengths
from bulkhead.files import values
from bulkhead.files.documents import read_document, read_documents
from bulkhead.files.fields import Fields
from bulkhead.files.source import MIB

LIMIT = 256 * MIB
_MS = Fraction(1, 1000)
_SETUP = {
    "GPU": ("gpu", "gpu_type", "gpu_name", "gpu_model", "accelerator", "hw", "hardware"),
    "TP": ("tp", "tp_size", "tensor_parallel", "tensor_parallel_size"),
    "PP": ("pp", "pp_size", "pipeline_parallel", "pipeline_parallel_size"),
    "DP": ("dp", "dp_size", "data_parallel", "data_parallel_size"),
    "width": ("gpus_per_replica", "num_gpus", "gpu_count"),
    "quantization": ("quantization",),
    "shared DP": ("enable_dp_attention",),
}
"""The usual names in vLLM's --metadata, SGLang's server_info, GuideLLM's labels and AIPerf's telemetry."""


def _setup(model: str, *places: Mapping[str, object]) -> dict[str, str]:
    """What these parts of a report say of the hardware, at any depth. The outermost mention counts."""
    stated, waiting = dict[str, str](), list(places)
    for place in waiting:
        for key, value in place.items():
            if isinstance(value, dict):
                waiting.append(value)
            elif value and isinstance(value, str | int | float):
                stated.setdefault(str(key).lower().replace("-", "_"), str(value).lower().removesuffix(".0"))
    setup = {name: stated[key] for name, keys in _SETUP.items() for key in reversed(keys) if key in stated}
    # With SGLang's data-parallel attention, the ranks are the tensor-parallel GPUs themselves.
    factors = ("TP", "PP") if setup.pop("shared DP", "") == "true" else ("TP", "PP", "DP")
    if widths := [int(setup[name]) for name in factors if setup.get(name, "").isdecimal()]:
        setup["width"] = str(prod(widths))
    return setup | ({"model": model} if model else {})


def _stated(fields: Fields, names: Mapping[str, str], unit: Fraction) -> dict[Percentile, Fraction]:
    """`names` leads from a statistic's plain name to its field."""
    wanted = {percentile_of(name): field for name, field in names.items() if name == "mean" or percentile_of(name)}
    return {rank: fields.amount(field) * unit for rank, field in wanted.items() if fields.get(field) is not None}


def _inference_perf(report: Fields, path: Path) -> Stage:
    """A stage's report names no model. The config.yaml that the tool saves beside it does."""
    beside = path.with_name(path.name.rpartition("stage_")[0] + "config.yaml")
    config = Fields.of(read_document(beside)) if beside.is_file() else report
    load, successes = report.within("load_summary"), report.within("successes")
    latency = successes.within("latency")

    def read(name: str) -> Latency:
        fields = latency.within(name)
        return Latency(_stated(fields, {str(name): name for name in fields.data}, Fraction(1)))

    def mean(*names: str) -> Fraction | None:
        return next(filter(None, (successes.within(name).number("mean") for name in names)), None)

    clients, completed = load.optional("concurrency"), successes.optional("count")
    return Stage(
        asked=None if clients else load.amount("requested_rate"),
        clients=clients,
        served=Fraction() if completed == 0 else successes.within("throughput").amount("requests_per_sec"),
        completed=completed or 0,
        failed=report.within("failures").optional("count") or 0,
        client_wait=Fraction() if clients else load.within("schedule_delay").number("mean") or Fraction(),
        latency={
            Metric.TTFT: read("time_to_first_token"),
            Metric.TPOT: read("time_per_output_token"),
            Metric.E2E: read("request_latency"),
        },
        tokens=Lengths(mean("prompt_len", "prompt_tokens"), mean("output_len", "output_tokens")),
        setup=_setup(config.within("server").word("model_name"), report.data, config.data),
    )


def _vllm_samples(report: Fields) -> dict[Metric, list[float]]:
    """Each successful request's latencies, which vLLM saves with --save-detailed."""
    failed = {index for index, error in enumerate(report.items("errors")) if error}
    try:
        firsts = [float(ttft) for index, ttft in enumerate(report.items("ttfts")) if index not in failed]
        gaps = enumerate(zip(report.items("itls"), report.items("output_lens"), strict=False))
        later = [sum(itl) / (tokens - 1) for index, (itl, tokens) in gaps if index not in failed and tokens > 1]
        answers = enumerate(zip(report.items("ttfts"), report.items("itls"), strict=False))
        whole = [float(first) + sum(itl) for index, (first, itl) in answers if index not in failed]
        if all(isfinite(seconds) for seconds in (*firsts, *later, *whole)):
            return {Metric.TTFT: firsts, Metric.TPOT: later, Metric.E2E: whole}
    except (TypeError, ValueError, OverflowError):
        pass
    raise report.error("ttfts", "this, itls and output_lens must hold numbers. Use the report as vLLM wrote it.")


def _vllm(report: Fields) -> Stage:
    """SGLang's benchmark began as a copy of vLLM's. Its older releases state no throughput of requests."""
    samples = _vllm_samples(report)

    def read(metric: Metric) -> Latency:
        suffix = re.compile("_(e2el|e2e_latency)_ms$" if metric is Metric.E2E else f"_{metric.lower()}_ms$")
        names = {suffix.sub("", key): key for key in map(str, report.data) if suffix.search(key)}
        return Latency(_stated(report, names, _MS), samples[metric])

    def per_request(total: str) -> Fraction | None:
        return Fraction(tokens, completed) if completed and (tokens := report.optional(total, most=2**63)) else None

    completed = int(report.amount("completed"))
    sent = report.optional("num_prompts") or max(len(report.items("errors")), completed)
    clients, unpaced = report.optional("max_concurrency"), report.word("request_rate").startswith("inf")
    if report.get("ramp_up_strategy"):
        raise report.error("ramp_up_strategy", "a ramp mixes many rates in one result. Run one benchmark a rate.")
    server, served = report.within("server_info"), report.number("request_throughput")
    # Behind SGLang's router, the prefill and decode servers together are the replica.
    setups = [_setup(part.word("model_path"), part.data) for part in (*server.each("decode"), *server.each("prefill"))]
    width = sum(int(setup.get("width", 1)) for setup in setups)
    whole = _setup(report.word("model_id") or server.word("model_path"), report.data)
    return Stage(
        asked=None if unpaced else report.amount("request_rate"),
        clients=clients if unpaced and clients and clients < sent else None,
        served=Fraction(completed) / (report.amount("duration") or 1) if served is None else served,
        completed=completed,
        failed=max(sent - completed, 0),
        latency={metric: read(metric) for metric in Metric},
        tokens=Lengths(per_request("total_input_tokens"), per_request("total_output_tokens")),
        setup=whole | setups[0] | {"width": str(width)} if setups else whole,
    )


def _guidellm(run: Fields, report: Fields) -> Stage:
    metrics, setup = run.within("metrics"), run.within("config", "args")
    strategy = setup.within("strategy")
    totals = (metrics if metrics.get("request_totals") else run).within("request_totals")

    def successful(name: str) -> Fields:
        return metrics.within(name).within("successful")

    def read(name: str, unit: Fraction = _MS) -> Latency:
        summary, ranks = successful(name), successful(name).within("percentiles")
        # GuideLLM writes the digits after the point: p999 is the 99.9th percentile, and p001 the 0.1th.
        names = {f"{name[:3]}.{name[3:]}".rstrip("."): name for name in map(str, ranks.data)}
        return Latency(
            _stated(summary, {name: name for name in ("mean", "median", "max")}, unit) | _stated(ranks, names, unit)
        )

    kind = strategy.word("type_", "kind")
    asked = strategy.amount("rate") if kind in ("constant", "poisson") else None
    late = run.within("scheduler_metrics", "run_stats").number(
        "request_targeted_start_delay_avg", "request_start_time_targeted_delay_avg"
    )
    model = setup.within("backend").word("model") or run.within("worker").word("backend_model")
    return Stage(
        asked=asked,
        clients=1 if kind == "synchronous" else strategy.size("streams") if kind == "concurrent" else None,
        served=successful("requests_per_second").amount("mean"),
        completed=totals.optional("successful") or 0,
        failed=totals.optional("errored") or 0,
        client_wait=late if asked and late else Fraction(),
        latency={
            Metric.TTFT: read("time_to_first_token_ms"),
            Metric.TPOT: read("time_per_output_token_ms"),
            Metric.E2E: read("request_latency", Fraction(1)),
        },
        tokens=Lengths(
            successful("prompt_token_count").number("mean"), successful("output_token_count").number("mean")
        ),
        setup=_setup(model, run.data, report.data),
    )


def _aiperf_load(config: Fields) -> Fields:
    """The settings that hold the rate or the concurrency, which each generation of the tool keeps elsewhere."""
    phases = [phase for phase in config.each("phases") if phase.word("kind", "name") != "warmup"]
    if len(phases) > 1:
        raise config.error("phases", "several phases mix their loads in one result. Run one benchmark a rate.")
    places = (*phases, config.within("loadgen"), config.within("perf_analyzer").within("stimulus"), config)
    load = next((place for place in places if place.number("rate", "request_rate", "concurrency")), None)
    if load is None:
        raise config.document.error("it names no request rate or concurrency. Run it with --request-rate.", config.path)
    for name in ("rate_ramp", "concurrency_ramp", "request_rate_ramp_duration", "concurrency_ramp_duration"):
        if load.get(name):
            raise load.error(name, "a ramp mixes many rates in one result. Run one benchmark a rate.")
    return load


def _aiperf(report: Fields) -> Stage:
    """AIPerf keeps the format of genai-perf. Their inter-token latency is each request's mean, which is TPOT."""

    def read(name: str) -> Latency:
        fields = report.within(name)
        if fields.data and fields.word("unit") not in values.SECONDS:
            raise fields.error("unit", "expected a unit of time, like ms.")
        names = {"mean": "avg", **{str(name): name for name in fields.data}}
        return Latency(_stated(fields, names, values.SECONDS.get(fields.word("unit"), _MS)))

    def mean(name: str) -> Fraction | None:
        return report.within(name).number("avg")

    config, throughput = report.within("input_config"), report.within("request_throughput")
    if report.flag("was_cancelled") or report.flag("is_complete") is False:
        raise report.document.error("this run was cancelled or did not finish. Leave it out, or run it again.")
    if throughput.data and throughput.word("unit") not in ("requests/sec", "requests/s", "req/s"):
        raise throughput.error("unit", "expected requests/sec.")
    load = _aiperf_load(config)
    asked = load.number("rate", "request_rate")
    models = [
        *config.items("model_names"),
        *config.within("endpoint").items("model_names"),
        *(item.word("name") for item in config.within("models").each("items")),
    ]
    return Stage(
        asked=asked,
        clients=None if asked else load.size("concurrency"),
        served=throughput.amount("avg") if throughput.data else Fraction(),
        completed=int(mean("request_count") or 0),
        failed=int(mean("error_request_count") or 0),
        latency={
            Metric.TTFT: read("time_to_first_token"),
            Metric.TPOT: read("inter_token_latency"),
            Metric.E2E: read("request_latency"),
        },
        tokens=Lengths(mean("input_sequence_length"), mean("output_sequence_length")),
        setup=_setup(", ".join(map(str, models)).lower(), report.data),
    )


def stages_in(path: Path) -> Iterator[Stage]:
    for document in read_documents(path, limit=LIMIT):
        for data in document.data if isinstance(document.data, list) else [document.data]:
            report = Fields(document, data if isinstance(data, dict) else {})
            # inference-perf's summary of all stages names no load, and is passed over.
            if {"requested_rate", "concurrency"} & set(report.within("load_summary").data):
                yield _inference_perf(report, path)
            elif "input_config" in report.data or isinstance(report.get("request_throughput"), dict):
                yield _aiperf(report)
            elif {"request_throughput", "request_rate"} & set(report.data):
                yield _vllm(report)
            else:
                yield from (_guidellm(run, report) for run in report.each("benchmarks"))
