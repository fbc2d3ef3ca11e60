"""Where the operator is installed, and whether it is alive.

Its Lease is the witness, since the operator may run outside the cluster. A Lease that looks fresh may be that of a
process killed a moment ago, so only a renewal counts as life.
"""

import time
from datetime import datetime, timedelta

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.kube import kinds
from bulkhead.kube.client import Client

ROLE = "bulkhead-operator"
"""The operator's ClusterRole, and its binding."""


def service_account(client: Client) -> tuple[str, str]:
    """The namespace and name of the operator's ServiceAccount; the chart's default once the release is gone."""
    binding = client.find(kinds.CLUSTER_ROLE_BINDING, ROLE) or {}
    subjects = (each for each in binding.get("subjects") or () if each["kind"] == "ServiceAccount")
    return next(((each["namespace"], each["name"]) for each in subjects), (names.DEFAULT_NAMESPACE, names.MANAGER))


def leader(client: Client, namespace: str) -> str | None:
    """The operator that is seen to renew the Lease. This waits for as long as the Lease has left to run."""
    first = _lease(client, namespace)
    if not first.get("renewTime"):
        return None
    duration = timedelta(seconds=first.get("leaseDurationSeconds", 0))
    term = duration if first.get("holderIdentity") else timedelta()
    takeover = duration / 3  # for a standby to see that the Lease is free
    left = min(term, datetime.fromisoformat(first["renewTime"]) + term - server_time(client)) + takeover
    give_up = time.monotonic() + left.total_seconds()
    while time.monotonic() < give_up:
        time.sleep(0.25)
        now = _lease(client, namespace)
        if now.get("holderIdentity") and now.get("renewTime") != first["renewTime"]:
            return str(now["holderIdentity"])
    return None


def server_time(client: Client) -> datetime:
    """The API server's clock, which the operator's is nearer to than a laptop's."""
    review = client.request("POST", kinds.SELF_REVIEW.path(), {})
    return datetime.fromisoformat(review["metadata"]["creationTimestamp"])


def _lease(client: Client, namespace: str) -> Json:
    return dict((client.find(kinds.LEASE, names.MANAGER, namespace) or {}).get("spec", {}))
