"""Where a pod's PersistentVolumeClaims let it run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bulkhead.scheduling.model import PodInfo
from bulkhead.scheduling.selectors import NodeSelector


class Claim(NamedTuple):
    volume: str = ""
    """The PersistentVolume, once the claim is bound."""
    storage_class: str = ""
    single_pod: bool = False
    """The access mode is ReadWriteOncePod."""


@dataclass(frozen=True, slots=True)
class Storage:
    """The cluster's claims, volumes and storage classes."""

    claims: Mapping[tuple[str, str], Claim] = field(default_factory=dict)
    """By namespace and name, without those that are being deleted."""
    volumes: Mapping[str, tuple[NodeSelector, ...]] = field(default_factory=dict)
    """The node affinity of each PersistentVolume."""
    late_binding: Collection[str] = ()
    """The StorageClasses with `volumeBindingMode: WaitForFirstConsumer`."""


def resolve(pod: PodInfo, storage: Storage | None) -> PodInfo:
    """The pod with its claims replaced by what they require of a node. `storage` is None if it could not be read."""
    constraints = pod.constraints
    if not constraints.claims:
        return pod
    affinity: set[NodeSelector] = set()
    unjudged, blocker = set(constraints.unjudged), constraints.blocker
    for name in constraints.claims:
        if storage is None:
            unjudged.add("volumes, which could not be read")
        elif (claim := storage.claims.get((pod.namespace, name))) is None:
            blocker = f"the PersistentVolumeClaim {name} does not exist"
        elif claim.volume in storage.volumes:
            affinity.update(storage.volumes[claim.volume])
            if claim.single_pod:
                unjudged.add("a ReadWriteOncePod volume")
        elif not claim.volume and claim.storage_class in storage.late_binding:
            unjudged.add("a volume that is yet to be provisioned")
        else:
            blocker = f"the PersistentVolumeClaim {name} is not bound"
    resolved = constraints._replace(
        claims=(), volume_affinity=tuple(sorted(affinity)), blocker=blocker, unjudged=tuple(sorted(unjudged))
    )
    return pod._replace(constraints=resolved)
