"""The objects that serving stacks make, with the owners, labels and fields that their controllers give them.

None of those controllers runs in the tests. Kubernetes' own turn the Deployments and ReplicaSets into pods.
"""

from bulkhead.kube.client import kinds
from bulkhead.kube.client.kinds import Kind
from e2e.harness.builders import bare_crd, deployment, pod

ROLLOUT = kinds.ROLLOUT
CLIQUE = Kind("grove.io/v1alpha1", "PodClique", "podcliques", True)
SCALING_GROUP = Kind("grove.io/v1alpha1", "PodCliqueScalingGroup", "podcliquescalinggroups", True)
CLIQUE_SET = Kind("grove.io/v1alpha1", "PodCliqueSet", "podcliquesets", True)
DISAGGREGATED_SET = Kind("disaggregatedset.x-k8s.io/v1", "DisaggregatedSet", "disaggregatedsets", True)
ROLE_SCALER = Kind("disaggregatedset.x-k8s.io/v1", "DisaggregatedSetRoleScaler", "disaggregatedsetrolescalers", True)
STORM_SERVICE = Kind("orchestration.aibrix.ai/v1alpha1", "StormService", "stormservices", True)
ROLE_SET = Kind("orchestration.aibrix.ai/v1alpha1", "RoleSet", "rolesets", True)
POD_SET = Kind("orchestration.aibrix.ai/v1alpha1", "PodSet", "podsets", True)
RAY_SERVICE = Kind("ray.io/v1", "RayService", "rayservices", True)
MODEL = Kind("example.com/v1", "Model", "models", True)
SHARD = Kind("example.com/v1", "Shard", "shards", True)
"""Two kinds of which Bulkhead has never heard."""


def scalable_crd(kind):
    crd = bare_crd(kind)
    paths = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    crd["spec"]["versions"][0]["subresources"] = {"scale": paths}
    return crd


def custom(kind, name, status=None, **spec):
    metadata = {"name": name, "namespace": "serving"}
    found = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
    return found | ({"status": status} if status else {})


def reference(obj):
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": obj["metadata"]["name"]}


def with_metadata(obj, **metadata):
    return obj | {"metadata": obj["metadata"] | metadata}


def owned(obj, owner):
    link = reference(owner) | {"uid": owner["metadata"].get("uid", "uid"), "controller": True}
    return with_metadata(obj, ownerReferences=[link])


def pods_of(owner, number, gpus=8, **fields):
    """Pods that an object owns itself."""
    stem = "-".join((owner["metadata"]["name"], *fields.get("labels", {}).values()))
    return [owned(pod(f"{stem}-{index}", "serving", gpus, **fields), owner) for index in range(number)]


def hpa(target, most, sees=0):
    """`sees` is the count of replicas in its status."""
    status = {"currentReplicas": sees, "desiredReplicas": sees} if sees else None
    name = target["metadata"]["name"]
    return custom(kinds.AUTOSCALER, name, status, scaleTargetRef=reference(target), maxReplicas=most)


def replica_set(rollout, revision, replicas, gpus=8, **fields):
    template = pod(f"{rollout['metadata']['name']}-{revision}", "serving", gpus, **fields)
    made = owned(deployment(template, replicas) | {"kind": "ReplicaSet"}, rollout)
    return with_metadata(made, labels={"rollouts-pod-template-hash": revision})


def revision(number, replicas, most=None, reachability="Reachable", gpus=8, service="chat", **fields):
    """The Deployment and the PodAutoscaler of one Knative revision."""
    name, labels = f"{service}-{number:05}", {"serving.knative.dev/configuration": service}
    made = deployment(pod(f"{name}-deployment", "serving", gpus, labels=labels, **fields), replicas)
    made["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 0}}
    scaler = custom(kinds.KNATIVE_AUTOSCALER, name, scaleTargetRef=reference(made), reachability=reachability)
    annotations = {} if most is None else {"autoscaling.knative.dev/max-scale": str(most)}
    return made, with_metadata(scaler, labels=labels, annotations=annotations)


def aibrix_autoscaler(target, most, role=None, sees=0, **spec):
    spec |= {"scaleTargetRef": reference(target), "maxReplicas": most}
    spec |= {"subTargetSelector": {"roleName": role}} if role else {}
    status = {"actualScale": sees, "desiredScale": sees}
    return custom(kinds.AIBRIX_AUTOSCALER, role or target["metadata"]["name"], status, **spec)
