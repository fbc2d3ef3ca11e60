"""Makes a plan's writes on the API server. `write_order` decides their order."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from bulkhead.api import names
from bulkhead.api.names import Json
from bulkhead.kube.cache.snapshot import RESOURCES
from bulkhead.kube.cache.store import ManagedObject, Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.kube.parse.resources import AnyResource
from bulkhead.kube.probe.prober import PolicyProber
from bulkhead.kube.write.evictor import Evictor
from bulkhead.kube.write.node_writer import NodeWriter
from bulkhead.kube.write.placeholder_writer import PlaceholderWriter
from bulkhead.kube.write.pod_writer import PodWriter
from bulkhead.kube.write.syncer import BackgroundSyncer, Difference, ObjectSyncer
from bulkhead.kube.write.write_order import apply_in_order, is_outdated
from bulkhead.kube.write.writer import Writer
from bulkhead.planner.limits.quotas import Quota
from bulkhead.planner.plan import Plan
from bulkhead.planner.records.actions import Deadline, NodeChange, PlaceholderChange, PodChange, StatusUpdate
from bulkhead.planner.records.evictions import Eviction
from bulkhead.planner.records.node_claims import NodeClaim
from bulkhead.render import limits, objects

_ADMISSION = (
    kinds.PRIORITY_CLASS.name,
    kinds.POLICY.name,
    kinds.POLICY_BINDING.name,
    *(kind.name for kind in kinds.mutation_kinds("")),
)
_QUEUES = tuple(kind.name for kind in kinds.kueue_kinds(""))
_KINDS = {kind.name: kind for kind in RESOURCES}

T = TypeVar("T")
_QuotaPairs = dict[tuple[str, str], tuple[Quota, ManagedObject | None]]
"""By namespace and name, a quota as planned and as cached."""


class Listener(Protocol):
    """Hears of each write that was made."""

    def wrote(self, kind: str, outcome: str) -> None: ...
    def repaired(self, kind: str, name: str) -> None: ...
    def node_changed(self, change: NodeChange, plan: Plan) -> None: ...
    def evicted(self, eviction: Eviction, plan: Plan) -> None: ...
    def pod_changed(self, change: PodChange) -> None: ...
    def node_claim_deleted(self, claim: NodeClaim) -> None: ...
    def status_updated(self, update: StatusUpdate) -> None: ...


class Applier:
    """The operator's `ClusterWriter`."""

    def __init__(
        self,
        client: Client,
        store: Store,
        prober: PolicyProber,
        listener: Listener,
        wake: Callable[[], None],
        namespace: str,
    ) -> None:
        self._client, self._store, self._prober, self._listener = client, store, prober, listener
        self.writer = Writer(listener.wrote)
        self._syncer = ObjectSyncer(client, store, self.writer, listener.repaired)
        slow = Writer(listener.wrote)
        self._admission = BackgroundSyncer(ObjectSyncer(client, store, slow, listener.repaired), slow, wake)
        self._evictor = Evictor(client, store)
        self._pods = PodWriter(client, store, self.writer)
        self._placeholders = PlaceholderWriter(client, store, self.writer, namespace)
        self._nodes = NodeWriter(client, store, self.writer)
        self._quotas_in_sync = _QuotaPairs()

    def apply(
        self, plan: Plan, leaving: Sequence[StatusUpdate], has_events: Callable[[], bool], *, report: bool
    ) -> bool:
        """False if the pools' status had to wait. `report` insists on it."""
        reported = apply_in_order(self, plan, leaving, has_events, status_is_due=report)
        self._nodes.retry_refused()
        return reported

    def report(self, updates: Sequence[StatusUpdate]) -> None:
        """Write statuses without a plan."""
        self.each([update for update in updates if is_outdated(update)], self.write_status)

    def each(self, items: Sequence[T], write: Callable[[T], object], stop: Callable[[], bool] = bool) -> bool:
        return self.writer.each(items, write, stop)

    def look_again(self, what: str) -> None:
        self.writer.look_again(what)

    def quota_changes(self, plan: Plan) -> tuple[list[Difference], list[Difference]]:
        """Thousands of teams have thousands of quotas, so those that matched last time are not rendered again."""
        with self._store.lock:
            live = {key: entry.record for key, entry in self._store.managed[kinds.QUOTA].entries.items()}
        before, unchanged, doubtful = self._quotas_in_sync, _QuotaPairs(), _QuotaPairs()
        for quota in plan.quotas:
            key = quota.key
            pair = quota, live.get(key)
            (unchanged if before.get(key) == pair else doubtful)[key] = pair
        wanted = [limits.quota(quota) for quota, _ in doubtful.values()]
        changes = self._syncer.differences(wanted, [kinds.QUOTA.name], unchanged)
        for change in changes:
            doubtful.pop(change.key, None)
        self._quotas_in_sync = unchanged | {key: pair for key, pair in doubtful.items() if pair[1]}
        loans = [change for change in changes if change.key[1] == names.BORROWED_CLASS]
        return loans, [change for change in changes if change.key[1] != names.BORROWED_CLASS]

    def queue_changes(self, plan: Plan) -> list[Difference]:
        return self._syncer.differences(objects.queues(plan), _QUEUES)

    def sync(self, change: Difference) -> bool:
        return self._syncer.sync(change)

    def sync_admission(self, plan: Plan) -> bool:
        differences = self._admission.keep(objects.admission_objects(plan), _ADMISSION)
        self._prober.expect(plan, [difference.wanted for difference in differences if difference.wanted])
        if differences:
            self.look_again("the admission policies")
        return bool(differences)

    @property
    def policies_are_loading(self) -> bool:
        return self._prober.expecting

    def due_evictions(self, plan: Plan) -> Sequence[Eviction]:
        return self._evictor.due(plan.evictions)

    def specs_are_current(self, plan: Plan) -> bool:
        return self.writer.confirmed("the specs", lambda: self._is_current(plan))

    def _is_current(self, plan: Plan) -> bool:
        """Borrows need no list: only the leader lends, and it opens a loan only once its cache shows that loan."""
        for kind in (kinds.RESERVATION, kinds.BURST_POOL):
            self._store.resources[kind].relist(self._client.pages(kind))
        before, now = plan.snapshot, self._store.snapshot()
        specs = [
            {(pool.metadata.uid, pool.metadata.generation) for pool in (*snapshot.reservations, *snapshot.burst_pools)}
            | {(borrow.loan, borrow.status.nodes) for borrow in snapshot.borrows if borrow.status.has_loan}
            for snapshot in (before, now)
        ]
        return specs[0] == specs[1]

    def knows_every_pod(self, node: str, plan: Plan) -> bool:
        return self._nodes.knows_every_pod(node, plan.snapshot)

    def accepts_move(self, change: NodeChange) -> bool:
        return change.after_move is None or self._nodes.accepts(change.node.name, change.after_move)

    def write_node(self, change: NodeChange, plan: Plan) -> None:
        if self._nodes.write(change):
            self._listener.node_changed(change, plan)

    def evict(self, eviction: Eviction, plan: Plan) -> None:
        def evict() -> None:
            if self._evictor.evict(eviction):
                self._listener.evicted(eviction, plan)

        self.writer.attempt("Eviction", eviction.pod.key, evict)

    def write_pod(self, change: PodChange) -> None:
        if self._pods.write(change):
            self._listener.pod_changed(change)

    def write_placeholder(self, change: PlaceholderChange) -> None:
        self._placeholders.write(change)

    def delete_node_claim(self, claim: NodeClaim) -> None:
        def delete() -> None:
            self._client.delete(kinds.NODE_CLAIM, claim.name, uid=claim.uid)
            self._listener.node_claim_deleted(claim)

        self.writer.attempt(kinds.NODE_CLAIM.name, claim.name, delete)

    def shorten(self, deadline: Deadline) -> None:
        self.writer.attempt("Pod", deadline.pod.key, lambda: self._evictor.shorten(deadline))

    def write_status(self, update: StatusUpdate) -> None:
        before, after = update.obj.status.to_json(), update.status.to_json()
        # A patch replaces a list whole, so one that has not changed is left alone, with any fields of a later release.
        same = {field for field, value in after.items() if value and before.get(field) == value}
        mine = (before.keys() | after.keys()) - same - {"approval", "revocation"}
        if self._patch(
            update.obj,
            {"status": {field: _replacing(before.get(field), after.get(field)) for field in mine}},
            {},
            "status",
        ):
            self._listener.status_updated(update)

    def set_finalizer(self, update: StatusUpdate, *, held: bool) -> None:
        others = [finalizer for finalizer in update.obj.metadata.finalizers if finalizer != names.FINALIZER]
        self._patch(update.obj, {}, {"finalizers": [*others, names.FINALIZER] if held else others})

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


def _replacing(old: object, new: object) -> object:
    """The merge patch that turns one value into another. A merge keeps an object's fields unless they are nulled."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _replacing(old.get(key), new.get(key)) for key in old.keys() | new.keys()}
    return new
