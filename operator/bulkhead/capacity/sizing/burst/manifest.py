"""The BurstPool whose limits let the schedule run."""

from collections.abc import Sequence

import pydantic

from bulkhead.api.pool import BurstPool
from bulkhead.capacity.sizing.burst.pool import Sized
from bulkhead.errors import BulkheadError

_FIXES = {
    "fabricLabel": "--fabric-label must be a label's key, like network.topology.nvidia.com/block",
    "products": "--product must be a label's value, like NVIDIA-H100-80GB-HBM3",
}


def burst_pool(sized: Sized, name: str, products: Sequence[str]) -> BurstPool:
    nodes = {"products": list(products), "fabricLabel": sized.hardware.fabric_label}
    teams = [
        {"namespace": team.namespace, "maxGpus": team.gpus, "mustFinishGpus": team.must_finish_gpus}
        for team in sized.teams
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
