"""Manifests as plain dicts. A keyword that a builder does not know goes into the spec under its own name."""

from bulkhead.api import names
from bulkhead.kube.client import kinds
from bulkhead.sandbox.kubelets import records

IMAGE = "registry.k8s.io/pause:3.10"


def pod(
    name,
    namespace="default",
    gpus=1,
    *,
    pool=None,
    priority=None,
    resource=names.GPU,
    labels=None,
    annotations=None,
    ready_after=None,
    complete_after=None,
    stop_after=None,
    **spec,
):
    """`pool` adds its selector and toleration, `priority` names a class, and the `_after`s instruct the kubelet."""
    asked = {records.READY_AFTER: ready_after, records.COMPLETE_AFTER: complete_after, records.STOP_AFTER: stop_after}
    annotations = {key: str(value) for key, value in asked.items() if value is not None} | (annotations or {})
    container = {"name": "main", "image": IMAGE, "resources": {"limits": {resource: str(gpus)} if gpus else {}}}
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 5} | spec
    if pool:
        toleration = {"key": names.POOL, "operator": "Equal", "value": pool, "effect": "NoSchedule"}
        spec["nodeSelector"] = {names.POOL: pool} | spec.get("nodeSelector", {})
        spec["tolerations"] = [toleration, *spec.get("tolerations", ())]
    if priority:
        spec["priorityClassName"] = priority
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def deployment(template, replicas=1, **spec):
    """Named after the given pod. Its pods are labelled `app=<name>`, as are those of `daemon_set` and `job`."""
    return _controller("apps/v1", "Deployment", template, "Always", _selector(template) | {"replicas": replicas} | spec)


def daemon_set(template, **spec):
    return _controller("apps/v1", "DaemonSet", template, "Always", _selector(template) | spec)


def job(template, pods=1, **spec):
    return _controller("batch/v1", "Job", template, "Never", {"parallelism": pods, "completions": pods} | spec)


def autoscaler(name, most, namespace="serving", least=1):
    """An HPA for the Deployment of this name. With no metrics, it only keeps the replicas within its range."""
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return _object("autoscaling/v2", "HorizontalPodAutoscaler", name, namespace, spec)


def disruption_budget(app, namespace, **spec):
    """By default it allows no eviction of the pods labelled `app=<app>`."""
    spec = {"selector": {"matchLabels": {"app": app}}} | (spec or {"minAvailable": "100%"})
    return _object("policy/v1", "PodDisruptionBudget", app, namespace, spec)


def priority_class(name, value, **fields):
    metadata = {"name": name}
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata,
        "value": value,
    } | fields


def workload(name="model", replicas=1, gpus=8, **fields):
    return {"name": name, "replicas": replicas, "gpusPerReplica": gpus} | fields


def reservation(name="chat", *workloads, namespaces=("serving",), **spec):
    """With no workloads, one replica of 8 GPUs: one node, and one more as the default spare."""
    spec = {"namespaces": list(namespaces), "workloads": list(workloads) or [workload()]} | spec
    return _object(names.API_VERSION, "InferenceReservation", name, None, spec)


def team(namespace="research", gpus=64, **fields):
    return {"namespace": namespace, "maxGpus": gpus} | fields


def burst_pool(name="training", *teams, **spec):
    return _object(names.API_VERSION, "BurstPool", name, None, {"teams": list(teams) or [team()]} | spec)


def borrow(name="finetune", namespace="research", *, reservation="chat", gpus=8, duration="1h", by="alice", **spec):
    asked = {"reservation": reservation, "gpus": gpus, "duration": duration, "requestedBy": by}
    spec = asked | {"reason": "INC-1: a fine-tune lost its nodes", "checkpointable": True} | spec
    return _object(names.API_VERSION, "BreakGlassBorrow", name, namespace, spec)


def bare_crd(kind):
    """Serves a Kind, with no schema, for a controller that does not run here."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": kinds.CRD.api_version,
        "kind": kinds.CRD.name,
        "metadata": {
            "name": f"{kind.plural}.{kind.group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [{"name": kind.api_version.split("/")[1], "served": True, "storage": True, "schema": schema}],
        },
    }


def _selector(template):
    return {"selector": {"matchLabels": {"app": template["metadata"]["name"]}}}


def _controller(api_version, kind, template, restart, spec):
    meta = template["metadata"]
    metadata = {"labels": {"app": meta["name"]} | meta["labels"], "annotations": meta["annotations"]}
    spec["template"] = {"metadata": metadata, "spec": template["spec"] | {"restartPolicy": restart}}
    return _object(api_version, kind, meta["name"], meta["namespace"], spec)


def _object(api_version, kind, name, namespace, spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
