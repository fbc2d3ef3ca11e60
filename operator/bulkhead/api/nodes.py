"""What both kinds of pool share: how they choose nodes, and what they report."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from bulkhead.api import names
from bulkhead.api.base import DNS_NAME, LabelKey, LabelValue, Model, PoolName, ResourceName, Rule
from bulkhead.api.conditions import Status
from bulkhead.api.provisioning import ProvisioningStatus

MAX_NAMESPACES = 500

NAME_FITS_A_LABEL = Rule(
    "a pool's name is a label value, so it has at most 63 characters of a-z, 0-9, - and .",
    "size(self.metadata.name) <= 63",
    lambda self: len(self.name) <= 63 and re.fullmatch(DNS_NAME, self.name) is not None,
)
NO_PROVISIONING_OF_DEVICES = Rule(
    "a placeholder pod cannot ask an autoscaler for DRA devices; remove provisioning or nodes.deviceClass",
    "!has(self.provisioning) || !has(self.nodes) || !has(self.nodes.deviceClass)",
    lambda self: not (self.provisioning and self.nodes.device_class),
)


class Mode(StrEnum):
    ENFORCE = "Enforce"
    WARN = "Warn"


class LabelRequirement(Model):
    """A requirement on one label."""

    key: LabelKey
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label relates to the values."""
    values: Annotated[tuple[LabelValue, ...], Field(max_length=1000)] = ()
    """The values, for In and NotIn."""

    rules = (
        Rule(
            "In and NotIn need values; Exists and DoesNotExist take none",
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            lambda self: (self.operator in ("In", "NotIn")) == bool(self.values),
        ),
    )

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Model):
    """A label selector. Every part of it must match."""

    match_labels: Annotated[dict[str, LabelValue], Field(max_length=32)] = Field(default_factory=dict)
    """Labels that must be there."""
    match_expressions: Annotated[tuple[LabelRequirement, ...], Field(max_length=32)] = ()
    """Requirements that the labels must meet."""

    rules = (
        Rule(
            "a selector cannot use bulkhead.dev/ labels, which follow from it",
            "(!has(self.matchLabels) || self.matchLabels.all(key, !key.startsWith('bulkhead.dev/'))) && "
            "(!has(self.matchExpressions) || self.matchExpressions.all(e, !e.key.startsWith('bulkhead.dev/')))",
            lambda self: not any(key.startswith(f"{names.GROUP}/") for key in self.labels),
        ),
    )

    @property
    def labels(self) -> set[str]:
        return {*self.match_labels, *(requirement.key for requirement in self.match_expressions)}

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.match_labels.items()) and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


class NamespaceSelector(Selector):
    """A label selector for namespaces. Every part of it must match."""

    rules = (
        Rule(
            "an empty selector would match every namespace; name at least one label",
            "(has(self.matchLabels) && size(self.matchLabels) > 0) || "
            "(has(self.matchExpressions) && size(self.matchExpressions) > 0)",
            lambda self: bool(self.labels),
        ),
    )


class NodeChoice(Model):
    """Which nodes the pool may hold."""

    selector: Selector = Selector()
    """Only nodes with these labels."""
    products: Annotated[tuple[LabelValue, ...], Field(max_length=64)] = ()
    """The allowed SKUs; empty means any. A reservation takes a time-sliced (-SHARED) product only if it is listed."""
    product_label: LabelKey = names.GPU_PRODUCT
    """The node label that holds the SKU."""
    extended_resource: Annotated[ResourceName, Field(alias="resource")] = names.GPU
    """The extended resource that is counted, such as amd.com/gpu or nvidia.com/mig-1g.10gb."""
    device_class: PoolName | None = None
    """Count the DRA devices of this DeviceClass, such as gpu.nvidia.com, and not a device plugin's resource."""
    fabric_label: LabelKey | None = None
    """A multi-node replica or loan stays within one value of this node label. A replica with room in no one value
    still starts, and TopologyHeld is then false. A burst pool with Kueue gets one flavor for each value, so that a
    gang stays within one too."""

    rules = (
        Rule(
            "set resource or deviceClass, not both",
            f"!has(self.deviceClass) || !has(self.resource) || self.resource == '{names.GPU}'",
            lambda self: self.device_class is None or self.extended_resource == names.GPU,
        ),
        Rule(
            "to count DRA devices, set deviceClass and not resource",
            f"!has(self.resource) || !self.resource.startsWith('{names.DEVICE_RESOURCES}')",
            lambda self: not self.extended_resource.startswith(names.DEVICE_RESOURCES),
        ),
    )

    @property
    def resource(self) -> str:
        """The resource that is counted. A device class is counted under the name that Kubernetes gives it."""
        return names.device_resource(self.device_class) if self.device_class else self.extended_resource

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.selector.matches(labels) and (not self.products or labels.get(self.product_label) in self.products)


class PoolStatus(Status):
    nodes: tuple[str, ...] = ()
    """The nodes that the pool holds."""
    node_count: int = 0
    """How many nodes it holds."""
    gpus: int = 0
    """The usable GPUs on them."""
    provisioning: ProvisioningStatus | None = None
    """What was asked of the autoscaler, and what came."""
    namespaces: tuple[str, ...] = ()
    """The namespaces that belong to the pool: those that it lists or selects, less any lost in a conflict."""
