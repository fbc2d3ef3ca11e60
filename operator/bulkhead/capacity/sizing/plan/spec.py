"""The file that `size plan` reads."""

from collections.abc import Callable
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from bulkhead.api.base import LabelKey, LabelValue, Model, Name, PoolName, unique
from bulkhead.api.lending import Lending
from bulkhead.capacity.report.products import matching
from bulkhead.capacity.sizing import money
from bulkhead.capacity.sizing.inference.brief import Brief, Count, Where
from bulkhead.capacity.sizing.mix import compare
from bulkhead.capacity.sizing.mix.purchase import Layer, Market, Ratio
from bulkhead.errors import BulkheadError
from bulkhead.files import values

_SCALES = {"K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}
_USUAL_RATIOS = (compare.ratio("50/30/20"), compare.ratio("70/20/10"))


def _from_text(parser: Callable[[str], object]) -> PlainValidator:
    return PlainValidator(lambda value: parser(str(value)))


def _tokens(text: str) -> Fraction:
    scale = _SCALES.get(text.strip()[-1:].upper())
    if (tokens := values.number(text.strip()[:-1]) * scale if scale else values.number(text)) < 1:
        raise values.BadValue("must be above zero. Write it like 90B or 500M")
    return tokens


def _period(text: str) -> int:
    if not 1 <= (seconds := money.period(text)) <= 3650 * 86_400:
        raise values.BadValue(f"{values.quoted(text)} is not between a second and ten years")
    return int(seconds)


def _start(text: str) -> datetime:
    if not 2000 <= (start := values.timestamp(text)).year < 2200:
        raise values.BadValue("the date is not between the years 2000 and 2200")
    return start


def _today() -> datetime:
    return datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


Price = Annotated[
    money.Quote, PlainValidator(lambda value: money.offer(str(value), "." if isinstance(value, float) else None))
]
Months = Annotated[int, _from_text(money.months)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class GpuModel(Model):
    """A kind of node that can be bought, and its prices."""

    product: Annotated[LabelValue, Field(min_length=1)]
    gpus_per_node: Annotated[Count, Field(ge=1, le=128)] = 8
    fabric_label: LabelKey | None = None
    burst_pool: PoolName | None = None
    on_demand_price: Price
    reserved_price: Price
    owned_price: Price | None = None
    reserved_term: Months = 12
    owned_term: Months = 36

    @property
    def currencies(self) -> list[str]:
        return [each.currency for each in (self.on_demand_price, self.reserved_price, self.owned_price) if each]

    @property
    def market(self) -> Market:
        size = self.gpus_per_node
        reserved = Layer("reserved", self.reserved_price.per_gpu_hour(size), self.reserved_term)
        owned = Layer("owned", self.owned_price.per_gpu_hour(size), self.owned_term) if self.owned_price else None
        return Market(self.on_demand_price.per_gpu_hour(size), reserved, owned, size)


class Serving(Brief):
    """One SLA class, as `size inference --file` reads it."""

    gpu_model: str | None = None
    tokens_per_month: Annotated[Fraction, _from_text(_tokens)] | None = None

    @model_validator(mode="after")
    def _leaves_nodes_to_the_model(self) -> Self:
        if self.model_fields_set & {"products", "gpus_per_node"}:
            raise ValueError("in a plan, the product and gpusPerNode are set under gpuModels. Choose one with gpuModel")
        return self


class Work(Model):
    """Training or data preparation: a list of jobs that recurs, or a history of usage."""

    gpu_model: str | None = None
    namespace: Name = "research"
    day_first: bool | None = None
    jobs: Path | None = None
    every: Annotated[int, _from_text(_period)] | None = None
    start: Annotated[datetime, _from_text(_start)] | None = None
    usage: Path | None = None
    gpus_column: Names = ()
    time_column: str | None = None
    sum_repeats: bool = False
    zeros_are_gaps: bool = False
    where: Where = ()

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.jobs) == bool(self.usage):
            raise ValueError("give exactly one of jobs and usage")
        if self.jobs and not self.every:
            raise ValueError("a list of jobs needs how often such a list comes, like every: 7d")
        if self.jobs and any((self.gpus_column, self.time_column, self.sum_repeats, self.zeros_are_gaps)):
            raise ValueError("gpusColumn, timeColumn, sumRepeats and zerosAreGaps are for usage, not jobs")
        if self.usage and (self.every or self.start):
            raise ValueError("every and start are for jobs, not usage")
        return self


class Reserve(Model):
    """GPUs that are held empty until a borrow opens them."""

    name: PoolName = "reserve"
    gpu_model: str | None = None
    gpus: Annotated[Count, Field(ge=1, le=50_000)]
    lending: Lending | None = None


class PlanSpec(Model):
    """Everything that needs GPUs, what is already committed to, and the prices on offer."""

    start: Annotated[datetime, _from_text(_start)] = Field(default_factory=_today)
    region: str | None = None
    growth: Annotated[Fraction, _from_text(compare.yearly_growth)] = Fraction()
    ratios: Annotated[tuple[Annotated[Ratio, _from_text(compare.ratio)], ...], Field(max_length=8)] = _USUAL_RATIOS
    gpu_models: Annotated[tuple[GpuModel, ...], Field(min_length=1, max_length=16), unique("product")]
    commitments: Path | None = None
    day_first: bool | None = None
    serving: Annotated[tuple[Serving, ...], Field(max_length=16), unique("name")] = ()
    training: Annotated[tuple[Work, ...], Field(max_length=16)] = ()
    data_preparation: Annotated[tuple[Work, ...], Field(max_length=16)] = ()
    strategic_reserve: Reserve | None = None

    @model_validator(mode="after")
    def _has_demand(self) -> Self:
        if not (self.serving or self.training or self.data_preparation or self.strategic_reserve):
            raise ValueError("nothing needs GPUs. Add serving, training, dataPreparation or strategicReserve")
        return self

    def models_named(self, name: str | None) -> list[GpuModel]:
        """The GPU models that a name, such as H100, could be short for. No name could be any of them."""
        by_product = {each.product: each for each in self.gpu_models}
        return [by_product[each] for each in (matching(name, by_product) if name else by_product)]

    def model_named(self, name: str | None) -> GpuModel:
        if len(found := self.models_named(name)) == 1:
            return found[0]
        listed = ", ".join(each.product for each in found or self.gpu_models)
        if not name:
            raise BulkheadError(f"the plan has several GPU models. Choose one with gpuModel: {listed}.")
        fault = "could be several" if found else "is none"
        raise BulkheadError(f"the GPU model {values.quoted(name)} {fault} of those under gpuModels: {listed}.")
