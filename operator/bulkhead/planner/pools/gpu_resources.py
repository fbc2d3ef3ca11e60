"""Nodes that offer several GPU resources, such as whole GPUs beside MIG slices.

A pool is sized by the one resource in its spec. It takes nodes whole, though, so the other GPU resources of those nodes
are the pool's too: its namespaces' pods that ask for one join it, and every limit applies to each resource apart.
"""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.planner.records.admission import KNOWN_GPUS
from bulkhead.planner.records.snapshot import AnyPool, Snapshot

_MIG_PROFILE = re.compile(r"nvidia\.com/mig-(?:\dc\.)?([1-7])g\.")
_WHOLE = (names.GPU, f"{names.GPU}.shared", "amd.com/gpu")


class OtherResources(NamedTuple):
    by_pool: Mapping[str, frozenset[str]]
    """The GPU resources, besides its own, of the nodes that each pool could hold."""
    outside: frozenset[str] = frozenset()
    """The resources that nodes outside every pool offer too. A pod that asks for one is not pinned to a pool."""


def other_resources(snapshot: Snapshot, pools: Sequence[AnyPool]) -> OtherResources:
    found: dict[str, frozenset[str]] = {pool.name: frozenset() for pool in pools}
    # Nodes with equal capacities usually share one instance, so identity works as a cache key.
    capacities = {id(node.capacity): node.capacity for node in snapshot.nodes.values()}
    offers = {key: _gpus_among(capacity) for key, capacity in capacities.items()}
    counted = {pool.spec.nodes.resource for pool in pools}
    if all(len(gpus.union(filter(capacities[key].get, counted))) < 2 for key, gpus in offers.items()):
        return OtherResources(found)
    outside: set[str] = set()
    for node in snapshot.nodes.values():
        gpus = offers[id(node.capacity)]
        if len(gpus) == 1 and gpus <= counted and sum(map(node.size, counted - gpus)) == 0:
            continue
        able = [pool for pool in pools if node.size(pool.spec.nodes.resource) and pool.spec.nodes.matches(node.labels)]
        for pool in able:
            found[pool.name] |= gpus - {pool.spec.nodes.resource}
        outside.update(() if able else gpus)
    return OtherResources(found, frozenset().union(*found.values()) & (outside - counted))


def _gpus_among(capacity: Mapping[str, int]) -> frozenset[str]:
    return frozenset(name for name, amount in capacity.items() if amount and name.startswith(KNOWN_GPUS))


@lru_cache(256)
def worth(resource: str, unit: str) -> Fraction:
    """How much of a pool's resource `unit` one of another is worth. A MIG slice of 2g is two sevenths of a GPU.

    Zero where that is not known, as for a vendor's millicores. Such a resource is not limited.
    """
    if resource == unit:
        return Fraction(1)
    return _share(resource) / _share(unit) if _share(unit) else Fraction(0)


def _share(resource: str) -> Fraction:
    profile = _MIG_PROFILE.match(resource)
    return Fraction(int(profile[1]), 7) if profile else Fraction(resource in _WHOLE)
