"""Asking the cluster's autoscaler for nodes, and what came of it."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from bulkhead.api.base import MAX_GPUS, Duration, Model, Time, between


class Provisioning(Model):
    """Asks the cluster's autoscaler for the nodes that are short, with one pending placeholder pod for each."""

    max_nodes: Annotated[int, Field(ge=0, le=1000)]
    """The most nodes that are asked for, or that came and still exist."""
    wait_for: Duration = timedelta(minutes=10)
    """How long a reservation that covers its peak waits for a new node before it evicts training for one."""
    gpus_per_node: Annotated[int, Field(ge=1, le=MAX_GPUS)] | None = None
    """The size of the nodes to ask for. By default, the commonest among those that match spec.nodes."""
    autoscaler: Literal["ClusterAutoscaler", "Karpenter"] | None = None
    """Which one provides the nodes. By default, Karpenter if the cluster serves its API."""

    rules = (between("wait_for", "0s", "24h"),)


class ProvisioningStatus(Model):
    """What was asked of the autoscaler, and what came."""

    asked_nodes: int = 0
    """The nodes that are being asked for."""
    since: Time | None = None
    """Since when the pool has wanted more nodes."""
    last_arrival: Time | None = None
    """When the latest one came, since then."""
    nodes: tuple[str, ...] = ()
    """The nodes that came and still exist. They count against maxNodes."""
