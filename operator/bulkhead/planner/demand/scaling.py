"""Finds the workloads that each autoscaler scales, with no code for the kind of its target.

Owner references lead from a pod up to the target. A target that owns no pod, such as a DisaggregatedSet's scaler, names
its pods by the selector that it publishes for autoscalers.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from bulkhead.planner.records.controllers import (
    AIBRIX_ROLE,
    CONTROLLER_KINDS,
    KNATIVE_SERVICE,
    Autoscaler,
    Controller,
    Owner,
    kind_of_source,
)
from bulkhead.planner.records.snapshot import Snapshot
from bulkhead.scheduling.selectors import Labels

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Scaled(NamedTuple):
    """The workloads of one namespace that share a ceiling: those of one target, or the revisions of one service."""

    namespace: str
    autoscalers: Mapping[str, Autoscaler | None]
    """By the source of each workload, the autoscaler that sets its ceiling, if any."""
    replicas: int | None = None
    """The target's replicas now. None where each workload is a revision, whose replicas are the target's own."""
    exact: bool = True
    """False where `replicas` is only what the autoscaler saw last, which may be behind the pods."""
    name: str = ""
    """The target's name, where the workloads have other names that change with each revision."""
    rollout: Owner | None = None
    """The target, if it is an Argo Rollout."""


