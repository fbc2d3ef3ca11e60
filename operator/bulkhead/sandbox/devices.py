"""What NVIDIA's DRA driver would publish for the simulated nodes. The real scheduler allocates these devices."""

from bulkhead.api.names import GPU, GPU_PRODUCT, Json
from bulkhead.kube.client import kinds

DRIVER = "gpu.nvidia.com"
FEATURE_GATES = "--feature-gates=DRAExtendedResource=true"

GPU_CLASS: Json = {
    "apiVersion": kinds.DEVICE_CLASS.api_version,
    "kind": kinds.DEVICE_CLASS.name,
    "metadata": {"name": DRIVER},
    "spec": {
        "selectors": [
            {"cel": {"expression": f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"}}
        ],
        "extendedResourceName": GPU,
    },
}


def resource_slice(node: Json, gpus: int) -> Json:
    """The slice of a node that the API server has stored, which owns it."""
    meta = node["metadata"]
    attributes = {"type": {"string": "gpu"}}
    if product := meta["labels"].get(GPU_PRODUCT):
        attributes["productName"] = {"string": product.replace("-", " ")}
    owner = {"apiVersion": "v1", "kind": "Node", "name": meta["name"], "uid": meta["uid"], "controller": True}
    return {
        "apiVersion": kinds.RESOURCE_SLICE.api_version,
        "kind": kinds.RESOURCE_SLICE.name,
        "metadata": {"name": f"{meta['name']}-{DRIVER}", "ownerReferences": [owner]},
        "spec": {
            "driver": DRIVER,
            "nodeName": meta["name"],
            "pool": {"name": meta["name"], "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": f"gpu-{number}", "attributes": attributes} for number in range(gpus)],
        },
    }
