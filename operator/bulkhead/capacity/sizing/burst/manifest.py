"""The BurstPools whose limits let the schedule run."""

import re
from collections.abc import Mapping, Sequence

import pydantic

from bulkhead.api.pool import BurstPool
from bulkhead.capacity.products import matching
from bulkhead.capacity.sizing.burst.pool import SizedJobs, TeamPeak
from bulkhead.capacity.sizing.steps import Working
from bulkhead.errors import BulkheadError

_FIXES = {
    "fabricLabel": "--fabric-label must be a label's key, like network.topology.nvidia.com/block",
    "products": "--product must be a label's value, like NVIDIA-H100-80GB-HBM3",
}


def burst_pools(sized: SizedJobs, name: str, products: Sequence[str]) -> list[BurstPool]:
    """With several GPU models, each pool's name ends in its model, and it takes the products that match that."""
    found, several = [], len(sized.pools) > 1
    for pool in sized.pools:
        own = matching(pool.model, products) if several else products
        if pool.model and not own:
            own = ["-".join(pool.model.split())]
            warn_of_short_label(own[0], sized.working)
        nodes = {"products": own, "fabricLabel": sized.hardware.fabric_label}
        found.append(burst_pool(pool_name(name, pool.model * several), pool.teams, nodes))
    return found


def warn_of_short_label(product: str, working: Working) -> None:
    if not product.upper().startswith(("NVIDIA-", "TESLA-", "AMD")):
        working.warn(
            f"the pools take only nodes whose product label is exactly {product}. "
            "If yours say more, like NVIDIA-H100-80GB-HBM3, give that as the --product."
        )


def pool_name(name: str, model: str) -> str:
    return "-".join([name, *re.findall("[a-z0-9]+", model.lower())])


def burst_pool(name: str, teams: Sequence[TeamPeak], nodes: Mapping[str, object], **more: object) -> BurstPool:
    chosen = {field: value for field, value in nodes.items() if value}
    spec = {**({"nodes": chosen} if chosen else {}), "teams": [team.as_json() for team in teams], **more}
    try:
        return BurstPool.model_validate({"metadata": {"name": name}, "spec": spec})
    except pydantic.ValidationError as invalid:
        fault = invalid.errors()[0]
        said = f"{'.'.join(map(str, fault['loc'])) or '--name'}: {fault['msg'].removeprefix('Value error, ')}"
        fix = next((_FIXES[part] for part in map(str, fault["loc"]) if part in _FIXES), said)
        raise BulkheadError(f"the BurstPool would not be valid. {fix}.") from None
