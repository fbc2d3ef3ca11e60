"""Asking the cluster's autoscaler for nodes, and what came of it."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from bulkhead.api.base import MAX_GPUS, Duration, Model, Time, between


class Provisioning(Model):
    """Asks the cluster's autoscaler for the nodes that are short, with one pending placeholder pod for each."""

    max_nodes: Annotated[int, Field(ge=0, le=1000)]
    """The most nodes that are asked for, or that came and are not yet leaving."""
    wait_for: Duration = timedelta(minutes=10)
    """How long a reservation waits for a new node before it takes one from training. A serving pod that has no node
    does not wait."""
    gpus_per_node: Annotated[int, Field(ge=1, le=MAX_GPUS)] | None = None
    """The size of the nodes to ask for. By default, the commonest among those that match spec.nodes."""
    autoscaler: Literal["ClusterAutoscaler", "Karpenter"] | None = None
    """Which one provides the nodes. By default, Karpenter if the cluster serves its API."""

    rules = (between("wait_for", "0s", "24h"),)


class Tally(Model):
    """How often something has happened, and when it last did."""

    count: int
    """How often."""
    last_time: Time
    """When it last happened."""


class ProvisioningStatus(Model):
    """What was asked of the autoscaler, and what came."""

    asked_nodes: int = 0
    """The nodes that are being asked for."""
    since: Time | None = None
    """Since when the pool has wanted more nodes."""
    last_arrival: Time | None = None
    """When the latest one came, since then."""
    nodes: tuple[str, ...] = ()
    """The nodes that came and are not leaving. They count against maxNodes, and have the annotation
    bulkhead.dev/provisioned-for."""
    starting_nodes: tuple[str, ...] | None = None
    """Those of them that are not in use yet. None is asked for again until ten minutes after lastArrival."""
    cancelled: Tally | None = None
    """The requests that were withdrawn in the last 15 minutes. A node that still comes for one is counted."""
    unused: Tally | None = None
    """How often nodes came and were of no use. Each time doubles the pause before the next request."""
