"""Which namespaces belong to which pool, by its list and by its selectors.

A namespace belongs to reservations or to burst pools, never both. Between two lists the incumbent keeps it, and then
the older pool. Where a selector is on either side, serving keeps it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from bulkhead.api.conditions import ConditionResult, Reason, some
from bulkhead.api.pool import BurstPool
from bulkhead.api.reservation import InferenceReservation
from bulkhead.planner.records.snapshot import AnyPool, Snapshot


@dataclass(frozen=True, slots=True)
class Members:
    """The namespaces of one pool."""

    namespaces: tuple[str, ...]
    """The listed ones, and then the selected ones by name."""
    selected: Mapping[str, int]
    """The namespaces that only a selector names, each with the index of the first selector that matches it."""
    lost: ConditionResult | None
    """Names the listed namespaces that are exempt, or that another list has."""
    contested: ConditionResult | None
    """Names the namespaces that went to serving where a selector took part. Labels cause this, not the spec."""


def members(snapshot: Snapshot, pools: Sequence[AnyPool]) -> dict[str, Members]:
    """By pool name. `pools` is in order of age."""
    first: dict[str, AnyPool] = {}
    for incumbents_only in (True, False):
        for pool in pools:
            held = set(pool.status.namespaces)
            for namespace in pool.spec.namespaces:
                if namespace in held or not incumbents_only:
                    first.setdefault(namespace, pool)

    matched = _matched(snapshot, pools)
    serving = {namespace: pool for namespace, pool in first.items() if isinstance(pool, InferenceReservation)}
    for pool in pools:
        if isinstance(pool, InferenceReservation):
            serving = dict.fromkeys(matched[pool.name], pool) | serving

    found = {}
    for pool in pools:
        trains, listed = isinstance(pool, BurstPool), pool.spec.namespaces
        taken = serving.keys() & {*listed, *matched[pool.name]} if trains else set()
        left_out = {n for n in listed if n in snapshot.exempt or (n in serving) == trains}
        lost = {n for n in left_out if n in snapshot.exempt or first[n].kind != pool.kind}
        selected = dict(matched[pool.name])
        for namespace in (*listed, *taken):
            selected.pop(namespace, None)
        found[pool.name] = Members(
            (*(n for n in listed if n not in left_out), *sorted(selected)),
            selected,
            _lost(lost, first, snapshot.exempt),
            _contested(taken - lost, serving),
        )
    return found


def _matched(snapshot: Snapshot, pools: Sequence[AnyPool]) -> Mapping[str, Mapping[str, int]]:
    """By pool, the namespaces that its selectors match. Namespaces that look alike to them are judged once."""
    keys = sorted({key for pool in pools for selector in pool.spec.namespace_selectors for key in selector.labels})
    alike: dict[tuple[str | None, ...], list[str]] = defaultdict(list)
    for namespace, labels in snapshot.namespace_labels.items() if keys else ():
        if namespace not in snapshot.exempt:
            alike[tuple(map(labels.get, keys))].append(namespace)
    found: dict[str, dict[str, int]] = {pool.name: {} for pool in pools}
    for pool in pools:
        for index, selector in reversed(list(enumerate(pool.spec.namespace_selectors))):
            for namespaces in alike.values():
                if selector.matches(snapshot.namespace_labels[namespaces[0]]):
                    found[pool.name] |= dict.fromkeys(namespaces, index)
        if pool.metadata.uid in snapshot.invalid:  # A selector that was read in part may match too much.
            found[pool.name] = {n: found[pool.name][n] for n in pool.status.namespaces if n in found[pool.name]}
    return found


def _lost(lost: Collection[str], first: Mapping[str, AnyPool], exempt: frozenset[str]) -> ConditionResult | None:
    if not lost:
        return None
    causes = (f"{n} (exempt)" if n in exempt else f"{n} (in the {first[n].kind} {first[n].name})" for n in lost)
    return ConditionResult(
        False,
        Reason.NAMESPACE_CONFLICT,
        f"Left out: {some(causes)}. A namespace belongs to reservations or to burst pools, never both, and an exempt "
        "one to neither. Take it off one list.",
    )


def _contested(taken: Collection[str], serving: Mapping[str, InferenceReservation]) -> ConditionResult | None:
    if not taken:
        return None
    return ConditionResult(
        False,
        Reason.NAMESPACE_CONFLICT,
        f"Left out: {some(f'{n} (in the InferenceReservation {serving[n].name})' for n in taken)}. Serving keeps a "
        "namespace that matches both kinds of pool. Change its labels, or narrow a selector.",
    )
