"""`bulkhead size inference`. The flags describe one app and its silent loads; a file describes several."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from bulkhead.api.reservation import Role
from bulkhead.capacity.pages.inference import as_json, page
from bulkhead.capacity.report import engines, served
from bulkhead.capacity.report.prometheus import Prometheus, millis
from bulkhead.capacity.report.traffic import Question
from bulkhead.capacity.sizing.inference import reservation
from bulkhead.capacity.sizing.inference.brief import App, Brief
from bulkhead.capacity.sizing.inference.trace import COLUMNS
from bulkhead.capacity.sizing.steps import Working
from bulkhead.capacity.tables.table import Reading
from bulkhead.cli import parsers
from bulkhead.cli.output import Format, Output
from bulkhead.cli.parsers import PROMETHEUS
from bulkhead.cli.size_tables import from_flags, given, reads_table
from bulkhead.cli.steps import Html, present
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.documents import read_document
from bulkhead.files.source import MIB

app = typer.Typer()

_DEMAND, _CAPACITY, _LOADS, _POOL = "Demand", "A replica", "Silent loads, as REPLICASxGPUS", "The reservation"


def _option(panel: str, metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def _silent_load(role: Role, text: str) -> App:
    if not (found := re.fullmatch(r"(\d{1,9})(?: *[x×*] *(\d{1,9}))?", text.strip().lower())):
        raise BulkheadError(
            f"--{role.lower()}: {values.quoted(text)} is not a load. Write 2x1 for 2 replicas of 1 GPU."
        )
    fields = {"name": role.lower(), "role": role, "replicas": found[1]} | given(gpus_per_replica=found[2])
    return from_flags(App, fields, role.lower())


def _app_from_flags(flags: Mapping[str, object], reading: Reading) -> App:
    if len(flags.keys() & {"qps", "trace", "model"}) != 1:
        raise BulkheadError(
            "give the demand as either --qps or --trace, read it with --prometheus, or give several apps with --file."
        )
    capacities = len(flags.keys() & {"replica_qps", "benchmark"})
    if capacities > 1 or not (capacities or "model" in flags):
        raise BulkheadError("give a replica's capacity as either --replica-qps or --benchmark.")
    if "tokens" in flags and "benchmark" not in flags:
        raise BulkheadError("--tokens is compared with the lengths of a --benchmark. Give one, or leave it out.")
    return from_flags(App, {"name": "serving", **flags}).model_copy(update=dict(reading))


def _brief(
    file: Path | None,
    one_app: Mapping[str, object],
    reading: Reading,
    shared: Mapping[str, object],
    loads: Mapping[Role, str | None],
) -> Brief:
    if file and (stated := [*one_app, *reading.headings, *reading.model_fields_set]):
        flag = stated[0].replace("_", "-")
        raise BulkheadError(f"--{flag} describes one app. With --file, set it on the app in the file.")
    if file:
        base = read_document(file, limit=MIB).parse(Brief).relative_to(file.parent)
    else:
        base = Brief(apps=(_app_from_flags(one_app, reading),))
    silent = [_silent_load(role, text) for role, text in loads.items() if text and text != "0"]
    flagged = from_flags(Brief, {**shared, "apps": [*base.apps, *silent]})
    return base.model_copy(update={name: getattr(flagged, name) for name in flagged.model_fields_set})


@app.command(context_settings={"allow_extra_args": True})
@reads_table(COLUMNS)
def inference(
    context: typer.Context,
    reading: Reading,
    qps: Annotated[str | None, _option(_DEMAND, "N", "Requests a second at the peak.")] = None,
    trace: Annotated[Path | None, _option(_DEMAND, "FILE", "Requests or rates, as CSV, JSON or Parquet.")] = None,
    window: Annotated[
        str | None, _option(_DEMAND, "TIME", "The trace's peak is its busiest window. 60s by default.")
    ] = None,
    headroom: Annotated[str | None, _option(_DEMAND, "10%", "Added to the peak. None by default.")] = None,
    tokens: Annotated[
        str | None, _option(_DEMAND, "IN/OUT", "A mean request's lengths, to compare with the benchmark's.")
    ] = None,
    file: Annotated[
        Path | None, _option(_DEMAND, "FILE", "Several apps of one SLA class, as YAML.", "--file", "-f")
    ] = None,
    url: Annotated[
        str | None, _option(PROMETHEUS, "URL", "Read demand and capacity from the engines' metrics.", "--prometheus")
    ] = None,
    models: Annotated[
        list[str] | None, _option(PROMETHEUS, "NAME", "Only this model or workload. Repeatable.", "--model")
    ] = None,
    start: Annotated[datetime | None, parsers.when("--from", "a week before --to")] = None,
    end: Annotated[datetime | None, parsers.when("--to", "now")] = None,
    metrics: Annotated[
        str | None, _option(PROMETHEUS, "SOURCE", "vllm, sglang or llm-d. By default, what is there.")
    ] = None,
    queries: Annotated[
        list[str] | None,
        _option(PROMETHEUS, "NAME=PROMQL", f"Replace one of {', '.join(engines.QUERIES)}. Repeatable.", "--query"),
    ] = None,
    labels: parsers.Labels = None,
    headers: parsers.Headers = None,
    replica_qps: Annotated[
        str | None, _option(_CAPACITY, "N", "Requests a second that it serves within the SLO.")
    ] = None,
    benchmark: Annotated[
        list[Path] | None,
        _option(
            _CAPACITY, "PATH", "A report or folder by vLLM, SGLang, GuideLLM, AIPerf or inference-perf. Repeatable."
        ),
    ] = None,
    ttft: Annotated[list[str] | None, _option(_CAPACITY, "p99=200ms", "SLO for the first token. Repeatable.")] = None,
    tpot: Annotated[list[str] | None, _option(_CAPACITY, "p95=50ms", "SLO for each later token. Repeatable.")] = None,
    e2e: Annotated[list[str] | None, _option(_CAPACITY, "p99=5s", "SLO for the whole answer. Repeatable.")] = None,
    cold_start: Annotated[
        str | None, _option(_CAPACITY, "TIME", "How long it takes to start. Adds warm replicas for the failover.")
    ] = None,
    gpus_per_replica: Annotated[int | None, _option(_CAPACITY, "N", "Its GPUs. By default as measured, or 1.")] = None,
    canary: Annotated[str | None, _option(_LOADS, "1x4", "Canary replicas.")] = None,
    evaluation: Annotated[str | None, _option(_LOADS, "1x2", "Evaluation replicas.", "--eval")] = None,
    embedding: Annotated[str | None, _option(_LOADS, "2x1", "Embedding replicas.")] = None,
    guard: Annotated[str | None, _option(_LOADS, "2x1", "Guard replicas.")] = None,
    surge: Annotated[
        str | None, _option(_POOL, "N", "The Deployment's maxSurge, like 1 or 25%. None by default.")
    ] = None,
    max_unavailable: Annotated[str | None, _option(_POOL, "N", "Its maxUnavailable. 0 by default.")] = None,
    full_surge: Annotated[
        bool | None, _option(_POOL, "", "Reserve all of --surge, not only what a rollout needs.", "--full-surge")
    ] = None,
    failover: Annotated[
        str | None, _option(_POOL, "UNIT=N", "node=1 (the default), replica=N, zone=N or none.")
    ] = None,
    zones: Annotated[int | None, _option(_POOL, "N", "The zones that the nodes are spread over. 3 by default.")] = None,
    gpus_per_node: Annotated[int | None, _option(_POOL, "N", "8 by default.")] = None,
    name: Annotated[str | None, _option(_POOL, "NAME", "Its name. inference by default.", "--name")] = None,
    namespace: Annotated[
        list[str] | None,
        _option(_POOL, "NAME", "A serving namespace. serving by default. Repeatable.", "--namespace", "-n"),
    ] = None,
    product: Annotated[
        list[str] | None, _option(_POOL, "SKU", "The GPU product that was measured. Repeatable.")
    ] = None,
    fabric_label: Annotated[
        str | None, _option(_POOL, "LABEL", "The node label that a multi-node replica stays within.")
    ] = None,
    output: Output = Format.TEXT,
    html: Html = None,
) -> None:
    """Size a reservation from peak demand and the SLO. With -o yaml, print it ready to apply."""
    if context.args:  # The shell expands `--benchmark results/*.json` into several words.
        if not benchmark:
            raise BulkheadError(f"unexpected argument {values.quoted(context.args[0])}. See --help.")
        benchmark += map(Path, context.args)
    if not url and any((models, start, end, metrics, queries, labels, headers)):
        raise BulkheadError("--model, --from, --to, --metrics, --query, --label and --header need --prometheus.")
    if file and models:
        raise BulkheadError("with --file, name each app's model in the file, and leave out --model.")
    one_app = given(
        model="any" if url and not file else None,
        tokens=tokens,
        qps=qps,
        trace=trace,
        replica_qps=replica_qps,
        benchmark=benchmark,
        gpus_per_replica=gpus_per_replica,
        surge=surge,
        max_unavailable=max_unavailable,
        full_surge=full_surge,
    )
    shared = given(
        window=window,
        headroom=headroom,
        ttft=ttft,
        tpot=tpot,
        e2e=e2e,
        cold_start=cold_start,
        failover=failover,
        zones=zones,
        gpus_per_node=gpus_per_node,
        name=name,
        namespaces=namespace,
        products=product,
        fabric_label=fabric_label,
    )
    loads = {Role.CANARY: canary, Role.EVAL: evaluation, Role.EMBEDDING: embedding, Role.GUARD: guard}
    brief, working = _brief(file, one_app, reading, shared, loads), Working()
    if url:
        last = end or parsers.instant("now")
        question = Question(
            start=millis(start or last - timedelta(days=7)),
            end=millis(last),
            models=models or (),
            labels=parsers.labels(labels),
            engine=engines.engine_named(metrics) if metrics else None,
            overrides=engines.parse_overrides(queries or []),
        )
        join = served.listed_workloads if file else served.every_workload
        sized = reservation.size(*join(brief, Prometheus(url, headers or ()), question, working))
        sized.working.warnings += working.warnings
    else:
        sized = reservation.size(brief)
    data = sized.reservation.manifest() if output is Format.YAML else as_json(sized)
    present(page(sized), output, html, data)
