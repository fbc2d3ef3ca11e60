"""From Karpenter's NodeClaims to the planner's records."""

import re
from datetime import timedelta

from bulkhead.api.names import Json
from bulkhead.kube.parse.quantities import moment
from bulkhead.kube.parse.records import condition_of
from bulkhead.planner.records.node_claims import NodeClaim

_SECONDS = {"h": 3600, "m": 60, "s": 1}
_LONGEST_LIFE = timedelta(days=36_500).total_seconds()
"""A longer expireAfter counts as Never."""


def node_claim(raw: Json) -> NodeClaim | None:
    """None while it has no node."""
    meta, node = raw["metadata"], (raw.get("status") or {}).get("nodeName")
    if not node:
        return None
    created, drifted = moment(meta["creationTimestamp"]), condition_of(raw, "Drifted")
    parts = re.findall(r"([0-9]+)([hms])", (raw.get("spec") or {}).get("expireAfter") or "")
    life = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    since = moment(drifted["lastTransitionTime"]) if "lastTransitionTime" in drifted else created
    return NodeClaim(
        name=meta["name"],
        uid=meta.get("uid", ""),
        node=node,
        created=created,
        expires_at=created + timedelta(seconds=life) if parts and life < _LONGEST_LIFE else None,
        drifted_since=since if drifted.get("status") == "True" else None,
        deleting="deletionTimestamp" in meta,
    )
