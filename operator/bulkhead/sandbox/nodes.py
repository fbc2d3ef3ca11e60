"""Simulated nodes: how one is described, and how it dies and comes back."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from bulkhead.api.names import GPU, GPU_PRODUCT, Json
from bulkhead.kube.parse.records import condition_of

PREFIX = "sandbox.bulkhead.dev"
KILLED = f"{PREFIX}/killed"
"""The annotation on a node whose kubelet does nothing."""

DEVICES = f"{PREFIX}/devices"
"""The annotation on a node whose GPUs are DRA devices, with their number."""

MAX_NODES = 5000
"""The most that Kubernetes supports."""

PRODUCT = "NVIDIA-H100-80GB-HBM3"
MACHINE = {"cpu": "192", "memory": "2Ti", "ephemeral-storage": "8Ti", "pods": "110"}


def node(
    name: str,
    gpus: int = 8,
    product: str | None = PRODUCT,
    *,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Json] = (),
    resource: str = GPU,
    dra: bool = False,
) -> Json:
    """A Ready node, as a kubelet and NVIDIA's feature discovery would register it.

    With `dra` it offers no resource, and the sandbox publishes a ResourceSlice of its GPUs.
    """
    known = {"kubernetes.io/hostname": hostname(name)}
    for prefix in ("kubernetes.io", "beta.kubernetes.io"):
        known |= {f"{prefix}/os": "linux", f"{prefix}/arch": "amd64"}
    if gpus and product:
        known[GPU_PRODUCT] = product
    resources = MACHINE | ({resource: str(gpus)} if gpus and not dra else {})
    annotations = {"annotations": {DEVICES: str(gpus)}} if dra else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": known | dict(labels or {})} | annotations,
        "spec": {"taints": list(taints)},
        "status": {"capacity": resources, "allocatable": dict(resources), "conditions": [ready_condition(True)]},
    }


def hostname(name: str) -> str:
    """A node's name as the value of a label."""
    return name[:63].rstrip(".-")


def fleet(count: int, *, dra: bool = False) -> list[Json]:
    return [node(f"gpu-{number}", dra=dra) for number in range(count)]


def life(alive: bool) -> Json:
    """The patch to a node's status that kills or revives it. Its condition is the one that Kubernetes would write."""
    return {
        "metadata": {"annotations": {KILLED: None if alive else "true"}},
        "status": {"conditions": [ready_condition(alive)]},
    }


def ready_condition(alive: bool) -> Json:
    now = timestamp(datetime.now(UTC).timestamp())
    return {
        "type": "Ready",
        "status": "True" if alive else "Unknown",
        "reason": "KubeletReady" if alive else "NodeStatusUnknown",
        "message": "kubelet is posting ready status" if alive else "Kubelet stopped posting node status.",
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }


def readiness(obj: Json) -> str | None:
    """The status of a node's or a pod's Ready condition."""
    return condition_of(obj, "Ready").get("status")


def settled(obj: Json) -> bool:
    """Whether the node controller has brought a node's taints into line with its Ready condition."""
    taints = {taint["key"] for taint in obj["spec"].get("taints", ())}
    wanted = {"False": {"node.kubernetes.io/not-ready"}, "Unknown": {"node.kubernetes.io/unreachable"}, "True": set()}
    return taints & (wanted["False"] | wanted["Unknown"]) == wanted.get(readiness(obj) or "")


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
