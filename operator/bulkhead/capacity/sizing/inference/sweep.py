"""Reads the stages of a load test from the reports of inference-perf, vLLM's serving benchmark and GuideLLM."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, isfinite
from pathlib import Path

from bulkhead.capacity.sizing.inference.slo import Metric, Percentile, percentile_of
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import read_documents
from bulkhead.files.fields import Fields
from bulkhead.files.source import MIB

LIMIT = 256 * MIB
MOST_STAGES = 1000
_MS = Fraction(1, 1000)


@dataclass(frozen=True)
class Latency:
    """In seconds: the statistics that a report states, and each request's own value where it has them."""

    stated: Mapping[Percentile, Fraction]
    samples: Sequence[float] = ()

    def at(self, percentile: Percentile) -> tuple[Percentile, Fraction] | None:
        """The percentile, or failing that the next one up, which bounds it."""
        if percentile in self.stated:
            return percentile, self.stated[percentile]
        if percentile is None:
            return None
        if self.samples:
            return percentile, Fraction(str(sorted(self.samples)[ceil(len(self.samples) * percentile / 100) - 1]))
        above = min((each for each in self.stated if each is not None and each > percentile), default=None)
        return None if above is None else (above, self.stated[above])


@dataclass(frozen=True)
class Stage:
    """One level of load: a rate of arrivals, a number of clients that each wait for their answer, or neither."""

    source: str
    model: str
    asked: Fraction | None
    clients: int | None
    served: Fraction
    completed: int
    failed: int
    client_wait: Fraction
    """The mean seconds by which requests left the load generator late, which no latency includes."""
    latency: Mapping[Metric, Latency]
    input_tokens: Fraction | None
    output_tokens: Fraction | None
    whole_request: Fraction | None = None
    """The mean seconds from a request's start to its last token."""

    def mean(self, metric: Metric) -> Fraction | None:
        return self.latency[metric].stated.get(None)


def _stated(fields: Fields, names: Mapping[str, str], unit: Fraction) -> dict[Percentile, Fraction]:
    """`names` leads from a statistic's plain name to its field."""
    wanted = {percentile_of(name): field for name, field in names.items() if name == "mean" or percentile_of(name)}
    return {each: fields.amount(field) * unit for each, field in wanted.items() if fields.get(field) is not None}


def _inference_perf(report: Fields) -> Stage:
    load, successes = report.within("load_summary"), report.within("successes")
    latency = successes.within("latency")

    def read(name: str) -> Latency:
        fields = latency.within(name)
        return Latency(_stated(fields, {str(each): each for each in fields.data}, Fraction(1)))

    clients, completed = load.optional("concurrency"), successes.optional("count")
    return Stage(
        source=report.document.file,
        model="",
        asked=None if clients else load.amount("requested_rate"),
        clients=clients,
        served=Fraction() if completed == 0 else successes.within("throughput").amount("requests_per_sec"),
        completed=completed or 0,
        failed=report.within("failures").optional("count") or 0,
        client_wait=Fraction() if clients else load.within("schedule_delay").number("mean") or Fraction(),
        latency={Metric.TTFT: read("time_to_first_token"), Metric.TPOT: read("time_per_output_token")},
        input_tokens=successes.within("prompt_len").number("mean"),
        output_tokens=successes.within("output_len").number("mean"),
        whole_request=latency.within("request_latency").number("mean"),
    )


def _vllm_samples(report: Fields) -> dict[Metric, list[float]]:
    """Each successful request's latencies, which vLLM saves with --save-detailed."""
    failed = {index for index, error in enumerate(report.items("errors")) if error}
    try:
        firsts = [float(each) for index, each in enumerate(report.items("ttfts")) if index not in failed]
        gaps = enumerate(zip(report.items("itls"), report.items("output_lens"), strict=False))
        later = [sum(each) / (tokens - 1) for index, (each, tokens) in gaps if index not in failed and tokens > 1]
        if all(isfinite(each) for each in (*firsts, *later)):
            return {Metric.TTFT: firsts, Metric.TPOT: later}
    except (TypeError, ValueError, OverflowError):
        pass
    raise report.error("ttfts", "this, itls and output_lens must hold numbers. Use the report as vLLM wrote it.")


