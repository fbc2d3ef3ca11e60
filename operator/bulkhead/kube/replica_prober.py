"""Asks the API server, by dry run, whether it would admit the pods that serving workloads are missing.

Only some controllers report a refusal, and then of their last attempt, which may be minutes old. A dry run goes
through every admission webhook, so it is made in a thread of its own, where it cannot hold up a reconcile.
"""

import threading
import time
from collections.abc import Callable, Sequence

import orjson

from bulkhead.kube.client import ApiError, Client
from bulkhead.kube.store import Store
from bulkhead.planner.controllers import Controller

_PERIOD = 2.0
"""Also how long a controller has to create a pod before it is asked about."""
_MOST_AT_ONCE = 20


class ReplicaProber(threading.Thread):
    """Keeps `Store.refused_workloads` up to date, for the controllers that it was last told of."""

    def __init__(self, client: Client, store: Store, on_change: Callable[[], None]) -> None:
        super().__init__(name="replica-prober", daemon=True)
        self._client, self._store, self._on_change = client, store, on_change
        self._short: Sequence[Controller] = ()
        self._wake = threading.Event()

    def follow(self, short: Sequence[Controller]) -> None:
        """`short` are the controllers that have fewer pods than they want."""
        self._short = short
        if short:
            self._wake.set()

    def run(self) -> None:
        asked_at: dict[tuple[str, str], float] = {}
        while self._wake.wait():
            self._wake.clear()
            time.sleep(_PERIOD)
            short = self._short
            asked_at = {each.key: asked_at.get(each.key, 0) for each in short}
            refused = {key: why for key, why in self._store.refused_workloads.items() if key in asked_at}
            for each in sorted(short, key=lambda each: asked_at[each.key])[:_MOST_AT_ONCE]:
                asked_at[each.key] = time.monotonic()
                refused[each.key] = self._refusal(each)
            if (refused := {key: why for key, why in refused.items() if why}) != self._store.refused_workloads:
                self._store.refused_workloads = refused
                self._on_change()
            if short:
                self._wake.set()

    def _refusal(self, controller: Controller) -> str:
        try:
            self._client.create(orjson.loads(controller.manifest), dry_run=True)
        except ApiError as error:
            if error.by_webhook or not (error.transient or error.status == 409):
                return str(error)
        return ""
