"""The BurstPools whose limits let the schedule run."""

import re
from collections.abc import Sequence

import pydantic

from bulkhead.api.pool import BurstPool
from bulkhead.capacity.report.products import matching
from bulkhead.capacity.sizing.burst.pool import Pool, Sized, TeamPeak
from bulkhead.errors import BulkheadError

_FIXES = {
    "fabricLabel": "--fabric-label must be a label's key, like network.topology.nvidia.com/block",
    "products": "--product must be a label's value, like NVIDIA-H100-80GB-HBM3",
}


def burst_pools(sized: Sized, name: str, products: Sequence[str]) -> list[BurstPool]:
    """With several GPU models, each pool's name ends in its model, and it takes the products that match that."""
    found = []
    for pool in sized.pools:
        own = matching(pool.model, products) if len(sized.pools) > 1 else products
        if pool.model and not own:
            own = ["-".join(pool.model.split())]
            sized.working.warn(
                f"the pool takes only nodes whose product label is exactly {own[0]}. "
                "If yours say more, like NVIDIA-H100-80GB-HBM3, give that with --product."
            )
        found.append(burst_pool(pool.teams, pool_name(name, pool, sized), own, sized.hardware.fabric_label))
    return found


def pool_name(name: str, pool: Pool, sized: Sized) -> str:
    return "-".join([name, *re.findall("[a-z0-9]+", pool.model.lower())]) if len(sized.pools) > 1 else name


def burst_pool(peaks: Sequence[TeamPeak], name: str, products: Sequence[str], fabric_label: str | None) -> BurstPool:
    nodes = {"products": list(products), "fabricLabel": fabric_label}
    teams = [
        {"namespace": team.namespace, "maxGpus": team.gpus, "mustFinishGpus": team.must_finish_gpus} for team in peaks
    ]
    chosen = {field: value for field, value in nodes.items() if value}
    spec = {"nodes": chosen, "teams": teams} if chosen else {"teams": teams}
    try:
        return BurstPool.model_validate({"metadata": {"name": name}, "spec": spec})
    except pydantic.ValidationError as invalid:
        fault = invalid.errors()[0]
        said = f"{'.'.join(map(str, fault['loc'])) or '--name'}: {fault['msg'].removeprefix('Value error, ')}"
        fix = next((_FIXES[part] for part in map(str, fault["loc"]) if part in _FIXES), said)
        raise BulkheadError(f"the BurstPool would not be valid. {fix}.") from None