class Scaling:
    """Which autoscaler scales what, in some namespaces."""

    def __init__(self, snapshot: Snapshot, namespaces: Collection[str]) -> None:
        self._snapshot, self._namespaces = snapshot, namespaces
        self._owners = {owner.key: owner for owner in snapshot.owners if owner.key[0] in namespaces}
        self._listed_kinds = {kind_of_source(source) for _, source in self._owners} - CONTROLLER_KINDS
        ours = (autoscaler for autoscaler in snapshot.autoscalers if autoscaler.target[0] in namespaces)
        strongest = {(autoscaler.target, autoscaler.role): autoscaler for autoscaler in sorted(ours, key=_strength)}
        self._autoscalers = list(strongest.values())
        # A Rollout with no autoscaler has its replicas as the ceiling of all its ReplicaSets.
        rollouts = (owner for owner in self._owners.values() if owner.strategy and (owner.key, "") not in strongest)
        self._fixed = [Autoscaler("", rollout.key, rollout.replicas) for rollout in rollouts if rollout.replicas]

    @cached_property
    def groups(self) -> Sequence[Scaled]:
        """An autoscaler inside another's target comes first, since the outer one multiplies its ceiling."""
        revisions: dict[tuple[str, str], dict[str, Autoscaler | None]] = defaultdict(dict)
        for controller in self._snapshot.controllers:
            if controller.pod.namespace in self._namespaces and (service := self._service_of(controller)):
                revisions[controller.pod.namespace, service][controller.source] = None
        for autoscaler in self._autoscalers:
            if not autoscaler.has_foreign_target:
                namespace, target = autoscaler.target
                revisions[namespace, autoscaler.service or target][target] = autoscaler
        inner_first = sorted(self._followed, key=lambda found: (-len(self._chain(*found.target)), not found.role))
        direct = (Scaled(namespace, autoscalers) for (namespace, _), autoscalers in revisions.items())
        return [*direct, *(self._followed[autoscaler] for autoscaler in inner_first)]

    def created(self, key: tuple[str, str]) -> datetime:
        """When a revision was made. Long ago for a workload that nothing owns."""
        return self._owners[key].created if key in self._owners else _LONG_AGO

    def is_orphan(self, key: tuple[str, str]) -> bool:
        """Whether a workload's owner has gone, as in a scale-down, so that its pods are about to be deleted."""
        if not self._listed_kinds:
            return False
        top = self._chain(*key)[-1]
        return kind_of_source(top) in self._listed_kinds and (key[0], top) not in self._owners

    def passed_over(self, namespaces: Collection[str], gpu_sources: Collection[tuple[str, str]]) -> Iterator[str]:
        """A sentence for each autoscaler that may scale GPU pods, and could not be followed to them."""
        unlisted = self._snapshot.unlisted
        if hidden := sorted({kind for kind in unlisted if kind.endswith("Autoscaler")}):
            yield f"Bulkhead may not list the kind {' or '.join(hidden)}. Give it the newest ClusterRole."
        for autoscaler in self._autoscalers:
            namespace, target = autoscaler.target
            if namespace not in namespaces:
                continue
            if kind_of_source(target) in unlisted:
                yield f"{autoscaler}, a kind that Bulkhead may not list. Give it the newest ClusterRole."
            elif autoscaler.has_foreign_target and (why := self._why_not_followed(autoscaler, gpu_sources)):
                yield f"{autoscaler}, {why}"

    def rights_to_grant(self, autoscaler: Autoscaler) -> str:
        """Names the resources between an autoscaler and its pods that the reader may not list. Empty if none."""
        groups = (autoscaler.target_group, "apps")
        refused = sorted(name for name in self._snapshot.unlisted_owners.values() if name.partition(".")[2] in groups)
        return f"Let Bulkhead list and watch {', '.join(refused)}." if refused else ""

    def _service_of(self, controller: Controller) -> str:
        """The Knative service, or the group of a RayService, of which a controller is one revision.

        Knative makes a revision's Deployment before its PodAutoscaler, so the autoscalers alone do not tell.
        """
        if kind_of_source(controller.source) != "RayCluster":
            return dict(controller.pod.labels).get(KNATIVE_SERVICE, "")
        above = "".join(self._chain(*controller.key)[1:2])
        return f"{above}/{controller.source.rpartition('/')[2]}" if kind_of_source(above) == "RayService" else ""

    def _why_not_followed(self, autoscaler: Autoscaler, gpu_sources: Collection[tuple[str, str]]) -> str:
        namespace, sources = autoscaler.target[0], self._followed[autoscaler].autoscalers
        if any((namespace, source) in gpu_sources for source in sources):
            return ""
        if not sources:
            fix = self.rights_to_grant(autoscaler) or "This ends when it has a pod, or the autoscaler is deleted."
            return f"of which no pod was found. {fix}"
        tops = {kind_of_source(self._chain(*key)[-1]) for key in gpu_sources if key[0] == namespace}
        resources = (self._snapshot.unlisted_owners.get(kind, "") for kind in tops)
        if any(resource.partition(".")[2] == autoscaler.target_group for resource in resources):
            return f"which may own GPU pods. {self.rights_to_grant(autoscaler)}"
        return ""

    @cached_property
    def _followed(self) -> Mapping[Autoscaler, Scaled]:
        return {found: self._follow(found) for found in (*self._autoscalers, *self._fixed) if found.has_foreign_target}

    def _follow(self, autoscaler: Autoscaler) -> Scaled:
        namespace, target = autoscaler.target
        owner, labels = self._owners.get(autoscaler.target), self._labels[namespace]
        sources = self._below.get(autoscaler.target, [])
        # One pod is one replica in a target's own ReplicaSets, and in another project's StatefulSet.
        are_revisions = all(
            kind_of_source(source) in (CONTROLLER_KINDS if source == target else ("ReplicaSet",))
            and target in self._chain(namespace, source)[:2]
            for source in sources
        )
        wanted = {(AIBRIX_ROLE, autoscaler.role)} if autoscaler.role else set()
        if not sources and owner and owner.selector:
            wanted.update(owner.selector)
            sources = [source for source in labels if any(map(wanted.issubset, labels[source]))]
            are_revisions = all(kind_of_source(source) in CONTROLLER_KINDS for source in sources)
        elif wanted:
            sources = [source for source in sources if any(map(wanted.issubset, labels[source]))]
        # Only a role's autoscaler says how many replicas the role has.
        counted = (autoscaler.replicas or None) if autoscaler.role else owner.replicas if owner else None
        return Scaled(
            namespace,
            dict.fromkeys(sources, autoscaler),
            None if are_revisions else max(counted or 0, autoscaler.replicas),
            are_revisions or counted is not None,
            "-".join(filter(None, (target.partition("/")[2], autoscaler.role))),
            owner if owner and owner.strategy else None,
        )

    def _chain(self, namespace: str, source: str) -> list[str]:
        """The object that a source names, then its controller, and so on as far as they are known."""
        chain = ["/".join(source.split("/")[:2])]
        while (found := self._owners.get((namespace, chain[-1]))) and found.owner and found.owner not in chain:
            chain.append(found.owner)
        return chain

    @cached_property
    def _below(self) -> Mapping[tuple[str, str], list[str]]:
        """For each object, the sources of all the pods that it owns, at any depth."""
        below = defaultdict(list)
        for namespace, sources in self._labels.items():
            for source in sorted(sources):
                for link in self._chain(namespace, source):
                    below[namespace, link].append(source)
        return below

    @cached_property
    def _labels(self) -> Mapping[str, Mapping[str, set[Labels]]]:
        """By namespace and source, the labels of its pods and templates. Pods without GPUs count too.

        They show that an autoscaler has been followed, and scales no GPU.
        """
        found: dict[str, dict[str, set[Labels]]] = {
            autoscaler.target[0]: defaultdict(set)
            for autoscaler in (*self._autoscalers, *self._fixed)
            if autoscaler.has_foreign_target
        }
        for pod in [pod for there in self._snapshot.pods.values() for pod in there if pod.namespace in found]:
            if pod.controller:
                found[pod.namespace][pod.controller].add(pod.labels)
        for controller in self._snapshot.controllers:
            if controller.pod.namespace in found:
                found[controller.pod.namespace][controller.source].add(controller.pod.labels)
        for namespace, source in self._owners:
            if namespace in found and kind_of_source(source) in CONTROLLER_KINDS:
                found[namespace].setdefault(source, set())
        return found


def _strength(autoscaler: Autoscaler) -> tuple[bool, bool, int, str]:
    """Of several on one target, the last counts. Knative leaves a retired revision's HPA as it was."""
    return autoscaler.retired, autoscaler.max_replicas is None, autoscaler.max_replicas or 0, autoscaler.name
