"""The pools that a plan prints. Two BurstPools may not match one node, so a label tells rented nodes from the rest."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bulkhead.api.nodes import Selector
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.capacity.sizing.burst.manifest import burst_pool
from bulkhead.capacity.sizing.burst.pool import TeamPeak
from bulkhead.capacity.sizing.buying.costs import Bill
from bulkhead.capacity.sizing.plan.demand import BurstDemand, ModelDemand
from bulkhead.capacity.sizing.plan.spec import GpuModel, PlanSpec
from bulkhead.errors import BulkheadError


@dataclass(frozen=True)
class PlannedPool:
    """A resource to apply, and the nodes that it holds at today's peak."""

    model: GpuModel
    resource: InferenceReservation | BurstPool
    nodes: int


def _teams(bursts: Sequence[BurstDemand]) -> list[TeamPeak]:
    gpus, must_finish = Counter[str](), Counter[str]()
    for team in (team for burst in bursts for team in burst.teams):
        gpus[team.namespace] += team.gpus
        must_finish[team.namespace] += team.must_finish_gpus
    return [TeamPeak(name, gpus[name], must_finish[name]) for name in sorted(gpus)]


def pools_of(needs: ModelDemand, today: Bill, spec: PlanSpec) -> Iterator[PlannedPool]:
    """One GPU model's reservations, the pool that its training shares, and an on-demand pool for what that rents."""
    model, (key, value), teams = needs.model, spec.rented_label, _teams(needs.bursts)
    at_peak = math.ceil(needs.curve.peak / model.gpus_per_node)
    committed = min(max(today.committed_gpus // model.gpus_per_node - sum(f.nodes for f in needs.floors), 0), at_peak)
    rented = at_peak - committed
    apart = Selector.model_validate({"matchExpressions": [{"key": key, "operator": "NotIn", "values": [value]}]})
    for floor in needs.floors:
        held = floor.reservation
        if rented and not today.floor_on_demand_gpus:  # A reservation takes rented nodes only to bridge its floor.
            nodes = held.spec.nodes.model_copy(update={"selector": apart})
            held = held.model_copy(update={"spec": held.spec.model_copy(update={"nodes": nodes})})
        yield PlannedPool(model, held, floor.nodes)
    choice: dict[str, object] = {"products": [model.product], "fabricLabel": model.fabric_label}
    if teams:
        yield PlannedPool(model, burst_pool(needs.pool, teams, choice | {"selector": rented and apart}), committed)
    if rented:
        limits = [TeamPeak(team.namespace, min(team.gpus, rented * model.gpus_per_node)) for team in teams]
        owner = spec.owner or ", ".join(team.namespace for team in teams)[:253]
        choice["selector"] = {"matchLabels": {key: value}}
        yield PlannedPool(model, burst_pool(f"{needs.pool}-rented", limits, choice, owner=owner, onDemand={}), rented)


def check_conflicts(pools: Sequence[PlannedPool]) -> None:
    if twice := [name for name, times in Counter(pool.resource.name for pool in pools).items() if times > 1]:
        raise BulkheadError(f"two pools would be named {twice[0]}. Give one another name, or set burstPool.")
    uses = {(name, pool.resource.kind) for pool in pools for name in pool.resource.spec.namespaces}
    if both := sorted(name for name, kinds in Counter(name for name, _ in uses).items() if kinds > 1):
        raise BulkheadError(f"the namespace {both[0]} would both serve and train. Give each its own namespace.")
