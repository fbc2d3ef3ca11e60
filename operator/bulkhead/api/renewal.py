"""What a reservation reports of its nodes that Karpenter will replace."""

from typing import Literal

from bulkhead.api.base import Model, Time


class NodeRenewal(Model):
    """A reserved node that has drifted or will expire."""

    name: str
    """The node."""
    cause: Literal["Drift", "Expiry"]
    """Why it is to be replaced."""
    due_at: Time
    """When it drifted, or when its renewal must begin for all the nodes to be renewed before they expire."""
    expires_at: Time | None = None
    """When Karpenter removes it, renewed or not."""
    started_at: Time | None = None
    """When its renewal began. Only one node's is under way at a time."""
