"""Which of the commitments in a prices file a plan can count on."""

from collections.abc import Collection
from dataclasses import dataclass

from bulkhead.capacity.report.prices import Commitment, Prices
from bulkhead.capacity.report.prometheus import millis
from bulkhead.capacity.sizing.money import cents
from bulkhead.capacity.sizing.plan.spec import GpuModel, PlanSpec
from bulkhead.capacity.sizing.plan.timeline import Calendar
from bulkhead.capacity.sizing.steps import Working, count
from bulkhead.errors import BulkheadError
from bulkhead.files import values

MAX_COUNTED = 64


@dataclass(frozen=True)
class Existing:
    """A commitment, with the GPU model that it counts for or the reason that it does not count."""

    commitment: Commitment
    model: GpuModel | None = None
    reason: str = ""


def _judged(commitment: Commitment, spec: PlanSpec, calendar: Calendar) -> Existing:
    if commitment.end <= millis(spec.start):
        return Existing(commitment, reason="it has ended")
    if (commitment.start or 0) >= millis(calendar.date(2 * calendar.months)):
        return Existing(commitment, reason="it starts after every term of the plan has ended")
    if spec.region and values.key(commitment.region) not in ("", values.key(spec.region)):
        return Existing(commitment, reason=f"it is in {commitment.region}, not {spec.region}")
    if not (commitment.scope.sku or len(spec.gpu_models) == 1):
        raise BulkheadError(f"{commitment.name} names no GPU model, and the plan has several. Give it a sku.")
    fix = f"{commitment.name} could be bought twice. Correct its sku, add its model, or leave it out with --where."
    model, price = spec.model_named(commitment.scope.sku, f" So {fix}"), cents(commitment.price)
    if commitment.is_bare and commitment.price > 2 * model.market.on_demand:
        fix = f'Write "{price} per node-hour" or "{price} per GPU-hour"'
        raise BulkheadError(f"{commitment.name} costs over twice the on-demand price, so it may be for a node. {fix}.")
    return Existing(commitment, model)


def existing_commitments(
    prices: Prices, spec: PlanSpec, calendar: Calendar, pools: Collection[str], working: Working
) -> list[Existing]:
    found = [_judged(row, spec, calendar) for row in sorted(prices.commitments, key=lambda row: row.end)]
    counted = [existing.commitment for existing in found if existing.model]
    if len(counted) > MAX_COUNTED:
        raise BulkheadError(f"more than {MAX_COUNTED} commitments run in the plan. Add up those that end together.")
    if len(regions := {values.key(row.region): row.region for row in counted if row.region}) > 1:
        raise BulkheadError(f"they are in {' and '.join(sorted(regions.values()))}. Choose one with region.")
    if not found:
        working.warn("no row has a term or an end, so the file holds no commitment.")
    elif prices.listed:
        working.step("Left out", "the plan's prices are those under gpuModels", count(len(prices.listed), "list price"))
    for existing in found:
        name, pool = existing.commitment.name, existing.commitment.scope.pool
        if existing.reason:
            working.warn(f"{name} is in no cost of this plan, because {existing.reason}.")
        elif not existing.commitment.scope.sku:
            working.warn(f"{name} has no sku, so its GPUs are taken to be {spec.gpu_models[0].product}.")
        if pool and not existing.reason and pool not in pools:
            working.warn(f"{name} is for the pool {pool}, which the plan does not have. Its GPUs count for any pool.")
    return found
