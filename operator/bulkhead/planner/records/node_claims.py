"""What Karpenter's NodeClaims say of the age of its nodes."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class NodeClaim:
    """A NodeClaim that has a node."""

    name: str
    uid: str
    node: str
    created: datetime
    expires_at: datetime | None = None
    """When Karpenter deletes it, whatever protects its node."""
    drifted_since: datetime | None = None
    """Since when it has differed from its NodePool or NodeClass."""
    deleting: bool = False
