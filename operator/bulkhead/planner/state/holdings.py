"""Tallies the GPUs that each namespace's pods hold, as a ResourceQuota counts them.

The quotas, the repairs, on-demand pools and `why` all read this one tally.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from bulkhead.api import names
from bulkhead.planner.pools.model import Pool
from bulkhead.planner.records.pods import UNBOUND, Pod, PodKind, PodList
from bulkhead.planner.records.roles import Roles
from bulkhead.planner.records.snapshot import Snapshot


class Stage(Enum):
    """The state of a pod that is not at work on a sound node."""

    STARTING = auto()
    """It has no node yet, and nothing says that it will get none."""
    UNSCHEDULABLE = auto()
    LEAVING = auto()
    """It is terminating, or is on a reserved node that takes no new pod."""
    LOST = auto()
    """It is bound to a node that is down or gone."""


Place = Pool | Stage | None
"""The pool in which a pod runs, its stage, or None for a node outside every pool."""


class Holding(NamedTuple):
    """A group of one namespace's pods that every quota counts alike."""

    resource: str
    priority_class: str
    place: Place
    terminating: bool


class Holdings:
    """A waiting pod whose resource claims have not been made holds nothing, since a quota of devices counts claims."""

    def __init__(self, snapshot: Snapshot, roles: Roles, nodes: Iterable[tuple[PodList, Place, int]]) -> None:
        """`nodes` has the pods and the place of one node of each kind, and the number of such nodes."""
        self._roles, self._gpus = roles, defaultdict[str, Counter[Holding]](Counter)
        gone = snapshot.pods.keys() - snapshot.nodes.keys() - {UNBOUND}
        for pods, place, number in (*nodes, *((snapshot.pods[name], Stage.LOST, 1) for name in gone)):
            for kind in pods.kinds:
                self._add(kind, place, number)
        for pod in filter(_is_counted, snapshot.pods.get(UNBOUND, ())):
            stuck = pod.gated or (pod.unschedulable and not pod.nominated)
            self._add(pod.kind, Stage.UNSCHEDULABLE if stuck else Stage.STARTING, 1)

    @property
    def by_namespace(self) -> Mapping[str, Mapping[Holding, int]]:
        return self._gpus

    def by_place(self, namespace: str, resource: str) -> Counter[Place]:
        """The GPUs that a namespace holds against its serving quota, or against its team's maxGpus."""
        found, covers = Counter[Place](), self._scope(namespace)
        for holding, gpus in self._gpus.get(namespace, {}).items():
            if holding.resource == resource and covers(holding.priority_class):
                found[holding.place] += gpus
        return found

    def held(
        self, namespace: str, resource: str, covers: Callable[[str], bool] | None = None, without: Iterable[Pod] = ()
    ) -> int:
        """The GPUs of the priority classes that `covers` accepts, by default those of `by_place`.

        `without` names waiting pods to leave out, such as those that have yet to be let into a pool.
        """
        covers, tally = covers or self._scope(namespace), self.by_namespace.get(namespace) or {}
        total = sum(gpus for key, gpus in tally.items() if key.resource == resource and covers(key.priority_class))
        left_out = (pod for pod in without if pod.namespace == namespace and _is_counted(pod))
        return total - sum(pod.gpus(resource) for pod in left_out if covers(pod.priority_class))

    def _scope(self, namespace: str) -> Callable[[str], bool]:
        excluded = names.YIELDING_CLASSES if namespace in self._roles.serving else (names.BORROWED_CLASS,)
        return lambda priority_class: priority_class not in excluded

    def _add(self, kind: PodKind, place: Place, pods: int) -> None:
        info = kind.info
        place = Stage.LEAVING if info.terminating and place is not Stage.LOST else place
        for resource, gpus in info.requests:
            if self._roles.is_gpu(resource):
                self._gpus[info.namespace][Holding(resource, kind.priority_class, place, info.terminating)] += (
                    gpus * pods
                )


def _is_counted(waiting: Pod) -> bool:
    return bool(waiting.requests) and (waiting.has_its_claims or not waiting.claim_references)
