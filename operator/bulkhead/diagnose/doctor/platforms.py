"""Finds a cluster whose provider or admission rules do not let Bulkhead label and taint nodes, or keep them."""

from collections.abc import Iterator, Sequence

from bulkhead.api import names
from bulkhead.api.conditions import count
from bulkhead.api.names import Json
from bulkhead.diagnose.doctor.findings import CheckResult, Result
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client

_AUTOPILOT_NODE_PREFIX = "gk3-"
_AUTOPILOT_CANNOT = "GKE Autopilot lets no controller label or taint a node, so Bulkhead cannot work there."
_AKS_SAFEGUARD = "restrictednodeedits"
"""Part of the name of Azure's policy "Cannot Edit Individual Nodes", which its refusals quote."""
_EKS_COMPUTE_TYPE = "eks.amazonaws.com/compute-type"
_NODES_TRIED = 20


def findings(client: Client, nodes: Sequence[Json], version: str) -> Iterator[CheckResult]:
    """`nodes` are the GPU nodes, or all nodes if none has a GPU. `version` is the API server's."""
    if not nodes:
        if "-gke." in version:
            message = f"A GKE cluster with no node is most likely in Autopilot mode. {_AUTOPILOT_CANNOT}"
            yield CheckResult(Result.WARN, message, "Use a GKE Standard cluster.")
    elif all(node["metadata"]["name"].startswith(_AUTOPILOT_NODE_PREFIX) for node in nodes):
        yield CheckResult(Result.FAIL, _AUTOPILOT_CANNOT, "Use the node pools of a GKE Standard cluster.")
    else:
        yield _node_edits(client, nodes[:_NODES_TRIED])
    if expiring := sum(node["metadata"].get("labels", {}).get(_EKS_COMPUTE_TYPE) == "auto" for node in nodes):
        message = f"EKS Auto Mode manages {count(expiring, 'node')}, and replaces each within 21 days, reserved or not."
        fix = "Give each reservation a spare and spec.provisioning, or put serving on a managed node group."
        yield CheckResult(Result.WARN, message, fix)


def _node_edits(client: Client, nodes: Sequence[Json]) -> CheckResult:
    """Labels and taints each node in a dry run, until one accepts. The operator passes over a node that is locked."""
    taint = {"key": names.POOL, "value": "doctor", "effect": "NoSchedule"}
    for node in nodes:
        others = [other for other in node["spec"].get("taints", ()) if other["key"] != names.POOL]
        patch = {"metadata": {"labels": {names.POOL: "doctor"}}, "spec": {"taints": [*others, taint]}}
        try:
            client.patch(kinds.NODE, node["metadata"]["name"], patch, dry_run=True)
        except ApiError as error:
            if error.by_authorization or (error.transient and not error.by_webhook):
                raise
            refusal = str(error)
        else:
            return CheckResult(Result.OK, "Nodes can be labelled and tainted.")
    if _AKS_SAFEGUARD in refusal:
        message = "AKS's deployment safeguards refuse every label and taint on a node, so Bulkhead cannot work here."
        fix = "AKS Automatic always enforces them: use AKS Standard, with deployment safeguards off or at Warn."
        return CheckResult(Result.FAIL, message, fix)
    message = f"You may not label and taint nodes, and Bulkhead cannot work unless its operator may: {refusal}"
    return CheckResult(
        Result.WARN, message, f"Let the operator's ServiceAccount set labels and taints of {names.GROUP}/."
    )
