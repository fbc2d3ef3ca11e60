"""Tells a slice of a GPU from a GPU.

With time-slicing, MPS or MIG's `single` strategy, a node offers each slice as one `nvidia.com/gpu`. Only its labels say
so, and which labels depends on who set the sharing up. A reservation counts such a node only if it asks for slices.
"""

from collections.abc import Mapping

from bulkhead.api import names
from bulkhead.api.nodes import NodeChoice

_WHOLE_VALUES: Mapping[str, tuple[str, ...]] = {
    "nvidia.com/gpu.replicas": ("", "0", "1"),
    "nvidia.com/gpu.sharing-strategy": ("", "none"),
    "nvidia.com/gpu.slices.gi": ("",),
    "cloud.google.com/gke-gpu-sharing-strategy": ("",),
    "cloud.google.com/gke-max-shared-clients-per-gpu": ("", "1"),
    "cloud.google.com/gke-gpu-partition-size": ("",),
}
"""The labels of GPU Feature Discovery and of GKE that tell of slices, and the values with which they do not."""

LABELS = frozenset({names.GPU_PRODUCT, *_WHOLE_VALUES})


def offers_unwanted_slices(node_spec: NodeChoice, labels: Mapping[str, str]) -> bool:
    """A pool asks for slices by counting another resource, listing a sliced product, or selecting on a slice label."""
    telling = {key for key, whole in _WHOLE_VALUES.items() if labels.get(key, "") not in whole}
    products = {key for key in (names.GPU_PRODUCT, node_spec.product_label) if _is_sliced(labels.get(key, ""))}
    if node_spec.resource != names.GPU or not (telling or products):
        return False
    listed = bool(node_spec.products) and node_spec.product_label in products
    selector = node_spec.selector
    named = {*selector.match_labels, *(term.key for term in selector.match_expressions if term.operator == "In")}
    required = {term.key for term in selector.match_expressions if term.operator == "Exists"}
    return not (listed or named & (telling | products) or required & telling)


def _is_sliced(product: str) -> bool:
    return product.endswith("-SHARED") or "-MIG-" in product
