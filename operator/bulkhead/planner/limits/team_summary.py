"""Adds to each team's summary what changes often, which is taken from the stored status of pools and borrows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from bulkhead.api.base import format_duration
from bulkhead.planner.limits.quotas import Quota
from bulkhead.planner.pools.model import Burst
from bulkhead.planner.records.teams import LendingOffer, TeamSummary
from bulkhead.planner.state.cluster import ClusterState

MOST_TOLD = 100
"""The most namespaces that are told of each change in what one reservation can lend."""


def with_summaries(cluster: ClusterState, quotas: Sequence[Quota]) -> Iterator[Quota]:
    offers, finishing = _offers(cluster), _finishing(cluster)
    for quota in quotas:
        if quota.summary and ((namespace := quota.namespace) in offers or namespace in finishing):
            summary = TeamSummary(quota.summary.limits, tuple(offers[namespace]), tuple(finishing[namespace]))
            quota = replace(quota, summary=summary)
        yield quota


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
