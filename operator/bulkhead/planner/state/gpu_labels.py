"""Reads what a node's GPUs are from its labels and its capacity.

With time-slicing, MPS or MIG's `single` strategy, a node offers each slice as one `nvidia.com/gpu`. Which labels say so
depends on who set the sharing up, and labels lag behind the device plugin. So capacity against the count of devices is
believed first, and the other labels where that does not tell. A reservation takes slices only if it asks for them.
"""

import re
from collections.abc import Mapping

from bulkhead.api import names
from bulkhead.api.nodes import NodeChoice
from bulkhead.planner.records.node_fields import NodeState
from bulkhead.planner.records.snapshot import Node
from bulkhead.scheduling.gpus import Gpu

_KARPENTER_COUNT = "karpenter.k8s.aws/instance-gpu-count"
_MIG_STRATEGY = "nvidia.com/mig.strategy"
_GKE_SHARES, _GKE_PARTITION = (
    f"cloud.google.com/gke-{key}" for key in ("max-shared-clients-per-gpu", "gpu-partition-size")
)
_SHARING: Mapping[str, tuple[str, ...]] = {
    f"{names.GPU}.replicas": ("", "0", "1"),
    f"{names.GPU}.sharing-strategy": ("", "none"),
    "cloud.google.com/gke-gpu-sharing-strategy": ("",),
    _GKE_SHARES: ("", "1"),
}
"""The labels of GPU Feature Discovery and of GKE that tell of sharing, and the values with which they do not."""
_MIG_SLICES = f"{names.GPU}.slices.gi"
_WHOLE_VALUES = {**_SHARING, _MIG_SLICES: ("",), _GKE_PARTITION: ("",)}
_PRODUCT = re.compile(r"(?P<name>.*?)(?:-MIG-(?P<partition>.+?))?(?P<shared>-SHARED)?")
_GIGABYTES = re.compile(r"(\d{1,4})gb", re.IGNORECASE)

SLICE_LABELS = tuple(sorted(_WHOLE_VALUES))
"""The labels by which a selector can ask for slices."""
LABELS = frozenset({*SLICE_LABELS, names.GPU_PRODUCT, f"{names.GPU}.count", _KARPENTER_COUNT, _MIG_STRATEGY})
"""All the labels on which `unwanted_slices` depends, besides the pool's own."""


def gpu_of(node: Node, node_spec: NodeChoice, state: NodeState | None = None) -> Gpu:
    """What one unit of a pool's resource is on a node. `state` is the node's state in that pool, if it is a member.

    GPU Feature Discovery takes its labels away whenever it restarts. A member then stays what it was, as it does
    through the healing delay of an outage.
    """
    now, before = _as_labelled(node, node_spec), state.gpu if state else None
    if state is None or before is None:
        return now
    if now == Gpu() or (state.out_since and not state.replaced):
        return before
    same_device = (now.product, now.partition) == (before.product, before.partition)
    return now._replace(memory=now.memory or before.memory) if same_device else now


def unwanted_slices(node: Node, node_spec: NodeChoice) -> str | None:
    """What the node offers, if that is slices and the pool counts whole GPUs.

    A pool asks for slices by counting another resource, listing a sliced product, or selecting on a slice label.
    """
    if node_spec.resource != names.GPU or (gpu := _as_labelled(node, node_spec)).is_whole:
        return None
    labels, selector = node.labels, node_spec.selector
    telling = {key for key, whole in _WHOLE_VALUES.items() if labels.get(key, "") not in whole}
    products = {key for key in (names.GPU_PRODUCT, node_spec.product_label) if any(_parts(labels.get(key, ""))[1:])}
    listed = bool(node_spec.products) and node_spec.product_label in products
    named = {*selector.match_labels, *(term.key for term in selector.match_expressions if term.operator == "In")}
    required = {term.key for term in selector.match_expressions if term.operator == "Exists"}
    return None if listed or named & (telling | products) or required & _WHOLE_VALUES.keys() else str(gpu)


def _as_labelled(node: Node, node_spec: NodeChoice) -> Gpu:
    """GPU Feature Discovery names its labels after the resource, as it was before any renaming to `.shared`."""
    labels, resource = node.labels, node_spec.resource.removesuffix(".shared")
    discovered = labels.get(f"{resource}.product") or labels.get(names.GPU_PRODUCT, "")
    chosen = discovered if node_spec.product_label == names.GPU_PRODUCT else labels.get(node_spec.product_label, "")
    (name, partition, shared), (_, discovered_partition, discovered_shared) = _parts(chosen), _parts(discovered)
    partition = partition or discovered_partition
    if resource == names.GPU:
        slices = labels.get(_MIG_SLICES)
        partition = partition or labels.get(_GKE_PARTITION) or (f"{slices}g" if slices else "")
    elif resource.startswith("nvidia.com/mig-"):
        partition = resource.removeprefix("nvidia.com/mig-")
    in_name = _GIGABYTES.findall(partition or name)
    memory = _number(labels, f"{resource}.memory") or (1024 * int(in_name[-1]) if in_name else 0)
    shares = _shares(node, node_spec.resource, named_shared=bool(shared or discovered_shared))
    return Gpu(name, memory, shares, partition)


def _shares(node: Node, offered: str, *, named_shared: bool) -> int:
    """How many units the node offers for each device, or zero for an unknown number."""
    labels, resource, size, state = node.labels, offered.removesuffix(".shared"), node.size(offered), node.managed.state
    is_gpu = resource == names.GPU
    devices = _number(labels, f"{resource}.count") or (is_gpu and _number(labels, _KARPENTER_COUNT))
    # Under MIG's mixed strategy the count includes the cards that are split, so it may equal a shared size by chance.
    if is_gpu and labels.get(_MIG_STRATEGY) == "mixed" and devices == size:
        devices = 0
    # A member that was labelled as whole GPUs has that many devices, whatever a stale label says.
    before = state.gpus if state and state.gpu and state.gpu.memory and state.gpu.is_whole else 0
    if divisors := [known for known in (devices, before) if size and known and size % known == 0]:
        return size // max(divisors)
    if (most := max(_number(labels, f"{resource}.replicas"), _number(labels, _GKE_SHARES))) > 1:
        return most
    sharing = is_gpu and any(labels.get(key, "") not in whole for key, whole in _SHARING.items())
    return 0 if sharing or named_shared or resource != offered else 1


def _parts(product: str) -> tuple[str, str, str]:
    """A product's name, its MIG profile, and its suffix for sharing."""
    found = _PRODUCT.fullmatch(product)
    return (found["name"], found["partition"] or "", found["shared"] or "") if found else (product, "", "")


def _number(labels: Mapping[str, str], key: str) -> int:
    value = labels.get(key, "")
    return int(value) if value.isdecimal() else 0
