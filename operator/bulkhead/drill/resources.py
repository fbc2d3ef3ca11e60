"""The drill's own objects: it makes them here, sees all that happens to its pods, and removes them however it ends.

Everything carries one label, so removal needs no list of what was made and also takes what a killed drill left. A
signal only sets a flag, which is looked at between requests: no create can be in flight while the drill clears up.
"""

import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import TypeVar

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.api.names import Json
from bulkhead.drill import pods
from bulkhead.drill.results import Failed
from bulkhead.errors import BulkheadError
from bulkhead.kube.client import kinds
from bulkhead.kube.client.rest import ApiError, Client

LABEL = names.DRILL
_KINDS = (kinds.JOB, kinds.POD, kinds.BORROW, kinds.ROLE_BINDING, kinds.CLUSTER_ROLE_BINDING)
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_AT_ONCE = 16

T = TypeVar("T")


class DrillResources:
    def __init__(self, client: Client, patience: float) -> None:
        self.client, self.patience = client, patience
        self.id = secrets.token_hex(3)
        self.labels = {LABEL: self.id}
        self.undo = ExitStack()
        """The steps that `clear` runs before it deletes the objects, to undo other changes."""
        self.lookout: Callable[[], None] = lambda: None
        """Called about once a second during any wait, until `clear`. It raises to end the test."""
        self._seen: dict[str, Json] = {}
        self._gone: set[str] = set()
        self._kinds = (*_KINDS, *filter(client.serves, [kinds.CLAIM_TEMPLATE]))
        self._templates: dict[tuple[str, str, int], str] = {}
        self._numbers, self._looked = count(), time.monotonic()
        self._interrupted = self._closed = False

    @contextmanager
    def running(self) -> Iterator[None]:
        handlers = {number: signal.signal(number, self._interrupt) for number in _SIGNALS}
        try:
            self.clear()
            threading.Thread(target=self._follow, args=(self._list(),), daemon=True).start()
            try:
                yield
            finally:
                self._closed = True
                self.clear()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def name(self, role: str) -> str:
        return f"drill-{role}-{self.id}-{next(self._numbers)}"

    def create(self, obj: Json, *, dry_run: bool = False) -> str:
        self.heed_signals()
        obj["metadata"]["labels"] = obj["metadata"].get("labels", {}) | self.labels
        made = self.client.create(obj, dry_run=dry_run)
        name: str = made["metadata"]["name"]
        self._seen.setdefault(name, made)
        return name

    def create_all(self, objects: Sequence[Json]) -> list[str]:
        """Creates pods in parallel, because the API server counts a quota once for all the requests that wait."""
        made: list[str] = []
        with ThreadPoolExecutor(_AT_ONCE) as writers:
            for first in range(0, len(objects), _AT_ONCE):
                self._look_out()
                made += writers.map(self.create, objects[first : first + _AT_ONCE])
        return made

    def claim_template(self, namespace: str, device_class: str, gpus: int) -> str:
        """The name of a ResourceClaimTemplate for this many devices, which is made when first needed."""
        if (key := (namespace, device_class, gpus)) not in self._templates:
            self._templates[key] = self.create(pods.claim_template(self.name("gpus"), *key))
        return self._templates[key]

    def pod(self, name: str) -> Json:
        """The pod as last seen, even if it is gone, so a pod that was evicted at once still names its node."""
        return self._seen[name]

    def pods_of(self, owner: str) -> list[Json]:
        """The pods that a controller has made, as last seen and oldest first."""
        return [
            pod
            for pod in list(self._seen.values())
            if any(parent["name"] == owner for parent in pod["metadata"].get("ownerReferences") or ())
        ]

    @property
    def had_pods(self) -> bool:
        """Whether some pod has come and gone, which a quota may still count."""
        return bool(self._gone)

    def is_gone(self, name: str) -> bool:
        return name in self._gone

    def remove(self, name: str, grace: int = 1) -> None:
        self.client.delete(kinds.POD, name, self.pod(name)["metadata"]["namespace"], grace=grace)

    def wait(self, check: Callable[[], T], seconds: float | None = None) -> T | None:
        """The check's first true result, or None if there is none in time."""
        start = time.monotonic()
        while True:
            self.heed_signals()
            self._look_out()
            waited = time.monotonic() - start
            if result := check():
                return result
            if waited > (self.patience if seconds is None else seconds):
                return None
            time.sleep(min(0.02 + waited / 20, 0.25))

    def until(self, check: Callable[[], T | None], otherwise: Callable[[], str], extra: float = 0) -> T:
        if result := self.wait(check, self.patience + extra):
            return result
        raise Failed(f"After {self.patience + extra:.0f} s, {otherwise()}")

    def heed_signals(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt

    def clear(self) -> None:
        """Remove all that any drill has made, and wait until it is gone."""
        self.lookout, self._templates = lambda: None, {}
        fewest, end = float("inf"), 0.0
        try:
            self.undo.close()
        finally:
            while left := self._sweep():
                if len(left) < fewest:  # Patience counts from the last progress.
                    fewest, end = len(left), time.monotonic() + self.patience
                elif time.monotonic() > end:
                    raise BulkheadError(
                        f"the drill could not remove {some(left)}. The next drill tries again, or run: "
                        f"kubectl delete {','.join(kind.plural for kind in self._kinds)} -A -l {LABEL}"
                    )
                time.sleep(0.1)

    def _sweep(self) -> list[str]:
        left = []
        for kind in self._kinds:
            try:
                found = [obj["metadata"] for obj in self.client.items(kind, labels=LABEL)]
                left += [f"the {kind.name} {meta['name']}" for meta in found]
                self._delete(kind, [meta for meta in found if meta.get("deletionGracePeriodSeconds", 2) > 1])
            except ApiError as error:
                if error.transient:
                    left.append(f"its {kind.plural} ({error})")
                elif error.status != 403:  # The drill makes nothing that it may not list and delete.
                    raise
        return left

    def _delete(self, kind: kinds.Kind, metadata: Sequence[Json]) -> None:
        with ThreadPoolExecutor(_AT_ONCE) as writers:
            list(
                writers.map(
                    lambda meta: self.client.delete(kind, meta["name"], meta.get("namespace"), grace=1), metadata
                )
            )

    def _look_out(self) -> None:
        if time.monotonic() - self._looked > 1:
            self.lookout()
            self._looked = time.monotonic()

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True

    def _list(self) -> str:
        before, pages = set(self._seen), list(self.client.pages(kinds.POD, labels=f"{LABEL}={self.id}"))
        there = {pod["metadata"]["name"]: pod for page in pages for pod in page.items}
        self._seen |= there
        self._gone |= before - there.keys()
        return pages[0].resource_version

    def _follow(self, since: str) -> None:
        while not self._closed:
            try:
                since = since or self._list()
                for change, pod in self.client.watch(kinds.POD, since, labels=f"{LABEL}={self.id}"):
                    since = pod["metadata"]["resourceVersion"]
                    if change != "BOOKMARK":
                        self._seen[pod["metadata"]["name"]] = pod
                    if change == "DELETED":
                        self._gone.add(pod["metadata"]["name"])
            except ApiError:
                since = ""
                time.sleep(1)
