"""The drill's pods. They do nothing, meet the restricted security profile, and end by themselves if it is killed."""

from collections.abc import Iterable

from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.kube.parse.records import condition_of
from bulkhead.render.placeholder import LOCKED_DOWN

LIFETIME = 900


def manifest(name: str, namespace: str, image: str, limits: Json, *parts: Json) -> Json:
    """An idle pod. Each of `parts` is merged into its spec, and their tolerations add up."""
    container = {"name": "idle", "image": image, "resources": {"limits": limits}, "securityContext": LOCKED_DOWN}
    spec: Json = {
        "containers": [container],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "activeDeadlineSeconds": LIFETIME,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    for part in parts:
        spec |= part | {"tolerations": [*spec.get("tolerations", ()), *part.get("tolerations", ())]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def claim_template(name: str, namespace: str, device_class: str, gpus: int) -> Json:
    request = {"name": "gpus", "exactly": {"deviceClassName": device_class, "count": gpus}}
    return {
        "apiVersion": kinds.CLAIM_TEMPLATE.api_version,
        "kind": kinds.CLAIM_TEMPLATE.name,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"spec": {"devices": {"requests": [request]}}},
    }


def with_claim(pod: Json, template: str) -> Json:
    pod["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": template}]
    pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpus"}]
    return pod


def only_on(node: str) -> Json:
    return _affinity("In", [node])


def not_on(nodes: Iterable[str]) -> Json:
    return _affinity("NotIn", sorted(nodes))


def node_of(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


def is_ready(pod: Json) -> bool:
    return condition_of(pod, "Ready").get("status") == "True" and not pod["metadata"].get("deletionTimestamp")


def has_ended(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_disrupted(pod: Json) -> bool:
    """Whether it was preempted or evicted."""
    return condition_of(pod, "DisruptionTarget").get("status") == "True"


def turned_down(pod: Json) -> str | None:
    """What the scheduler said, if it has tried the pod and not placed it."""
    found = condition_of(pod, "PodScheduled")
    return found.get("message", "it waits") if found.get("status") == "False" else None


def is_decided(pod: Json) -> bool:
    return bool(node_of(pod) or turned_down(pod))


def _affinity(operator: str, nodes: list[str]) -> Json:
    terms = [{"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]} for name in nodes]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}} if nodes else {}
