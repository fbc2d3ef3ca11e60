"""Where the operator is installed, and whether it is alive.

The operator may run outside the cluster, so only its Lease can tell. A Lease that looks fresh may be that of a
process killed a moment ago, so only a renewal counts as life.
"""

import time
from datetime import datetime, timedelta

from bulkhead.api import names
from bulkhead.api.base import format_time
from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client

ROLE = "bulkhead-operator"
"""The operator's ClusterRole, and its binding."""


def service_account(client: Client) -> tuple[str, str]:
    """The namespace and name of the operator's ServiceAccount; the chart's default once the release is gone."""
    binding = client.find(kinds.CLUSTER_ROLE_BINDING, ROLE) or {}
    subjects = (subject for subject in binding.get("subjects") or () if subject["kind"] == "ServiceAccount")
    return next(
        ((subject["namespace"], subject["name"]) for subject in subjects), (names.DEFAULT_NAMESPACE, names.MANAGER)
    )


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


def staleness(client: Client, namespace: str | None = None) -> str | None:
    """Why the stored status of the resources may be out of date, from one read of the Lease.

    None if the operator keeps it up to date, or if the reader may not see the Lease.
    """
    try:
        namespace = namespace or service_account(client)[0]
        lease = client.find(kinds.LEASE, names.MANAGER, namespace)
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    spec = lease.get("spec", {}) if lease else {}
    if not lease or not spec.get("renewTime"):
        return f"No operator holds the Lease {namespace}/{names.MANAGER}."
    renewed = datetime.fromisoformat(spec["renewTime"])
    if server_time(client) > renewed + timedelta(seconds=spec.get("leaseDurationSeconds", 0)):
        return f"No operator has run since {format_time(renewed.replace(microsecond=0))}."
    return str(lease["metadata"].get("annotations", {}).get(names.STALE, "")) or None


def server_time(client: Client) -> datetime:
    """The API server's clock, which the operator's is nearer to than a laptop's."""
    review = client.request("POST", kinds.SELF_REVIEW.path(), {})
    return datetime.fromisoformat(review["metadata"]["creationTimestamp"])


def _lease(client: Client, namespace: str) -> Json:
    return dict((client.find(kinds.LEASE, names.MANAGER, namespace) or {}).get("spec", {}))
