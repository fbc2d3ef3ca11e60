"""Every name that Bulkhead puts on a cluster. These are public: see docs/reference/compatibility.md."""

from typing import Any, Final

Json = dict[str, Any]
"""A Kubernetes object, or a part of one, as the API server sends it."""

GROUP: Final = "bulkhead.dev"
VERSION: Final = "v1alpha1"
API_VERSION: Final = "bulkhead.dev/v1alpha1"
FINALIZER: Final = f"{GROUP}/cleanup"

# On nodes.
POOL: Final = f"{GROUP}/pool"
CLASS: Final = f"{GROUP}/class"
LOAN: Final = f"{GROUP}/loan"
HALF: Final = f"{GROUP}/half"
REPLICA_SIZE: Final = f"{GROUP}/replica-size"
"""The GPU pods of a replica that has room to start on this node. 0 on a node for a replica's other pods."""
LAST_RESORT: Final = f"{GROUP}/last-resort"
MOVING: Final = f"{GROUP}/moving"
PREEMPTING: Final = f"{GROUP}/preempting"
REJECTS_PODS: Final = f"{GROUP}/rejects-pods"
STATE: Final = f"{GROUP}/state"
PROVISIONED_FOR: Final = f"{GROUP}/provisioned-for"
"""The annotation that names the pool whose `provisioning` asked for a node."""
INFERENCE: Final = "inference"
BURST: Final = "burst"

# On pods.
BORROW: Final = f"{GROUP}/borrow"
MAY_BORROW: Final = f"{GROUP}/may-borrow"
PROBE: Final = f"{GROUP}/probe"
DRILL: Final = f"{GROUP}/drill"
"""On all that a drill makes. The value is the id of its run."""
PLACEHOLDER: Final = f"{GROUP}/placeholder"
"""On a pod that asks an autoscaler for a node. The value is the pool."""
EPISODE: Final = f"{GROUP}/episode"
"""The annotation of a pod that was let onto an on-demand pool: when the episode started."""
PACKED: Final = f"{GROUP}/packed"
GROUPED: Final = f"{GROUP}/grouped"
"""On a pod that admission has told to prefer the fabric of its replica."""
DELETION_COST: Final = "controller.kubernetes.io/pod-deletion-cost"
SCALE_UP_DELAY: Final = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
NO_SCALE_UP: Final = "8760h"
"""The value of that annotation with which Bulkhead keeps Cluster Autoscaler from adding a node for a pod."""
ADJUSTED: Final = f"{GROUP}/adjusted"
"""A label on a pod of which admission changed a chosen value, and the annotation that says what it changed."""

# On what the operator makes.
MANAGED_BY: Final = "app.kubernetes.io/managed-by"
MANAGER: Final = "bulkhead"
REVISION: Final = f"{GROUP}/revision"
STALE: Final = f"{GROUP}/stale"
"""On the Lease: why the leader cannot keep the status of the resources up to date."""
EXEMPT: Final = f"{GROUP}/exempt-namespaces"

SERVING_CLASS: Final = "bulkhead-serving"
NONPREEMPTING_SERVING_CLASS: Final = "bulkhead-serving-nonpreempting"
BELOW_SERVING_CLASS: Final = "bulkhead-below-serving"
NONPREEMPTING_BELOW_SERVING_CLASS: Final = "bulkhead-below-serving-nonpreempting"
MUST_FINISH_CLASS: Final = "bulkhead-must-finish"
HIGH_BURST_CLASS: Final = "bulkhead-burst-high"
NONPREEMPTING_HIGH_BURST_CLASS: Final = "bulkhead-burst-high-nonpreempting"
BURST_CLASS: Final = "bulkhead-burst"
TROUGH_CLASS: Final = "bulkhead-trough"
BORROWED_CLASS: Final = "bulkhead-borrowed"
PLACEHOLDER_CLASS: Final = "bulkhead-placeholder"
PRIORITIES: Final = {
    SERVING_CLASS: 1_000_000,
    NONPREEMPTING_SERVING_CLASS: 1_000_000,
    BELOW_SERVING_CLASS: 999_999,
    NONPREEMPTING_BELOW_SERVING_CLASS: 999_999,
    MUST_FINISH_CLASS: 1000,
    HIGH_BURST_CLASS: 999,
    NONPREEMPTING_HIGH_BURST_CLASS: 999,
    BURST_CLASS: 0,
    TROUGH_CLASS: -5,
    BORROWED_CLASS: -100,
    PLACEHOLDER_CLASS: 1_000_000_000,
}
SERVING_CLASSES: Final = (SERVING_CLASS, NONPREEMPTING_SERVING_CLASS)
NONPREEMPTING_CLASSES: Final = (
    PLACEHOLDER_CLASS,
    NONPREEMPTING_SERVING_CLASS,
    NONPREEMPTING_BELOW_SERVING_CLASS,
    NONPREEMPTING_HIGH_BURST_CLASS,
    TROUGH_CLASS,
    BORROWED_CLASS,
)
YIELDING_CLASSES: Final = (BURST_CLASS, TROUGH_CLASS, BORROWED_CLASS)
"""A pod of a serving namespace that has one of these classes, or a negative priority, is not serving."""

DEVICE_QUOTA: Final = "bulkhead-devices"
"""The quota that counts a namespace's claims for DRA devices, whatever the priority class of their pods."""
PREEMPTIBLE_QUOTA: Final = "bulkhead-preemptible"
"""The quota that limits a team's work that is not must-finish."""

APPROVAL_POLICY: Final = "bulkhead-approval"
"""The admission policy, and its binding, that holds the two-person rule. The chart ships it."""

DEFAULT_NAMESPACE: Final = "bulkhead-system"
DEFAULT_EXEMPT: Final = (
    "kube-system",
    "kube-node-lease",
    "gpu-operator",
    "nvidia-gpu-operator",
    "dra-driver-nvidia-gpu",
    "nvidia-dra-driver-gpu",
)
GPU: Final = "nvidia.com/gpu"
GPU_PRODUCT: Final = "nvidia.com/gpu.product"
DEVICE_RESOURCES: Final = "deviceclass.resource.kubernetes.io/"
ZONE: Final = "topology.kubernetes.io/zone"
OUTAGE_TAINTS: Final = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def device_resource(device_class: str) -> str:
    """The resource name that Kubernetes gives the devices of a DRA class."""
    return DEVICE_RESOURCES + device_class


def loan_id(uid: str) -> str:
    """The value of the loan label for the borrow with this UID. A recreated borrow gets another."""
    return uid
