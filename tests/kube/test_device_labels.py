"""What DRA devices say of themselves, read as a device plugin's labels would be."""

from bulkhead.kube.parse.device_counter import without_devices
from bulkhead.planner.state.gpu_labels import gpu_of
from bulkhead.sandbox.devices import DRIVER, GPU_CLASS
from bulkhead.sandbox.nodes import node
from bulkhead.scheduling.gpus import Gpu
from e2e.harness.devices import resource_slice
from tests.kube.test_devices import POOL, counted, gpu


def test_a_nodes_devices_give_the_product_and_memory_of_the_least_of_them():
    def card(name, product, memory):
        attributes = {"type": {"string": "gpu"}, "productName": {"string": product}}
        return gpu(name, attributes=attributes, capacity={"memory": {"value": memory}})

    cards = resource_slice("a", DRIVER, [card("gpu-0", "NVIDIA H100", "81559Mi"), card("gpu-1", "NVIDIA A100", "40Gi")])
    found = counted(node("a", dra=True), GPU_CLASS, cards, POOL)
    assert gpu_of(found.nodes["a"], found.reservations[0].spec.nodes) == Gpu("NVIDIA-A100", 40960)
    assert without_devices(found.nodes["a"]).labels == node("a", dra=True)["metadata"]["labels"]
