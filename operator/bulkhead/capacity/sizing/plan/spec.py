"""The file that `size plan` reads."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from bulkhead.api.base import LabelKey, LabelValue, Model, Name, PoolName, unique
from bulkhead.api.lending import Lending
from bulkhead.capacity.products import only_match
from bulkhead.capacity.sizing import money
from bulkhead.capacity.sizing.buying.demand import yearly_growth
from bulkhead.capacity.sizing.buying.market import Contract, Market
from bulkhead.capacity.sizing.buying.orders import Ratio, parse_ratio
from bulkhead.capacity.sizing.inference.brief import Brief, Count
from bulkhead.capacity.tables.table import Reading, as_list
from bulkhead.errors import BulkheadError
from bulkhead.files import values

_USUAL_RATIOS = (parse_ratio("50/30/20"), parse_ratio("70/20/10"))


def _from_text(parser: Callable[[str], object]) -> PlainValidator:
    return PlainValidator(lambda value: parser(str(value)))


def _tokens(text: str) -> Fraction:
    if (tokens := values.scaled(text.upper())) < 1:
        raise values.BadValue("must be above zero. Write it like 90B or 500M")
    return tokens


def _share(text: str) -> Fraction:
    if not 0 <= (share := values.percentage(text)) <= 1:
        raise values.BadValue("must be from 0% to 100%")
    return share


def _start(text: str) -> datetime:
    if not 2000 <= (start := values.timestamp(text)).year < 2200:
        raise values.BadValue("the date is not between the years 2000 and 2200")
    return start


Price = Annotated[
    money.Quote, PlainValidator(lambda value: money.offer(str(value), "." if isinstance(value, float) else None))
]
Months = Annotated[int, _from_text(money.months)]
Share = Annotated[Fraction, _from_text(_share)]
Growth = Annotated[Fraction, _from_text(yearly_growth)]
Date = Annotated[datetime, _from_text(_start)]
Span = Annotated[timedelta, _from_text(lambda text: timedelta(seconds=int(values.period(text))))]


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
    reserved_upfront: Share = Fraction(0)
    owned_upfront: Share = Fraction(1)

    @property
    def currencies(self) -> list[str]:
        return [price.currency for price in (self.on_demand_price, self.reserved_price, self.owned_price) if price]

    @property
    def market(self) -> Market:
        size, owning = self.gpus_per_node, self.owned_price
        reserved = Contract(
            "reserved", self.reserved_price.per_gpu_hour(size), self.reserved_term, self.reserved_upfront
        )
        owned = Contract("owned", owning.per_gpu_hour(size), self.owned_term, self.owned_upfront) if owning else None
        return Market(self.on_demand_price.per_gpu_hour(size), reserved, owned, size)

    @model_validator(mode="after")
    def _has_clear_prices(self) -> Self:
        _ = self.market  # So that a price which is refused is reported with its line.
        return self


class Serving(Brief):
    """One SLA class, as `size inference --file` reads it."""

    gpu_model: str | None = None
    tokens_per_month: Annotated[Fraction, _from_text(_tokens)] | None = None

    @model_validator(mode="after")
    def _leaves_nodes_to_the_model(self) -> Self:
        if self.model_fields_set & {"products", "gpus_per_node"}:
            raise ValueError("in a plan, the product and gpusPerNode are set under gpuModels. Choose one with gpuModel")
        return self


class WorkSpec(Reading):
    """Training or data preparation: a list of jobs that recurs, or a history of usage."""

    gpu_model: str | None = None
    namespace: Name = "research"
    jobs: Path | None = None
    every: Span | None = None
    start: Date | None = None
    max_wait: Span | None = None
    usage: Path | None = None
    sum_repeats: bool = False
    zeros_are_gaps: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.jobs) == bool(self.usage):
            raise ValueError("give exactly one of jobs and usage")
        if self.jobs and not self.every:
            raise ValueError("a list of jobs needs how often such a list comes, like every: 7d")
        if self.jobs and (self.sum_repeats or self.zeros_are_gaps):
            raise ValueError("sumRepeats and zerosAreGaps are for usage, not jobs")
        if self.usage and (self.every or self.start or self.max_wait):
            raise ValueError("every, start and maxWait are for jobs, not usage")
        return self


class Reserve(Model):
    """GPUs that are held empty until a borrow opens them."""

    name: PoolName = "reserve"
    gpu_model: str | None = None
    gpus: Annotated[Count, Field(ge=1, le=50_000)]
    lending: Lending | None = None


class PlanSpec(Reading):
    """What needs GPUs, the prices on offer, and the file of commitments with how to read it."""

    start: Date = Field(default_factory=lambda: _start(f"{datetime.now(UTC):%F}"))
    region: str | None = None
    growth: Growth = Fraction()
    what_if: Annotated[tuple[Growth, ...], BeforeValidator(as_list), Field(max_length=8)] = ()
    max_bridge: Span = timedelta(days=60)
    owner: Annotated[str, Field(max_length=253)] | None = None
    rented_label: Annotated[tuple[LabelKey, LabelValue], BeforeValidator(values.pair)] = ("capacity", "rented")
    ratios: Annotated[tuple[Annotated[Ratio, _from_text(parse_ratio)], ...], Field(max_length=8)] = _USUAL_RATIOS
    gpu_models: Annotated[tuple[GpuModel, ...], Field(min_length=1, max_length=16), unique("product")]
    commitments: Path | None = None
    serving: Annotated[tuple[Serving, ...], Field(max_length=16), unique("name")] = ()
    training: Annotated[tuple[WorkSpec, ...], Field(max_length=16)] = ()
    data_preparation: Annotated[tuple[WorkSpec, ...], Field(max_length=16)] = ()
    strategic_reserve: Reserve | None = None

    @model_validator(mode="after")
    def _has_demand(self) -> Self:
        if not (self.serving or self.training or self.data_preparation or self.strategic_reserve):
            raise ValueError("nothing needs GPUs. Add serving, training, dataPreparation or strategicReserve")
        if self.rented_label[0].startswith("bulkhead.dev/"):
            raise ValueError("rentedLabel cannot be one of Bulkhead's own labels")
        return self

    def model_named(self, name: str | None, fix: str = "") -> GpuModel:
        """The GPU model that a name such as H100 fits. No name will do where there is only one."""
        models = {model.product: model for model in self.gpu_models}
        if not name and len(models) > 1:
            raise BulkheadError(f"the plan has several GPU models. Choose one with gpuModel: {', '.join(models)}.")
        if product := only_match(name, models) if name else min(models):
            return models[product]
        known = ", ".join(models)
        raise BulkheadError(f"the GPU model {values.quoted(name)} is none of those under gpuModels: {known}.{fix}")
