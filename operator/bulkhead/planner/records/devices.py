"""The objects of Dynamic Resource Allocation (DRA), as compact records.

The planner does not count these itself. `kube.parse` turns them into node capacity and pod requests, under the
resource name that Kubernetes gives each device class, and from there a device is a GPU like any other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

CLAIM_NOT_MADE: Final = "its ResourceClaim has not been made, as when the quota of devices is used up"
DRIVER: Final = "driver"
Attribute = tuple[str, str | int | bool]
"""A qualified name, such as gpu.nvidia.com/type, or DRIVER, with its value."""
DeviceId = tuple[str, str, str]
"""The driver, the resource pool and the name of a device."""


class DeviceClass(NamedTuple):
    required: frozenset[Attribute]
    """The attributes that its selectors require of a device."""
    understood: bool = True
    """False if its selectors say more than that."""
    extended_resource: str | None = None
    """The name, such as nvidia.com/gpu, by which a pod may ask for its devices without a claim."""

    def is_within(self, other: "DeviceClass") -> bool:
        return other.required <= self.required

    def may_overlap(self, other: "DeviceClass") -> bool:
        mine = dict(self.required)
        return all(mine.get(name, value) == value for name, value in other.required)


class Device(NamedTuple):
    name: str
    whole: str
    """The GPU that it is, or is a partition of. Dynamic MIG lists every partition, though they overlap."""
    attributes: tuple[Attribute, ...]
    tainted: bool = False
    memory: int = 0
    """In MiB. Zero if its driver does not say."""


class ResourceSlice(NamedTuple):
    node: str
    driver: str
    pool: str
    generation: int
    slices_in_pool: int
    devices: tuple[Device, ...]


class DeviceTaintRule(NamedTuple):
    """Keeps new claims off the devices that it selects. A part that is None selects them all."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    device_class: str | None = None
    required: frozenset[Attribute] = frozenset()


class DeviceRequest(NamedTuple):
    device_class: str
    number: int | None
    """None for all of a node's."""


class DeviceClaim(NamedTuple):
    """A ResourceClaim or a ResourceClaimTemplate, without its requests for admin access, which take nothing."""

    requests: tuple[DeviceRequest, ...]
    choosy: bool = False
    """It has selectors, constraints or alternatives, so not every free device of the class will do."""
    allocated: tuple[tuple[str, DeviceId], ...] | None = None
    """Each device that it holds, with the class by which it asked."""
    reserved_for: tuple[str, ...] = ()
    """The UIDs of the pods that use it."""


class ClaimReference(NamedTuple):
    """One of a pod's resourceClaims."""

    claim: str
    """Empty until the claim has been made from the template."""
    template: str = ""


@dataclass(frozen=True, slots=True)
class Devices:
    """All of a cluster's DRA objects. Claims and templates are by namespace and name."""

    classes: Mapping[str, DeviceClass] = field(default_factory=dict)
    slices: Sequence[ResourceSlice] = ()
    claims: Mapping[tuple[str, str], DeviceClaim] = field(default_factory=dict)
    templates: Mapping[tuple[str, str], DeviceClaim] = field(default_factory=dict)

    def backed_by(self, name: str | None) -> str | None:
        """The extended resource that a class stands in for."""
        return self.classes[name].extended_resource if name and name in self.classes else None

    def problem(self, name: str) -> str | None:
        """Why the devices of a class cannot be counted."""
        if name not in self.classes:
            return (
                f"The DeviceClass {name} has not been seen. If this lasts, compare spec.nodes.deviceClass with "
                "`kubectl get deviceclasses`. DRA needs Kubernetes 1.34, a driver, and the chart's newest ClusterRole."
            )
        if not self.classes[name].understood:
            return (
                f"The DeviceClass {name} selects by more than equal drivers and attributes, so its devices cannot be "
                "counted. Name the driver's own class, and narrow the pool with spec.nodes.selector."
            )
        return None
