"""What Kueue should be told: each queued pool's real size, its teams' limits, and the loans to those teams."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from bulkhead.api.borrow import Phase
from bulkhead.planner.admission import AdmissionConfig
from bulkhead.planner.allocation import PoolAllocation
from bulkhead.planner.cluster_state import ClusterState
from bulkhead.planner.pools import Pool
from bulkhead.planner.quotas import is_queued


@dataclass(frozen=True, slots=True)
class PoolQueue:
    pool: str
    resource: str
    fabric_label: str | None
    gpus: tuple[tuple[str, int], ...]
    """The usable GPUs of each fabric; one unnamed fabric where the pool has no fabricLabel."""
    teams: tuple[tuple[str, int], ...]
    """Each namespace that exists, with its maxGpus."""
    flavors_only: bool
    is_open: bool


@dataclass(frozen=True, slots=True)
class LoanQueue:
    id: str
    namespace: str
    borrow: str
    reservation: str
    resource: str
    gpus: int
    is_open: bool


def loan_queues(cluster: ClusterState, guards: AdmissionConfig) -> Iterator[LoanQueue]:
    """One for each borrow, from its approval until it is finished."""
    for borrow in cluster.snapshot.borrows:
        pool, status = cluster.pools.by_name.get(borrow.spec.reservation), borrow.status
        if pool and status.phase not in (Phase.PENDING, Phase.FINISHED):
            gpus, is_open = status.gpus or borrow.spec.gpus, guards.lends(borrow.loan)
            yield LoanQueue(
                borrow.loan, borrow.namespace, borrow.name, pool.name, pool.node_spec.resource, gpus, is_open
            )


def queues(cluster: ClusterState, allocations: Mapping[Pool, PoolAllocation]) -> list[PoolQueue]:
    found = []
    for pool in cluster.pools.bursts:
        spec, choice = pool.obj.spec, pool.node_spec
        if spec.queue and is_queued(cluster, pool):
            gpus: Counter[str] = Counter()
            for node in allocations[pool].nodes:
                gpus[node.obj.labels.get(choice.fabric_label or "", "")] += node.obj.usable(choice.resource)
            granted = {each for each in pool.namespaces if each in cluster.snapshot.namespaces}
            found.append(
                PoolQueue(
                    pool=pool.name,
                    resource=choice.resource,
                    fabric_label=choice.fabric_label,
                    gpus=tuple(sorted(gpus.items())) or (("", 0),),
                    teams=tuple((team.namespace, team.max_gpus) for team in spec.teams if team.namespace in granted),
                    flavors_only=spec.queue.kueue.flavors_only,
                    is_open=spec.is_open(cluster.clock.now),
                )
            )
    return found
