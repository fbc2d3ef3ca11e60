"""Dry runs that ask the API server what it enforces. None of them stores anything."""

from collections.abc import Iterable
from datetime import datetime

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.planner.records import groups
from bulkhead.planner.records.admission import Loan
from bulkhead.render import group_placement, joining, policy
from bulkhead.render.admission import IN_FORCE
from bulkhead.render.samples import Sample

MISSING_PATCH_FIX = (
    "If a mutating webhook replaces tolerations, have it keep them. Otherwise the policy fails on this version of "
    "Kubernetes: upgrade Bulkhead."
)


def answer_of(client: Client, name: str, namespace: str, sample: Sample | None = None) -> str | None:
    """What the policy `name` answers a probe pod, or None if it is not in force. Anybody else's refusal is raised."""
    pod = _pod(namespace, name, {"nodeName": "bulkhead-probe"} if name == policy.NODES else {})
    pod["metadata"]["annotations"] = {policy.PROBE_NAMESPACE: sample.namespace if sample else "no namespace"}
    if sample:
        pod["metadata"]["annotations"][policy.PROBE_POOL] = sample.pool
        pod["metadata"]["labels"] |= sample.labels
        pod["spec"] |= sample.spec
        pod["spec"]["containers"][0]["resources"] = {"limits": {sample.resource: "1"}}
    try:
        client.create(pod, dry_run=True)
    except ApiError as error:
        if IN_FORCE not in str(error):
            raise
        return "".join(text.partition(IN_FORCE)[2] for text in (str(error), *error.warnings))
    return None


def missing_patch(client: Client, name: str, namespace: str, samples: Iterable[Sample], answer: str | None) -> str:
    """Says which sample was not patched, or is empty. `answer` is that of the policy `name` to a pod with no GPU."""
    for sample in samples:
        if answer_of(client, name, namespace, sample) != answer:
            mutation = policy.PLACEMENT if name == policy.PODS else policy.LOAN_PLACEMENT
            mutation = group_placement.NAME if groups.RAY_REPLICA in sample.labels else mutation
            return (
                f"A dry-run GPU pod for the namespace {sample.namespace} came back without the patch of the policy "
                f"{mutation}."
            )
    return ""


def last_written(client: Client, objects: Iterable[Json]) -> datetime | None:
    """When the last of these cluster-wide objects was created or had its spec changed. None if one is missing."""
    found = [client.find(kinds.kind_of(obj), obj["metadata"]["name"]) for obj in objects]
    stored = [obj["metadata"] for obj in found if obj]
    writes = (entry for metadata in stored for entry in metadata.get("managedFields", ()) if "subresource" not in entry)
    times = [*(metadata["creationTimestamp"] for metadata in stored), *(entry.get("time", "") for entry in writes)]
    return datetime.fromisoformat(max(times)) if all(found) else None


def admits(client: Client, loan: Loan) -> bool:
    """Whether a borrowing pod gets past Bulkhead's policies and quotas. The namespace's own rules are its business."""
    fields = joining.to_loan(loan.reservation, loan.id, grace=loan.longest_grace, deadline=loan.longest_run)
    try:
        client.create(_pod(loan.namespace, "loan", fields), dry_run=True)
    except ApiError as error:
        return not error.transient and not any(
            name in str(error) for name in (policy.PODS, policy.LOANS, names.BORROWED_CLASS)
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
            times = [datetime.fromisoformat(part["metadata"]["creationTimestamp"]) for part in parts if part]
            return max(times) if len(times) == len(parts) else None
    return None


def _pod(namespace: str, purpose: str, fields: Json) -> Json:
    """A pod that meets the restricted pod security profile, which is checked before any policy is."""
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
