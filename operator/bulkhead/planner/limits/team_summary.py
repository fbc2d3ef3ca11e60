"""Adds to each team's summary what changes often, which is taken from the stored status of pools and borrows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from bulkhead.api.base import format_duration
from bulkhead.api.borrow import Phase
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
            is_told = sum(map(len, audiences.values())) <= MOST_TOLD
            active = (borrow for borrow in cluster.snapshot.borrows if borrow.status.phase is Phase.ACTIVE)
            to_pools = [borrow for borrow in active if borrow.spec.burst_pool and cluster.lender_of(borrow) is pool]
            holders = {borrow.spec.burst_pool: f"{borrow.namespace}/{borrow.name}" for borrow in to_pools}
            # A team's loan outranks a burst pool's. Two borrows hold one loan while it is being extended.
            yielding = sum({borrow.loan: borrow.status.gpus or 0 for borrow in to_pools}.values())
            for burst_pool, namespaces in audiences.items():
                gpus = min(terms.max_gpus, pool.obj.status.lendable_gpus + (0 if burst_pool else yielding))
                offer = LendingOffer(
                    reservation=pool.name,
                    burst_pool=burst_pool,
                    max_gpus=terms.max_gpus,
                    max_duration=format_duration(terms.max_duration),
                    lendable_gpus=gpus if is_told else None,
                    active_borrow=holders.get(burst_pool),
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
