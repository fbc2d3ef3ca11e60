"""Deletes borrows some time after they finish, as ttlSecondsAfterFinished does for Jobs. It is off by default."""

import logging
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

from bulkhead.api import names
from bulkhead.api.borrow import BreakGlassBorrow, Phase
from bulkhead.controller.logs import AUDIT
from bulkhead.kube.cache.store import Store
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import Client
from bulkhead.kube.write.writer import Writer

audit = logging.getLogger(AUDIT)


class BorrowRetention:
    """Removes the borrows that have been Finished for longer than `keep`."""

    def __init__(self, client: Client, store: Store, keep: timedelta) -> None:
        self._client, self._cache, self._keep = client, store.resources[kinds.BORROW], keep

    def sweep(self, borrows: Iterable[BreakGlassBorrow], writer: Writer, stop: Callable[[], bool]) -> datetime | None:
        """Delete those that are due, until `stop` says so. Returns when the next one is due."""
        now, due, later = datetime.now(UTC), [], []
        for borrow in borrows:
            released = not borrow.deleting and names.FINALIZER not in borrow.metadata.finalizers
            if borrow.status.phase is Phase.FINISHED and released:
                if (expiry := (borrow.status.finished_at or borrow.created) + self._keep) <= now:
                    due.append(borrow)
                else:
                    later.append(expiry)

        def delete(borrow: BreakGlassBorrow) -> None:
            writer.attempt(borrow.kind, f"{borrow.namespace}/{borrow.name}", lambda: self._delete(borrow))

        if due and (stop() or not writer.each(due, delete, stop)):
            writer.look_again("the finished borrows")
        return min(later, default=None)

    def _delete(self, borrow: BreakGlassBorrow) -> None:
        uid = borrow.metadata.uid
        self._client.delete(kinds.BORROW, borrow.name, borrow.namespace, uid=uid)
        self._cache.forget((borrow.namespace, borrow.name), uid)
        fields = {"event": "Removed", "namespace": borrow.namespace, "borrow": borrow.name, "uid": uid}
        audit.info("Removed at the end of its retention.", extra={"fields": fields})
