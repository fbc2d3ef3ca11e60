"""The kinds of object that Bulkhead reads or writes, and where the API server keeps them."""

from dataclasses import dataclass
from urllib.parse import quote

from bulkhead.api.names import API_VERSION, Json


@dataclass(frozen=True, slots=True)
class Kind:
    api_version: str
    name: str
    plural: str
    namespaced: bool = False

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def resource(self) -> str:
        """Its name for kubectl and RBAC, such as rollouts.argoproj.io."""
        return f"{self.plural}.{self.group}".rstrip(".")

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"

    def path(self, name: str | None = None, namespace: str | None = None, subresource: str | None = None) -> str:
        scope = ("namespaces", namespace) if self.namespaced and namespace else ()
        parts = (*scope, self.plural, name, subresource)
        return "/".join((self.root, *(quote(part, safe="") for part in parts if part)))


_ADMISSION = "admissionregistration.k8s.io"
_DRA = "resource.k8s.io/v1"
_RBAC = "rbac.authorization.k8s.io/v1"

RESERVATION = Kind(API_VERSION, "InferenceReservation", "inferencereservations")
BURST_POOL = Kind(API_VERSION, "BurstPool", "burstpools")
BORROW = Kind(API_VERSION, "BreakGlassBorrow", "breakglassborrows", True)

NODE = Kind("v1", "Node", "nodes")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
POD = Kind("v1", "Pod", "pods", True)
EVENT = Kind("v1", "Event", "events", True)
QUOTA = Kind("v1", "ResourceQuota", "resourcequotas", True)
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts", True)
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", True)
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes")
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses")
DEVICE_CLASS = Kind(_DRA, "DeviceClass", "deviceclasses")
RESOURCE_SLICE = Kind(_DRA, "ResourceSlice", "resourceslices")
RESOURCE_CLAIM = Kind(_DRA, "ResourceClaim", "resourceclaims", True)
CLAIM_TEMPLATE = Kind(_DRA, "ResourceClaimTemplate", "resourceclaimtemplates", True)
DEVICE_TAINT_RULES = tuple(
    Kind(f"resource.k8s.io/{version}", "DeviceTaintRule", "devicetaintrules")
    for version in ("v1", "v1beta2", "v1alpha3")
)
"""The newest version first."""
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets", True)
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", True)
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets", True)
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets", True)
AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", True)
KNATIVE_AUTOSCALER = Kind("autoscaling.internal.knative.dev/v1alpha1", "PodAutoscaler", "podautoscalers", True)
AIBRIX_AUTOSCALER = Kind("autoscaling.aibrix.ai/v1alpha1", "PodAutoscaler", "podautoscalers", True)
AUTOSCALERS = (AUTOSCALER, KNATIVE_AUTOSCALER, AIBRIX_AUTOSCALER)
LEADER_WORKER_SET = Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", True)
ROLLOUT = Kind("argoproj.io/v1alpha1", "Rollout", "rollouts", True)
RAY_CLUSTER = Kind("ray.io/v1", "RayCluster", "rayclusters", True)
JOB = Kind("batch/v1", "Job", "jobs", True)
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases", True)
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
API_SERVICE = Kind("apiregistration.k8s.io/v1", "APIService", "apiservices")
ROLE = Kind(_RBAC, "Role", "roles", True)
ROLE_BINDING = Kind(_RBAC, "RoleBinding", "rolebindings", True)
CLUSTER_ROLE = Kind(_RBAC, "ClusterRole", "clusterroles")
CLUSTER_ROLE_BINDING = Kind(_RBAC, "ClusterRoleBinding", "clusterrolebindings")
POLICY = Kind(f"{_ADMISSION}/v1", "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
POLICY_BINDING = Kind(f"{_ADMISSION}/v1", "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
ACCESS_REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
SELF_REVIEW = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")

NODE_POOL = Kind("karpenter.sh/v1", "NodePool", "nodepools")
NODE_CLAIM = Kind("karpenter.sh/v1", "NodeClaim", "nodeclaims")

MUTATION_VERSIONS = (f"{_ADMISSION}/v1", f"{_ADMISSION}/v1beta1")
KUEUE_VERSIONS = ("kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1")


def mutation_kinds(api_version: str) -> tuple[Kind, ...]:
    return (
        Kind(api_version, "MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
        Kind(api_version, "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings"),
    )


def kueue_kinds(api_version: str) -> tuple[Kind, ...]:
    return (
        Kind(api_version, "ResourceFlavor", "resourceflavors"),
        Kind(api_version, "ClusterQueue", "clusterqueues"),
        Kind(api_version, "LocalQueue", "localqueues", True),
    )


def kind_of(obj: Json) -> Kind:
    """Where an object lives. It is taken to be namespaced when it names a namespace."""
    name = obj["kind"]
    lower = name.lower()
    plural = lower[:-1] + "ies" if lower.endswith("y") else lower + "es" if lower.endswith("s") else lower + "s"
    return Kind(obj["apiVersion"], name, plural, bool(obj.get("metadata", {}).get("namespace")))