def _vllm(report: Fields) -> Stage:
    samples = _vllm_samples(report)

    def read(metric: Metric) -> Latency:
        suffix = f"_{metric.lower()}_ms"
        names = {each.removesuffix(suffix): each for each in map(str, report.data) if each.endswith(suffix)}
        return Latency(_stated(report, names, _MS), samples[metric])

    def per_request(total: str) -> Fraction | None:
        return Fraction(tokens, completed) if completed and (tokens := report.optional(total, most=2**63)) else None

    completed = int(report.amount("completed"))
    sent = report.optional("num_prompts") or completed
    clients, unpaced = report.optional("max_concurrency"), report.word("request_rate").startswith("inf")
    if report.get("ramp_up_strategy"):
        raise report.error("ramp_up_strategy", "a ramp mixes many rates in one result. Run one benchmark a rate.")
    return Stage(
        source=report.document.file,
        model=report.word("model_id"),
        asked=None if unpaced else report.amount("request_rate"),
        clients=clients if unpaced and clients and clients < sent else None,
        served=report.amount("request_throughput"),
        completed=completed,
        failed=max(sent - completed, 0),
        client_wait=Fraction(),
        latency={metric: read(metric) for metric in Metric},
        input_tokens=per_request("total_input_tokens"),
        output_tokens=per_request("total_output_tokens"),
    )


def _guidellm(run: Fields) -> Stage:
    metrics, setup = run.within("metrics"), run.within("config", "args")
    strategy = setup.within("strategy")
    totals = (metrics if metrics.get("request_totals") else run).within("request_totals")

    def successful(name: str) -> Fields:
        return metrics.within(name).within("successful")

    def read(name: str) -> Latency:
        summary, ranks = successful(name), successful(name).within("percentiles")
        # GuideLLM writes the digits after the point: p999 is the 99.9th percentile, and p001 the 0.1th.
        names = {f"{each[:3]}.{each[3:]}".rstrip("."): each for each in map(str, ranks.data)}
        return Latency(
            _stated(summary, {each: each for each in ("mean", "median", "max")}, _MS) | _stated(ranks, names, _MS)
        )

    kind = strategy.word("type_", "kind")
    asked = strategy.amount("rate") if kind in ("constant", "poisson") else None
    late = run.within("scheduler_metrics", "run_stats").number(
        "request_targeted_start_delay_avg", "request_start_time_targeted_delay_avg"
    )
    return Stage(
        source=run.document.file,
        model=setup.within("backend").word("model") or run.within("worker").word("backend_model"),
        asked=asked,
        clients=1 if kind == "synchronous" else strategy.size("streams") if kind == "concurrent" else None,
        served=successful("requests_per_second").amount("mean"),
        completed=totals.optional("successful") or 0,
        failed=totals.optional("errored") or 0,
        client_wait=late if asked and late else Fraction(),
        latency={Metric.TTFT: read("time_to_first_token_ms"), Metric.TPOT: read("time_per_output_token_ms")},
        input_tokens=successful("prompt_token_count").number("mean"),
        output_tokens=successful("output_token_count").number("mean"),
        whole_request=successful("request_latency").number("mean"),
    )


def _stages_in(path: Path) -> Iterator[Stage]:
    for document in read_documents(path, limit=LIMIT):
        for data in document.data if isinstance(document.data, list) else [document.data]:
            report = Fields(document, data if isinstance(data, dict) else {})
            # inference-perf's summary of all stages names no load, and is passed over.
            if {"requested_rate", "concurrency"} & set(report.within("load_summary").data):
                yield _inference_perf(report)
            elif "request_throughput" in report.data:
                yield _vllm(report)
            else:
                yield from map(_guidellm, report.each("benchmarks"))


def _reports(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (each for each in path.glob("*") if each.suffix.lower() in (".json", ".jsonl") and each.is_file())
    return sorted(each for each in found if not each.name.startswith((".", "per_request")))


def read_sweep(paths: Sequence[Path]) -> list[Stage]:
    """The stages in these files and folders, which must all be of one model."""
    stages: list[Stage] = []
    for path in dict.fromkeys(paths):
        before = len(stages)
        for stage in (stage for report in _reports(path) for stage in _stages_in(report)):
            stages.append(stage)
            if len(stages) > MOST_STAGES:
                raise BulkheadError(f"the sweep has more than the limit of {MOST_STAGES} stages. Pass one sweep.")
        if len(stages) == before:
            raise BulkheadError(
                f"{path} holds no benchmark stage. Pass inference-perf's stage_N_lifecycle_metrics.json files, "
                "the results of `vllm bench serve --save-result`, GuideLLM's JSON report, or the folder they are in."
            )
    if len(models := sorted({each.model for each in stages} - {""})) > 1:
        raise BulkheadError(f"the sweep mixes the models {' and '.join(models[:2])}. Pass the reports of one.")
    return stages
