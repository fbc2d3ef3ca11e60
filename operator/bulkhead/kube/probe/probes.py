"""Dry runs that ask the API server what it enforces. None of them stores anything."""

from datetime import datetime

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.planner.records.admission import Loan
from bulkhead.render import joining, policy
from bulkhead.render.admission import IN_FORCE


def answer_of(client: Client, name: str, namespace: str) -> str | None:
    """What a policy answers its probe, or None if it is not in force. Anybody else's refusal is raised."""
    try:
        client.create(
            _pod(namespace, name, {"nodeName": "bulkhead-probe"} if name == policy.NODES else {}), dry_run=True
        )
    except ApiError as error:
        if IN_FORCE not in str(error):
            raise
        return "".join(each.partition(IN_FORCE)[2] for each in (str(error), *error.warnings))
    return None


def admits(client: Client, loan: Loan) -> bool:
    """Whether a borrowing pod gets past Bulkhead's policies and quotas. The namespace's own rules are its business."""
    fields = joining.to_loan(loan.reservation, loan.id, grace=loan.longest_grace, deadline=loan.longest_run)
    try:
        client.create(_pod(loan.namespace, "loan", fields), dry_run=True)
    except ApiError as error:
        return not error.transient and not any(
            each in str(error) for each in (policy.PODS, policy.LOANS, names.BORROWED_CLASS)
        )
    return True


def approval_since(client: Client, namespace: str) -> datetime | None:
    """Since when the two-person rule has stood, if it refuses a borrow in somebody else's name now."""
    spec = {"reservation": "probe", "gpus": 1, "duration": "1m", "reason": "A dry run", "checkpointable": True}
    forged = {
        "apiVersion": names.API_VERSION,
        "kind": kinds.BORROW.name,
        "metadata": {"generateName": "bulkhead-probe-", "namespace": namespace},
        "spec": spec | {"requestedBy": "system:node:somebody-else"},
    }
    try:
        client.create(forged, dry_run=True)
    except ApiError as error:
        if error.transient:
            raise
        if names.APPROVAL_POLICY in str(error):
            parts = [client.find(kind, names.APPROVAL_POLICY) for kind in (kinds.POLICY, kinds.POLICY_BINDING)]
            times = [datetime.fromisoformat(each["metadata"]["creationTimestamp"]) for each in parts if each]
            return max(times) if len(times) == len(parts) else None
    return None


def _pod(namespace: str, purpose: str, fields: Json) -> Json:
    """It meets the restricted pod security profile, which is checked before any policy is."""
    container = {
        "name": "probe",
        "image": "bulkhead.invalid/probe:never-pulled",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    metadata = {"generateName": "bulkhead-probe-", "namespace": namespace, "labels": {names.PROBE: purpose}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec | fields}
