"""Places each team's guaranteedGpus on a queued pool's fabrics, as the quota that the team owns in Kueue.

Kueue takes GPUs back only from a team that uses more than it owns, lowest priority first, whatever the priority of the
job that asks. So a team also owns the GPUs of its running must-finish pods, and those count towards its guarantee.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bulkhead.planner.pools.model import Burst
from bulkhead.planner.records.pods import Pod
from bulkhead.planner.state.cluster import ClusterState


@dataclass(frozen=True, slots=True)
class Guarantees:
    owned: Mapping[str, Mapping[str, int]]
    """By namespace and fabric, the GPUs that no other team can take."""
    lacking: int
    """The guaranteed GPUs for which the pool has no room. Every team's guarantee shrinks by the same share."""


def place(cluster: ClusterState, pool: Burst, must_finish: Iterable[Pod], sizes: Mapping[str, int]) -> Guarantees:
    """`must_finish` are the pool's running pods of that class. `sizes` has the GPUs of each fabric with a flavor."""
    teams = {name: team for name, team in pool.teams.items() if name in cluster.snapshot.namespaces}
    free, owned = dict(sizes), defaultdict[str, Counter[str]](Counter)

    def give(namespace: str, fabric: str, gpus: int) -> int:
        if gpus := min(gpus, free[fabric], teams[namespace].max_gpus - owned[namespace].total()):
            owned[namespace][fabric] += gpus
            free[fabric] -= gpus
        return gpus

    for pod in must_finish:
        fabric = fabric_of(pool, cluster.snapshot.nodes[pod.node].labels, sizes)
        if pod.namespace in teams and fabric is not None:
            give(pod.namespace, fabric, pool.gpus_for(pod))

    due = {name: team.guaranteed_gpus - owned[name].total() for name, team in teams.items() if team.guaranteed_gpus}
    wanted, room = sum(max(0, gpus) for gpus in due.values()), sum(free.values())
    for namespace in sorted((name for name in due if due[name] > 0), key=lambda name: (-due[name], name)):
        left = due[namespace] * min(room, wanted) // wanted
        # A gang needs one fabric. Going by name keeps a guarantee where it is while other fabrics grow and shrink.
        whole = [fabric for fabric in sorted(free) if free[fabric] >= left]
        for fabric in whole[:1] or sorted(free, key=lambda fabric: (-free[fabric], fabric)):
            left -= give(namespace, fabric, left)
    return Guarantees({name: dict(gpus) for name, gpus in owned.items() if gpus}, max(0, wanted - room))


def fabric_of(pool: Burst, labels: Mapping[str, str], fabrics: Mapping[str, int]) -> str | None:
    """The fabric of a node with these labels. None if the pool has no flavor for it."""
    fabric = labels.get(pool.node_spec.fabric_label or "", "")
    return fabric if fabric in fabrics else None
