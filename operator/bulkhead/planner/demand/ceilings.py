"""Raises workloads to their autoscalers' ceilings.

Where one ceiling covers several workloads, such as the two halves of a rollout, one workload holds the room for all and
the others have a peak of zero.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from bulkhead.planner.demand.scaling import Scaled, Scaling
from bulkhead.planner.demand.workload import Workload
from bulkhead.planner.records.controllers import Autoscaler

_SET_A_CEILING = "Set its maximum. KEDA's maxReplicaCount of 100 is its default, and counts as none."


def scaled(scaling: Scaling, workloads: Iterable[Workload]) -> Iterator[Workload]:
    """The workloads with their autoscalers' ceilings."""
    by_key = defaultdict(list)
    for workload in workloads:
        by_key[workload.key].append(workload)
    for group in scaling.groups:
        by_resource = defaultdict(list)
        for source in group.autoscalers:
            for workload in by_key.pop((group.namespace, source), ()):
                # A revision that cannot run must not hold the ceiling of those that can.
                by_resource[workload.resource, workload.outside, workload.misfit].append(workload)
        for members in by_resource.values():
            for workload in _share_ceiling(scaling, group, members):
                by_key[workload.key].append(workload)
    return chain.from_iterable(by_key.values())


def _share_ceiling(scaling: Scaling, group: Scaled, members: Sequence[Workload]) -> list[Workload]:
    """Workloads that make up one replica together are each multiplied. Revisions get the ceiling once."""
    if group.rollout and (strategy := group.rollout.strategy):
        members = [replace(member, strategy=strategy) for member in members]
    replicas, autoscaler = group.replicas, group.autoscalers[members[0].source]
    several = bool(replicas and sum(member.ceiling for member in members) >= 2 * replicas)
    if autoscaler and replicas and several and group.exact:
        parts = defaultdict(list)
        for member in sorted(members, key=lambda member: member.source):
            parts[member.gpus_per_pod, member.pods_per_replica].append(member)
        found = []
        for first, *alike in parts.values():
            total = first.ceiling + sum(member.ceiling for member in alike)
            host = _raised(replace(first, ceiling=total), autoscaler, max(1, total // replicas))
            found += _hosting(host, alike, group.name if len(parts) == 1 else "")
        return found
    host, *others = sorted(
        (_raised(member, group.autoscalers[member.source]) for member in members),
        key=lambda member: (member.peak * member.gpus_per_replica, scaling.created(member.key), member.source),
        reverse=True,
    )
    # At zero replicas, nothing tells the parts of one replica, such as prefill and decode, from revisions.
    if autoscaler and ((replicas == 0 and others) if group.exact else (several or not replicas)):
        fix = scaling.rights_to_grant(autoscaler) or "Declare its peak in spec.workloads."
        host = replace(host, doubt=f"{autoscaler}, and how many pods one of its replicas has is not known. {fix}")
    if group.rollout:
        host = replace(host, rollout=host.in_turn(group.autoscalers, group.rollout.replicas or 0))
    return _hosting(host, others, group.name, grows=not (group.rollout and host.strategy.in_turn))


def _raised(workload: Workload, autoscaler: Autoscaler | None, per_replica: int = 1) -> Workload:
    """The workload at an autoscaler's ceiling, where it has `per_replica` replicas for each of the target's."""
    if autoscaler is None:
        return workload
    if autoscaler.retired:
        return replace(workload, ceiling=workload.wanted, surge=0)
    ceiling = max(workload.ceiling, per_replica * (autoscaler.max_replicas or autoscaler.min_replicas))
    fix = "Set max-scale, or KServe's maxReplicas." if autoscaler.service else _SET_A_CEILING
    return replace(
        workload.up_to(ceiling),
        autoscaler=autoscaler.name or None,
        doubt=workload.doubt if autoscaler.max_replicas else f"{autoscaler} with no ceiling. {fix}",
    )


def _hosting(host: Workload, others: Sequence[Workload], name: str, *, grows: bool = True) -> list[Workload]:
    """Put the others' pods into the host's room, which `grows` if they ask for more. Larger pods keep their own."""
    if not others and not name:
        return [host]
    guests, hosted = [], host.hosted
    for other in others:
        autoscaler = host.autoscaler if other.wanted else None
        side_by_side = host.gpus_per_pod // other.gpus_per_pod * (host.pods_per_replica >= other.pods_per_replica)
        hosted += -(-other.needed // side_by_side) if side_by_side else 0
        guests.append(replace(other, ceiling=0 if side_by_side else other.needed, surge=0, autoscaler=autoscaler))
    ceiling = max(host.ceiling, host.wanted + hosted - host.surge if grows else 0)
    return [replace(host, name=name or host.name, ceiling=ceiling, hosted=hosted), *guests]
