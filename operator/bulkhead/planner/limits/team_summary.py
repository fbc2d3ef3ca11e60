"""Puts each team's summary on one of its quotas. What changes often is taken from the reservations' stored status."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from bulkhead.api import names
from bulkhead.api.base import format_duration
from bulkhead.planner.limits.quotas import Quota
from bulkhead.planner.pools.model import Burst
from bulkhead.planner.records.teams import LendingOffer, TeamLimits, TeamSummary
from bulkhead.planner.state.cluster import ClusterState

_CARRIERS = (names.MUST_FINISH_CLASS, names.DEVICE_QUOTA)
"""Every team has one of these. Few pods count against the first, so that a write to it seldom meets an admission."""
MOST_TOLD = 100
"""The most namespaces that are told of each change in what one reservation can lend."""


def with_summaries(cluster: ClusterState, quotas: Sequence[Quota]) -> Iterator[Quota]:
    limits, offers, finishing = _limits(cluster), _offers(cluster), _finishing(cluster)
    for quota in quotas:
        if quota.name in _CARRIERS and (own := limits.pop(namespace := quota.namespace, None)):
            summary = TeamSummary(tuple(own), tuple(offers.get(namespace, ())), tuple(finishing.get(namespace, ())))
            quota = replace(quota, summary=summary)
        yield quota


def _limits(cluster: ClusterState) -> dict[str, list[TeamLimits]]:
    found = defaultdict(list)
    for pool in cluster.pools.bursts:
        resource = pool.node_spec.resource
        for namespace, team in pool.teams.items():
            found[namespace].append(
                TeamLimits(pool.name, resource, team.max_gpus, team.must_finish_gpus, team.guaranteed_gpus)
            )
    return found


def _offers(cluster: ClusterState) -> dict[str, list[LendingOffer]]:
    found = defaultdict(list)
    for pool in cluster.pools.reservations:
        if terms := pool.obj.spec.lending:
            bursts = (burst for name in terms.to_pools if isinstance(burst := cluster.pools.by_name.get(name), Burst))
            audiences = {None: terms.to} | {burst.name: burst.namespaces for burst in bursts}
            lendable = pool.obj.status.lendable_gpus if sum(map(len, audiences.values())) <= MOST_TOLD else None
            for burst_pool, namespaces in audiences.items():
                offer = LendingOffer(
                    pool.name, burst_pool, terms.max_gpus, format_duration(terms.max_duration), lendable
                )
                for namespace in namespaces:
                    found[namespace].append(offer)
    return found


def _finishing(cluster: ClusterState) -> dict[str, list[tuple[str, datetime]]]:
    found = defaultdict(list)
    for pool in cluster.pools.reservations:
        for node in pool.obj.status.finishing:
            for namespace in {pod.namespace for pod in cluster.snapshot.pods.get(node.name, ())}:
                found[namespace].append((node.name, node.until))
    return found
