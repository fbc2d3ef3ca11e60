"""Finds the namespaces whose GPU software starts helper pods that the policies would refuse.

A driver, exporter or scheduler may run a pod that asks for a GPU or has a device claim on whichever node needs it,
reserved or not. Admission cannot tell that pod from an intruder, so its namespace has to be exempt.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bulkhead.api.names import Json
from bulkhead.kube.client import kinds
from bulkhead.planner.records.admission import KNOWN_GPUS
from bulkhead.planner.records.snapshot import AnyPool, Snapshot

_DRA_DRIVER = re.compile(r"(nvidia-dra-driver|dra-driver-nvidia).*kubelet-plugin")
_SCHEDULERS = {"kai-resource-reservation": "KAI Scheduler", "runai-reservation": "Run:ai"}
"""By namespace, the schedulers that hold a shared GPU with a pod of their own."""


@dataclass(frozen=True, slots=True)
class Helper:
    """Evidence that a namespace runs helper pods. It is `certain` when they are known to be refused."""

    namespace: str
    evidence: str
    certain: bool


def unexempted(objects: Sequence[Json], cluster: Snapshot) -> list[Helper]:
    """The strongest evidence for each namespace that is neither exempt nor a pool's own."""
    pools: list[AnyPool] = [*cluster.reservations, *cluster.burst_pools]
    skipped = cluster.exempt.union(*((*pool.spec.namespaces, *pool.status.namespaces) for pool in pools))
    resources = (*KNOWN_GPUS, *(pool.spec.nodes.resource for pool in pools))
    found: dict[str, Helper] = {}
    for helper in sorted(_helpers(objects, resources), key=lambda helper: (helper.namespace, not helper.certain)):
        if helper.namespace not in skipped:
            found.setdefault(helper.namespace, helper)
    return list(found.values())


def _helpers(objects: Sequence[Json], resources: tuple[str, ...]) -> Iterator[Helper]:
    for obj in objects:
        meta = obj.get("metadata", {})
        namespace, name = meta.get("namespace", ""), meta.get("name", "")
        if obj["kind"] == kinds.DAEMON_SET.name:
            if asks := _asks(obj["spec"]["template"]["spec"], resources):
                yield Helper(namespace, f"The pods of the DaemonSet {name} {asks}", True)
            elif _DRA_DRIVER.search(name):
                yield Helper(namespace, "NVIDIA's DRA driver starts a daemon with a claim for each ComputeDomain", True)
        elif obj["kind"] == kinds.POD.name and _names_its_node(meta) and (asks := _asks(obj["spec"], resources)):
            yield Helper(namespace, f"Pods such as {name} name their node and {asks}", namespace in _SCHEDULERS)
        elif obj["kind"] == kinds.NAMESPACE.name and name in _SCHEDULERS:
            yield Helper(name, f"{_SCHEDULERS[name]} starts a pod to hold each GPU that is shared", False)


def _asks(spec: Json, resources: tuple[str, ...]) -> str | None:
    if spec.get("resourceClaims"):
        return "have a device claim"
    containers = (*spec.get("initContainers", ()), *spec.get("containers", ()))
    limits = (limit for container in containers for limit in container.get("resources", {}).get("limits", {}).items())
    return next((f"ask for {key}" for key, amount in limits if key.startswith(resources) and amount != "0"), None)


def _names_its_node(metadata: Json) -> bool:
    """Whether the pod's creator set `nodeName`. A scheduler's Binding leaves no managed field."""
    return any(
        "f:nodeName" in entry.get("fieldsV1", {}).get("f:spec", {}) for entry in metadata.get("managedFields", ())
    )
