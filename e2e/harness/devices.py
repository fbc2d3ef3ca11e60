"""Manifests for Dynamic Resource Allocation. The GPUs are those of `node(..., dra=True)`."""

from bulkhead.kube.client import kinds
from bulkhead.sandbox.devices import DRIVER
from e2e.harness.builders import pod

ON_DEVICES = {"deviceClass": DRIVER}
"""A pool's `nodes`."""
CHANNELS = "compute-domain.nvidia.com"


def device_class(name, expression=None):
    """By default, all the devices of the driver with the same name."""
    selectors = [{"cel": {"expression": expression or f"device.driver == '{name}'"}}]
    return _object(kinds.DEVICE_CLASS, name, None, {"selectors": selectors})


def resource_slice(node, driver, devices, generation=1, slices=1, name=None):
    """`devices` are names, or whole devices."""
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    listed = [{"name": each} if isinstance(each, str) else each for each in devices]
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": listed}
    return _object(kinds.RESOURCE_SLICE, name or f"{node}-{driver}", None, spec)


def claim(name, namespace, count=1, of=DRIVER, **exactly):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    requests = [{"name": "devices", "exactly": {"deviceClassName": of} | amount | exactly}]
    return _object(kinds.RESOURCE_CLAIM, name, namespace, {"devices": {"requests": requests}})


def template(name, namespace, count=1, of=DRIVER, **exactly):
    return _object(
        kinds.CLAIM_TEMPLATE, name, namespace, {"spec": claim(name, namespace, count, of, **exactly)["spec"]}
    )


def templates(*namespaces):
    """`gpus-1` to `gpus-8` in each."""
    return [template(f"gpus-{count}", namespace, count) for namespace in namespaces for count in (1, 2, 4, 8)]


def claiming(name, namespace, *sources, gpus=0, **spec):
    """A pod with a claim from each template. A source `claim/NAME` is a ResourceClaim that exists already."""
    claims = [
        {"name": f"claim-{number}"}
        | {"resourceClaimName" if each.startswith("claim/") else "resourceClaimTemplateName": each.rpartition("/")[2]}
        for number, each in enumerate(sources)
    ]
    return pod(name, namespace, gpus, resourceClaims=claims, **spec)


def _object(kind, name, namespace, spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
