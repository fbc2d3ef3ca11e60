"""Carries out a plan, in an order that is safe to stop at any write.

What ends a loan comes first, and is never cut short. The bulk of a re-partition comes last, and yields to any news.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from bulkhead.api import names
from bulkhead.api.borrow import BorrowStatus
from bulkhead.api.names import Json
from bulkhead.kube import kinds
from bulkhead.kube.client import Client
from bulkhead.kube.evictor import Evictor
from bulkhead.kube.prober import PolicyProber
from bulkhead.kube.resources import AnyResource
from bulkhead.kube.snapshot import NOT_ENDED, RESOURCES
from bulkhead.kube.store import Store
from bulkhead.kube.syncer import BackgroundSyncer, ObjectSyncer
from bulkhead.kube.writer import Writer
from bulkhead.planner.actions import Cause, Deadline, Eviction, NodeAction, NodeChange, StatusUpdate
from bulkhead.planner.plan import Plan
from bulkhead.render import node_patch, objects

_GUARDS = (
    kinds.PRIORITY_CLASS.name,
    kinds.POLICY.name,
    kinds.POLICY_BINDING.name,
    *(kind.name for kind in kinds.mutation_kinds("")),
)
_QUEUES = tuple(kind.name for kind in kinds.kueue_kinds(""))
_KINDS = {kind.name: kind for kind in RESOURCES}
_FIRST = (NodeAction.LOAN, NodeAction.REPAIR, NodeAction.CANCEL)
_NEEDS_POLICIES = (NodeAction.CLAIM, NodeAction.SWAP)
"""A taint that came before the mutation would strand each serving pod that was created in between."""


class Listener(Protocol):
    """Hears of each write that was made."""

    def wrote(self, kind: str, outcome: str) -> None: ...
    def repaired(self, kind: str, name: str) -> None: ...
    def marked(self, change: NodeChange, plan: Plan) -> None: ...
    def evicted(self, eviction: Eviction, plan: Plan) -> None: ...
    def reported(self, report: StatusUpdate) -> None: ...


class Applier:
    def __init__(
        self, client: Client, store: Store, prober: PolicyProber, listener: Listener, wake: Callable[[], None]
    ) -> None:
        self._client, self._store, self._prober, self._listener = client, store, prober, listener
        self.writer = Writer(listener.wrote)
        self._syncer = ObjectSyncer(client, store, self.writer, listener.repaired)
        slow = Writer(listener.wrote)
        self._guards = BackgroundSyncer(ObjectSyncer(client, store, slow, listener.repaired), slow, wake)
        self._evictor = Evictor(client, store)

    def apply(
        self, plan: Plan, leaving: Sequence[StatusUpdate], has_events: Callable[[], bool], *, report: bool
    ) -> bool:
        """False if the pools' status had to wait. `report` insists on it.

        `leaving` holds the deleted resources that the plan was made without, and which go once it is carried out.
        """
        each = self.writer.each
        loans, requests = _split(plan.borrows)
        each([r for r in (*loans, *plan.pools) if _is_bare(r)], lambda r: self._set_finalizer(r, held=True))
        each([r for r in loans if _is_outdated(r)], self._report)

        quotas = self._syncer.differences(objects.quotas(plan), [kinds.QUOTA.name])
        each([d for d in quotas if d.key[1] == names.BORROWED_CLASS], self._syncer.sync)
        evictions = self._evictor.due(plan.evictions)
        each([e for e in evictions if e.cause is Cause.RECLAIM], lambda e: self._evict(e, plan))
        unguarded = self._keep_guards(plan)
        each(plan.deadlines, self._shorten)
        each([c for c in plan.nodes if c.step is NodeAction.LOAN], lambda c: self._mark(c, plan))

        changes = [c for c in plan.nodes if c.step is not NodeAction.LOAN]
        changes.sort(key=lambda change: change.step not in _FIRST)
        if self._prober.expecting:
            changes = [c for c in changes if c.step not in _NEEDS_POLICIES]
        others = [e for e in evictions if e.cause is not Cause.RECLAIM]
        rest = [d for d in quotas if d.key[1] != names.BORROWED_CLASS]
        if others and not self.writer.confirmed("the specs", lambda: self._is_current(plan)):
            others = []
        finished = (
            each(others, lambda e: self._evict(e, plan), has_events)
            and each(changes, lambda c: self._mark(c, plan), has_events)
            and each(rest, self._syncer.sync, has_events)
            and each(self._syncer.differences(objects.queues(plan), _QUEUES), self._syncer.sync, has_events)
        )
        settled = finished and not changes  # or the next pass, which follows at once, has a truer status
        if settled or report:
            each([r for r in plan.pools if _is_outdated(r)], self._report)
        if finished and not unguarded:
            each(leaving, lambda r: self._set_finalizer(r, held=False))
        # Anyone may create borrows by the hundred, so writes to those that hold no node never delay a reclaim.
        reclaiming = any(borrow.status.reclaim for borrow in plan.cluster.lent.values()) or any(
            map(_is_outdated, loans)
        )
        if requests and ((reclaiming and has_events()) or not each(requests, self._update_request, has_events)):
            self.writer.look_again("the borrows")
        return settled or report

    def report(self, reports: Sequence[StatusUpdate]) -> None:
        """Write statuses without a plan."""
        self.writer.each([r for r in reports if _is_outdated(r)], self._report)

    def _update_request(self, report: StatusUpdate) -> None:
        """Make the next write that a borrow without nodes needs."""
        if _is_outdated(report):
            self._report(report)
        else:
            self._set_finalizer(report, held=report.keep)

    def _keep_guards(self, plan: Plan) -> bool:
        """True while any is not yet as it should be."""
        differences = self._guards.keep(objects.guards(plan), _GUARDS)
        self._prober.expect(plan, [each.wanted for each in differences if each.wanted])
        if differences:
            self.writer.look_again("the guards")
        return bool(differences)

    def _is_current(self, plan: Plan) -> bool:
        """Whether the resources are still as planned for. On an outdated spec, a serving pod may seem an intruder.

        Borrows need no list: only the leader lends, and it opens a loan only once its cache shows that loan.
        """
        for kind in (kinds.RESERVATION, kinds.BURST_POOL):
            self._store.resources[kind].relist(self._client.pages(kind))
        before, now = plan.cluster.snapshot, self._store.snapshot()
        specs = [
            {(each.metadata.uid, each.metadata.generation) for each in (*snapshot.reservations, *snapshot.burst_pools)}
            | {(each.loan, each.status.nodes) for each in snapshot.borrows if each.status.holds_nodes}
            for snapshot in (before, now)
        ]
        return specs[0] == specs[1]

    def _mark(self, change: NodeChange, plan: Plan) -> None:
        name, entry = change.node.name, self._store.nodes.entries.get(("", change.node.name))
        if entry is None or entry.record != change.node:
            return  # a pass for the node as it is now is due already
        if change.step is NodeAction.SWAP and not self.writer.confirmed(
            name, lambda: self._has_no_strangers(name, plan)
        ):
            return
        patch = node_patch.patch(replace(change.node, resource_version=str(entry.version)), change.managed)
        if self.writer.attempt(
            "Node", name, lambda: self._store.nodes.put(self._client.patch(kinds.NODE, name, patch))
        ):
            self._listener.marked(change, plan)

    def _has_no_strangers(self, node: str, plan: Plan) -> bool:
        """Whether the plan knew every pod that is on the node now."""
        known = {pod.uid for pod in plan.cluster.snapshot.pods.get(node, ())}
        live = self._client.items(kinds.POD, fields=f"spec.nodeName={node},{NOT_ENDED}")
        strangers = [raw for raw in live if raw["metadata"]["uid"] not in known]
        for raw in strangers:
            self._store.pods.put(raw)
        return not strangers

    def _evict(self, eviction: Eviction, plan: Plan) -> None:
        def evict() -> None:
            if self._evictor.evict(eviction):
                self._listener.evicted(eviction, plan)

        self.writer.attempt("Eviction", eviction.pod.key, evict)

    def _shorten(self, deadline: Deadline) -> None:
        self.writer.attempt("Pod", deadline.pod.key, lambda: self._evictor.shorten(deadline))

    def _report(self, report: StatusUpdate) -> None:
        before, after = report.obj.status.to_json(), report.status.to_json()
        # A patch replaces a list whole, so one that has not changed is left alone, with any fields of a later release.
        same = {field for field, value in after.items() if value and before.get(field) == value}
        mine = (before.keys() | after.keys()) - same - {"approval", "revocation"}
        if self._patch(report.obj, {"status": {field: after.get(field) for field in mine}}, {}, "status"):
            self._listener.reported(report)

    def _set_finalizer(self, report: StatusUpdate, *, held: bool) -> None:
        others = [each for each in report.obj.metadata.finalizers if each != names.FINALIZER]
        self._patch(report.obj, {}, {"finalizers": [*others, names.FINALIZER] if held else others})

    def _patch(self, resource: AnyResource, body: Json, metadata: Json, subresource: str | None = None) -> bool:
        kind = _KINDS[resource.kind]
        meta, cache = resource.metadata, self._store.resources[kind]
        patch = body | {"metadata": metadata | {"resourceVersion": meta.resource_version}}

        def write() -> None:
            stored = self._client.patch(kind, meta.name, patch, meta.namespace, subresource=subresource)
            if resource.deleting and metadata.get("finalizers") == []:
                cache.forget((meta.namespace or "", meta.name), meta.uid)
            else:
                cache.put(stored)

        return self.writer.attempt(kind.name, "/".join(filter(None, (meta.namespace, meta.name))), write)


def _split(borrows: Sequence[StatusUpdate]) -> tuple[list[StatusUpdate], list[StatusUpdate]]:
    """The borrows that hold nodes or are about to; and the others that need a write, with the approved ones first."""
    loans: list[StatusUpdate] = []
    approved: list[StatusUpdate] = []
    others: list[StatusUpdate] = []
    for report in borrows:
        before, after = report.obj.status, report.status
        assert isinstance(before, BorrowStatus)
        assert isinstance(after, BorrowStatus)
        if before.holds_nodes or after.holds_nodes:
            loans.append(report)
        elif _is_bare(report) or _is_outdated(report) or (_is_held(report) and not report.keep):
            (approved if before.approval and report.keep else others).append(report)
    return loans, approved + others


def _is_held(report: StatusUpdate) -> bool:
    return names.FINALIZER in report.obj.metadata.finalizers


def _is_bare(report: StatusUpdate) -> bool:
    return report.keep and not _is_held(report) and not report.obj.deleting


def _is_outdated(report: StatusUpdate) -> bool:
    """The status of a resource that has just been given its finalizer waits for the next pass."""
    return report.status is not report.obj.status and report.status != report.obj.status and not _is_bare(report)
