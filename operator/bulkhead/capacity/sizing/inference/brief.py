"""What the user asks for: one SLA class and its apps. Flags and the file of apps both become a Brief."""

import re
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from bulkhead.api.base import LabelKey, LabelValue, Model, Name, PoolName, unique
from bulkhead.api.reservation import MAX_REPLICAS, Failover, Role, Unit
from bulkhead.capacity.sizing.inference.slo import Metric, Objective, parse_objective
from bulkhead.capacity.sizing.inference.tokens import Lengths, parse_mix
from bulkhead.capacity.tables.table import Reading, as_list
from bulkhead.files import values
from bulkhead.planner.records.controllers import Surge


def _rate(value: object) -> Fraction:
    if (rate := values.number(value)) <= 0:
        raise values.BadValue("must be above zero")
    return rate


def _headroom(value: object) -> Fraction:
    if (share := values.percentage(value)) < 0:
        raise values.BadValue("cannot be negative")
    return share


def _window(value: object) -> Fraction:
    if (seconds := values.duration(value)) < 1:
        raise values.BadValue("must be at least 1s")
    return seconds


def _objectives(metric: Metric) -> PlainValidator:
    def parse(value: object) -> tuple[Objective, ...]:
        texts = [f"{name}={limit}" for name, limit in value.items()] if isinstance(value, dict) else as_list(value)
        return tuple(parse_objective(metric, text) for text in texts)

    return PlainValidator(parse)


def _failover(value: object) -> object:
    """`node`, `replica=2` or `none`, beside the resource's own spelling."""
    if not isinstance(value, str):
        return value
    if value.strip().lower() in ("none", "0"):
        return {"unit": Unit.NODE, "count": 0}
    if not (found := re.fullmatch(r"(node|replica|zone)s?(?: *[=:] *(\d{1,9}))?", value.strip().lower())):
        raise values.BadValue(f"{values.quoted(value)} is not a failure. Write node=1, replica=2, zone=1 or none")
    return {"unit": found[1].title(), "count": int(found[2] or 1)}


def _surge(value: object) -> Surge:
    """A Deployment's maxSurge or maxUnavailable: `1` or `25%`."""
    text = str(value).strip()
    return Surge(values.whole(text.removesuffix("%")), text.endswith("%"))


Rate = Annotated[Fraction, PlainValidator(_rate)]
Count = Annotated[int, BeforeValidator(lambda value: values.whole(value))]


class Targets(Model):
    """The SLO and margins. They are set for the SLA class, and on an app where it differs."""

    ttft: Annotated[tuple[Objective, ...], _objectives(Metric.TTFT)] = ()
    tpot: Annotated[tuple[Objective, ...], _objectives(Metric.TPOT)] = ()
    e2e: Annotated[tuple[Objective, ...], _objectives(Metric.E2E), Field(alias="e2e")] = ()
    headroom: Annotated[Fraction, PlainValidator(_headroom)] = Fraction()
    window: Annotated[Fraction, PlainValidator(_window)] = Fraction(60)
    cold_start: Annotated[Fraction | None, PlainValidator(lambda value: values.duration(value))] = None

    @property
    def objectives(self) -> tuple[Objective, ...]:
        return (*self.ttft, *self.tpot, *self.e2e)


class App(Targets, Reading):
    """One workload: its demand, a replica's capacity, and how to read its trace."""

    name: PoolName
    role: Annotated[Role, BeforeValidator(lambda value: str(value).title())] = Role.SERVING
    qps: Rate | None = None
    trace: Path | None = None
    model: str | None = None
    """The served model whose history in Prometheus gives the demand and, unless one is stated, the capacity."""
    tokens: Annotated[Lengths | None, PlainValidator(parse_mix)] = None
    replica_qps: Rate | None = None
    benchmark: Annotated[tuple[Path, ...], BeforeValidator(as_list)] = ()
    replicas: Annotated[Count, Field(ge=1, le=MAX_REPLICAS)] | None = None
    gpus_per_replica: Annotated[Count, Field(ge=1, le=4096)] = 1
    surge: Annotated[Surge, PlainValidator(_surge)] = Surge()
    max_unavailable: Annotated[Surge, PlainValidator(_surge)] = Surge()
    full_surge: bool = False

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if sum(map(bool, (self.qps, self.trace, self.model, self.replicas))) != 1:
            raise ValueError("give exactly one of qps, trace, model and replicas")
        capacities = sum(map(bool, (self.replica_qps, self.benchmark, self.replicas)))
        if capacities > 1 or not (capacities or self.model):
            raise ValueError("give exactly one of replicaQps, benchmark and replicas")
        if self.tokens and not self.benchmark:
            raise ValueError("tokens is compared with a benchmark's lengths, so give a benchmark or leave it out")
        return self


class Brief(Targets):
    name: PoolName = "inference"
    namespaces: Annotated[tuple[Name, ...], BeforeValidator(as_list), unique()] = ("serving",)
    products: Annotated[tuple[LabelValue, ...], BeforeValidator(as_list), unique()] = ()
    fabric_label: LabelKey | None = None
    gpus_per_node: Annotated[Count, Field(ge=1, le=1024)] = 8
    failover: Annotated[Failover, BeforeValidator(_failover)] = Failover()
    zones: Annotated[Count, Field(ge=1, le=32)] = 3
    apps: Annotated[tuple[App, ...], Field(min_length=1, max_length=64), unique("name")]

    def settled(self, app: App) -> App:
        """The app with the class's targets where it sets none."""
        inherited = set(Targets.model_fields) - app.model_fields_set
        return app.model_copy(update={name: getattr(self, name) for name in inherited})

    def relative_to(self, folder: Path) -> Self:
        """Paths in a file of apps start from that file."""

        def moved(app: App) -> App:
            reports = tuple(folder / path for path in app.benchmark)
            return app.model_copy(update={"trace": app.trace and folder / app.trace, "benchmark": reports})

        return self.model_copy(update={"apps": tuple(map(moved, self.apps))})
