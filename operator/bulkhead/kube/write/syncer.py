"""Keeps the objects that the operator makes as the plan wants them, whoever else edits or deletes them."""

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from bulkhead.api.names import Json
from bulkhead.kube.cache.kind_cache import Cache, Entry, Key
from bulkhead.kube.cache.snapshot import key_of
from bulkhead.kube.cache.store import ManagedObject, Store, body_of
from bulkhead.kube.client.kinds import KUEUE_VERSIONS, Kind
from bulkhead.kube.client.rest import ApiError, Client
from bulkhead.kube.write.writer import Writer
from bulkhead.render.kueue_merge import with_additions


@dataclass(frozen=True, slots=True)
class Difference:
    """An object to create, replace or, where nothing is wanted, delete."""

    kind: Kind
    cache: Cache[ManagedObject]
    key: Key
    live: Entry[ManagedObject] | None
    wanted: Json | None


class ObjectSyncer:
    """Compares the wanted objects with the cached ones, and writes each difference."""

    def __init__(self, client: Client, store: Store, writer: Writer, on_repair: Callable[[str, str], None]) -> None:
        self._client, self._store, self._writer, self._on_repair = client, store, writer, on_repair
        self._settled: dict[tuple[str, Key], tuple[Json, Json]] = {}
        """The object that was wanted, and its body as the API server stored it, with any defaults of its own."""

    def differences(
        self, wanted: Iterable[Json], owned: Collection[str], unchanged: Collection[Key] = ()
    ) -> list[Difference]:
        """What to write, in the order given, and then what to delete of the kinds named in `owned`.

        `unchanged` has the keys of further wanted objects, which are known to be right.
        """
        made, found = self._store.managed, []
        kinds = {kind.name: kind for kind in made if kind.name in owned}
        with self._store.lock:
            unwanted = {
                name: {key: entry for key, entry in made[kind].entries.items() if key not in unchanged}
                for name, kind in kinds.items()
            }
        for obj in wanted:
            if kind := kinds.get(obj["kind"]):
                key = key_of(obj)
                live = unwanted[kind.name].pop(key, None)
                if live is None or not (live.record.deleting or self._matches(obj, key, live.record.body)):
                    found.append(Difference(kind, made[kind], key, live, obj))
        for name, entries in reversed(unwanted.items()):  # a binding before its policy, a queue before its flavor
            kind = kinds[name]
            found += [
                Difference(kind, made[kind], key, entry, None)
                for key, entry in entries.items()
                if not entry.record.deleting
            ]
        with self._store.lock:
            refused, differing = (
                self._store.refused_objects,
                {(difference.kind.name, difference.key) for difference in found},
            )
            for settled in [key for key in refused if key[0] in owned and key not in differing]:
                del refused[settled]
        return found

    def sync(self, difference: Difference) -> bool:
        kind, key, wanted = difference.kind, difference.key, difference.wanted
        name = "/".join(filter(None, key))
        if wanted is None:
            self._settled.pop((kind.name, key), None)
            return self._writer.attempt(kind.name, name, lambda: self._delete(difference, difference.live))
        drifted = self._settled.get((kind.name, key), (None,))[0] == wanted
        done = self._writer.attempt(kind.name, name, lambda: self._write(difference, wanted))
        if done and drifted:
            self._on_repair(kind.name, name)
        return done

    def _matches(self, wanted: Json, key: Key, body: Json) -> bool:
        if self._settled.get((wanted["kind"], key)) == (wanted, body):
            return True
        if body_of(_merged(wanted, body)) != body:
            return False
        self._settled[wanted["kind"], key] = wanted, body
        return True

    def _write(self, difference: Difference, wanted: Json) -> None:
        key = difference.kind.name, difference.key
        try:
            stored = self._create_or_replace(difference, wanted)
        except ApiError as error:
            if error.status not in (0, 404, 409, 429):
                with self._store.lock:
                    self._store.refused_objects[key] = str(error)[:500]
            raise
        with self._store.lock:
            self._store.refused_objects.pop(key, None)
        difference.cache.put(stored)
        self._settled[key] = wanted, body_of(stored)

    def _create_or_replace(self, difference: Difference, wanted: Json) -> Json:
        try:
            return self._replace(difference, wanted) if difference.live else self._client.create(wanted)
        except ApiError as error:
            if error.status != 409:
                raise
            # It is there but has lost the label by which we watch, or a controller has just written its status.
            return self._replace(difference, wanted)

    def _replace(self, difference: Difference, wanted: Json) -> Json:
        """Other people's labels, annotations and finalizers stay."""
        namespace, name = difference.key
        live = self._client.get(difference.kind, name, namespace)
        wanted, metadata = _merged(wanted, body_of(live)), live["metadata"]
        for part in ("labels", "annotations"):
            metadata[part] = metadata.get(part, {}) | wanted["metadata"].get(part, {})
        try:
            return self._client.replace(wanted | {"metadata": metadata})
        except ApiError as error:
            if error.status != 422 or not _is_immutable(str(error)):
                raise
        self._client.delete(difference.kind, name, namespace, uid=metadata["uid"])
        return self._client.create(wanted)

    def _delete(self, difference: Difference, live: Entry[ManagedObject] | None) -> None:
        assert live
        namespace, name = difference.key
        answer = self._client.delete(difference.kind, name, namespace, uid=live.uid)
        if answer and answer.get("metadata", {}).get("finalizers"):
            difference.cache.put(answer)
        else:
            difference.cache.forget(difference.key, live.uid)


class BackgroundSyncer:
    """Syncs in a thread of its own. The API server compiles a policy as it takes it, and no reclaim waits for that."""

    def __init__(self, syncer: ObjectSyncer, writer: Writer, on_done: Callable[[], None]) -> None:
        self._syncer, self._writer, self._on_done = syncer, writer, on_done
        self._thread = ThreadPoolExecutor(1, "write-policies")
        self._job: Future[bool] | None = None

    def keep(self, wanted: Iterable[Json], owned: Collection[str]) -> list[Difference]:
        """Start on the differences, unless earlier ones are still being synced, and return them."""
        busy = self._job is not None and not self._job.done()
        if self._job and not busy:
            job, self._job = self._job, None
            job.result()
        differences = self._syncer.differences(wanted, owned)
        if differences and not busy:
            self._job = self._thread.submit(self._sync, differences)
            self._job.add_done_callback(lambda job: self._on_done() if job.exception() or job.result() else None)
        return differences

    def _sync(self, differences: list[Difference]) -> bool:
        made = sum(map(self._syncer.sync, differences))
        self._writer.end_reconcile()
        return made > 0


def _merged(wanted: Json, live_body: Json) -> Json:
    """An admin may add to a queue. An addition to a policy or a quota could weaken it, and is removed."""
    return with_additions(wanted, live_body) if wanted["apiVersion"] in KUEUE_VERSIONS else wanted


def _is_immutable(message: str) -> bool:
    return "immutable" in message or "may not be changed" in message
