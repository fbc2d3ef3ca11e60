"""The partition that the demo drills, on the sandbox's eight nodes."""

from bulkhead.api.conditions import Type
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.kube.parse.resources import read_resource
from bulkhead.sandbox.processes import wait

STORY = (
    "Kubernetes is real here, and the GPU nodes are simulated. The reservation chat holds 3 replicas of 8 GPUs, and a "
    "spare node. The burst pool training has the rest, for the team research."
)
RESERVATION = InferenceReservation.model_validate(
    {
        "metadata": {"name": "chat"},
        "spec": {
            "namespaces": ["serving"],
            "workloads": [{"name": "model", "replicas": 3, "gpusPerReplica": 8}],
            "healing": {"after": "2s"},
            "lending": {"to": ["research"], "maxGpus": 16, "reclaimWithin": "30s"},
        },
    }
)
BURST_POOL = BurstPool.model_validate(
    {"metadata": {"name": "training"}, "spec": {"teams": [{"namespace": "research", "maxGpus": 64}]}}
)
_PATIENCE = 60


def apply(client: Client, device_class: str | None = None) -> None:
    """Returns once it is enforced. With `device_class`, its GPUs are DRA devices."""
    namespaces = (*RESERVATION.spec.namespaces, *BURST_POOL.spec.namespaces)
    for name in namespaces:
        client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    for pool in (RESERVATION, BURST_POOL):
        manifest = pool.manifest()
        if device_class:
            manifest["spec"]["nodes"] = {"deviceClass": device_class}
            manifest["spec"].get("lending", {})["withoutPreemption"] = "Allow"
        client.create(manifest)

    def problems() -> list[str]:
        found = [
            f"{name} has no ServiceAccount"
            for name in namespaces
            if not client.find(kinds.SERVICE_ACCOUNT, "default", name)
        ]
        for pool, _ in map(read_resource, (*client.items(kinds.RESERVATION), *client.items(kinds.BURST_POOL))):
            if not pool.status.holds(Type.READY):
                ready = pool.status.condition(Type.READY)
                found.append(f"{pool.name}: {ready.message if ready else 'the operator has not seen it'}")
        return found

    if not wait(lambda: not problems(), _PATIENCE):
        raise BulkheadError(f"the demo's partition was not Ready after {_PATIENCE} s. {'; '.join(problems())}")
