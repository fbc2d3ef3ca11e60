"""`bulkhead size inference`. The flags describe one app and its silent loads; a file describes several."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
import typer
from pydantic.alias_generators import to_camel, to_snake

from bulkhead.api.reservation import Role
from bulkhead.capacity.pages.inference import as_json, page
from bulkhead.capacity.sizing.inference import reservation
from bulkhead.capacity.sizing.inference.brief import App, Brief
from bulkhead.cli.output import Format, Output
from bulkhead.cli.parsers import DayFirst, Where
from bulkhead.cli.steps import Html, present
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.documents import plainly, read_document
from bulkhead.files.source import MIB

app = typer.Typer()

M = TypeVar("M", bound=pydantic.BaseModel)

_DEMAND, _CAPACITY, _LOADS, _POOL = "Demand", "A replica", "Silent loads, as REPLICASxGPUS", "The reservation"
_FLAGS = {"namespaces": "namespace", "products": "product", "apps": "file"}


def _option(panel: str, metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def _given(**flags: object) -> dict[str, object]:
    return {to_camel(name): value for name, value in flags.items() if value not in (None, [])}


def _from_flags(model: type[M], flags: Mapping[str, object], flag: str | None = None) -> M:
    try:
        return model.model_validate(flags)
    except pydantic.ValidationError as invalid:
        fault = invalid.errors()[0]
        name = flag or to_snake(str(fault["loc"][0])).replace("_", "-")
        raise BulkheadError(f"--{_FLAGS.get(name, name)}: {plainly(fault)}") from None


def _silent_load(role: Role, text: str, gpus: int) -> App:
    if not (found := re.fullmatch(r"(\d{1,9})(?: *[x×*] *(\d{1,9}))?", text.strip().lower())):
        raise BulkheadError(
            f"--{role.lower()}: {values.quoted(text)} is not a load. Write 2x1 for 2 replicas of 1 GPU."
        )
    fields = {"name": role.lower(), "role": role, "replicas": found[1], "gpusPerReplica": found[2] or gpus}
    return _from_flags(App, fields, role.lower())


def _app_from_flags(flags: Mapping[str, object]) -> App:
    if ("qps" in flags) == ("trace" in flags):
        raise BulkheadError("give the demand as either --qps or --trace, or several apps with --file.")
    if ("replicaQps" in flags) == ("benchmark" in flags):
        raise BulkheadError("give a replica's capacity as either --replica-qps or --benchmark.")
    return _from_flags(App, {"name": "serving", **flags})


def _brief(
    file: Path | None, one_app: Mapping[str, object], shared: Mapping[str, object], loads: Mapping[Role, str | None]
) -> Brief:
    if file and one_app:
        flag = to_snake(next(iter(one_app))).replace("_", "-")
        raise BulkheadError(f"--{flag} describes one app. With --file, set it on the app in the file.")
    if file:
        base = read_document(file, limit=MIB).parse(Brief).relative_to(file.parent)
    else:
        base = Brief(apps=(_app_from_flags(one_app),))
    # A canary is a copy of the model that it tests. The other loads are small models.
    sizes = {Role.CANARY: base.apps[0].gpus_per_replica}
    silent = [_silent_load(role, text, sizes.get(role, 1)) for role, text in loads.items() if text and text != "0"]
    flagged = _from_flags(Brief, {**shared, "apps": [*base.apps, *silent]})
    return base.model_copy(update={name: getattr(flagged, name) for name in flagged.model_fields_set})


@app.command(context_settings={"allow_extra_args": True})
def inference(
    context: typer.Context,
    qps: Annotated[str | None, _option(_DEMAND, "N", "Requests a second at the peak.")] = None,
    trace: Annotated[Path | None, _option(_DEMAND, "FILE", "Requests or rates, as CSV, JSON or Parquet.")] = None,
    window: Annotated[
        str | None, _option(_DEMAND, "TIME", "The trace's peak is its busiest window. 60s by default.")
    ] = None,
    time_unit: Annotated[
        str | None, _option(_DEMAND, "s|ms|us", "For a trace whose times count from its start.")
    ] = None,
    rate_column: Annotated[str | None, _option(_DEMAND, "NAME", "The trace's column of requests a second.")] = None,
    where: Where = None,
    day_first: DayFirst = None,
    headroom: Annotated[str | None, _option(_DEMAND, "10%", "Added to the peak. None by default.")] = None,
    file: Annotated[
        Path | None, _option(_DEMAND, "FILE", "Several apps of one SLA class, as YAML.", "--file", "-f")
    ] = None,
    replica_qps: Annotated[
        str | None, _option(_CAPACITY, "N", "Requests a second that it serves within the SLO.")
    ] = None,
    benchmark: Annotated[
        list[Path] | None,
        _option(_CAPACITY, "PATH", "A sweep by inference-perf, vLLM or GuideLLM: a report or a folder. Repeatable."),
    ] = None,
    ttft: Annotated[list[str] | None, _option(_CAPACITY, "p99=200ms", "SLO for the first token. Repeatable.")] = None,
    tpot: Annotated[list[str] | None, _option(_CAPACITY, "p95=50ms", "SLO for each later token. Repeatable.")] = None,
    gpus_per_replica: Annotated[int | None, _option(_CAPACITY, "N", "Its GPUs. 1 by default.")] = None,
    canary: Annotated[str | None, _option(_LOADS, "1x4", "Canary replicas.")] = None,
    evaluation: Annotated[str | None, _option(_LOADS, "1x2", "Evaluation replicas.", "--eval")] = None,
    embedding: Annotated[str | None, _option(_LOADS, "2x1", "Embedding replicas.")] = None,
    guard: Annotated[str | None, _option(_LOADS, "2x1", "Guard replicas.")] = None,
    surge: Annotated[
        int | None, _option(_POOL, "N", "Extra replicas during a rolling update. None by default.")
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
    one_app = _given(
        qps=qps,
        trace=trace,
        time_unit=time_unit,
        rate_column=rate_column,
        where=where,
        day_first=day_first,
        replica_qps=replica_qps,
        benchmark=benchmark,
        gpus_per_replica=gpus_per_replica,
        surge=surge,
    )
    shared = _given(
        window=window,
        headroom=headroom,
        ttft=ttft,
        tpot=tpot,
        failover=failover,
        zones=zones,
        gpus_per_node=gpus_per_node,
        name=name,
        namespaces=namespace,
        products=product,
        fabric_label=fabric_label,
    )
    loads = {Role.CANARY: canary, Role.EVAL: evaluation, Role.EMBEDDING: embedding, Role.GUARD: guard}
    sized = reservation.size(_brief(file, one_app, shared, loads))
    data = sized.reservation.manifest() if output is Format.YAML else as_json(sized)
    present(page(sized), output, html, data)
