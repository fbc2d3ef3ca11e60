"""The pod that asks an autoscaler for a node. It does nothing, and meets the restricted security profile."""

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.planner.records.actions import Machine, Placeholder
from bulkhead.render.pod_rules import REQUIRED
from bulkhead.scheduling.selectors import HOSTNAME

IMAGE = "registry.k8s.io/pause:3.10"
LOCKED_DOWN = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}
"""No `runAsUser`, since OpenShift refuses one outside the namespace's range. The image names a user other than root."""
_LEAST = Machine(cpu=10, memory=32 << 20)
_LONGEST_RUN = 600
"""A placeholder's activeDeadlineSeconds, so that it gives its node up even if the operator is dead."""


def pod(placeholder: Placeholder, namespace: str) -> Json:
    """The placeholder's manifest.

    It outranks every pod that waits, and preempts none. Cluster Autoscaler gives the nodes that are on their way to the
    highest pods first, and would launch a second node for a placeholder that was left without one.
    """
    pool = placeholder.pool
    required = [
        {"key": rule.key, "operator": rule.operator} | ({"values": list(rule.values)} if rule.values else {})
        for rule in placeholder.requirements
    ]
    others = {"matchExpressions": [{"key": names.PLACEHOLDER, "operator": "Exists"}]}
    cpu, memory = map(max, placeholder.machine, _LEAST)
    resources = {"limits": {placeholder.resource: str(placeholder.gpus), "cpu": f"{cpu}m", "memory": str(memory)}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": placeholder.name,
            "namespace": namespace,
            "labels": {names.MANAGED_BY: names.MANAGER, names.PLACEHOLDER: pool.name},
            "ownerReferences": [
                {"apiVersion": pool.api_version, "kind": pool.kind, "name": pool.name, "uid": pool.metadata.uid}
            ],
        },
        "spec": {
            "containers": [{"name": "idle", "image": IMAGE, "resources": resources, "securityContext": LOCKED_DOWN}],
            "priorityClassName": names.PLACEHOLDER_CLASS,
            "affinity": {
                "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": required}]}} if required else {},
                "podAntiAffinity": {REQUIRED: [{"labelSelector": others, "topologyKey": HOSTNAME}]},
            },
            "tolerations": [{"key": toleration.key, "operator": "Exists"} for toleration in placeholder.tolerations],
            "terminationGracePeriodSeconds": 0,
            "activeDeadlineSeconds": _LONGEST_RUN,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
        },
    }
