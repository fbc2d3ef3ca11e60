"""What NVIDIA's DRA driver would publish for the simulated nodes. The real scheduler allocates these devices."""

from bulkhead.api.names import GPU, GPU_PRODUCT, Json
from bulkhead.kube.client import kinds

DRIVER = "gpu.nvidia.com"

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


def feature_gates(minor: int) -> str:
    """The flag, for every component, that turns on the features of DRA that Bulkhead reads."""
    rules = ",DRADeviceTaintRules=true" if minor >= 35 else ""
    return f"--feature-gates=DRAExtendedResource=true,DRADeviceTaints=true{rules}"


def runtime_config(minor: int) -> str:
    """The API server's flag that serves DeviceTaintRules."""
    return f"--runtime-config=resource.k8s.io/{'v1beta2' if minor >= 36 else 'v1alpha3'}=true"
