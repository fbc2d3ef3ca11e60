"""Fills the store.

kopf watches the three resources. It says neither when its list is whole nor what was deleted while it was away, so
they are also listed at the start and now and then. Every other kind has a reflector: kopf's index of thousands of
nodes starts in quadratic time.
"""

import asyncio
import itertools
import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

import kopf

from bulkhead.api import names
from bulkhead.kube import kinds
from bulkhead.kube.client import ApiError, Client
from bulkhead.kube.kinds import Kind
from bulkhead.kube.reflector import Reflector
from bulkhead.kube.snapshot import NOT_ENDED, OURS, key_of, optional_apis
from bulkhead.kube.store import Store

log = logging.getLogger(__name__)

_RETRY = 1.0
_WHILE_KUEUE_IS_AWAITED = 3.0


class Watches:
    def __init__(self, client: Client, store: Store, seconds: int) -> None:
        """`seconds` is the life of one watch."""
        self._client, self._store, self._seconds = client, store, seconds
        self._optional: dict[Kind, Reflector] = {}
        self._primed = threading.Event()

    def start(self) -> None:
        store = self._store
        for kind, cache in store.caches().items():
            if kind not in store.resources:
                selectors = (
                    {"fields": NOT_ENDED} if kind is kinds.POD else {"labels": OURS} if kind in store.managed else {}
                )
                Reflector(self._client, kind, cache, self._seconds, **selectors).start()
        threading.Thread(target=self._survey, name="survey", daemon=True).start()
        threading.Thread(target=self._run_kopf, name="kopf", daemon=True).start()

    def ages(self) -> Mapping[str, float | None]:
        """For each kind, the seconds since the API server was last heard on it. None until it is listed."""
        now = time.monotonic()
        return {kind.name: cache.heard_at and now - cache.heard_at for kind, cache in self._store.caches().items()}

    @property
    def synced(self) -> bool:
        return self._primed.is_set() and None not in self.ages().values()

    def relist(self) -> None:
        for kind, cache in self._store.resources.items():
            cache.relist(self._client.pages(kind))

    def _survey(self) -> None:
        while True:
            try:
                self._discover()
                self.relist()
            except ApiError as error:
                hint = " Install the CRDs: see docs/install.md." if error.status == 404 else ""
                log.warning("cannot list Bulkhead's resources: %s.%s", error, hint)
                time.sleep(_RETRY)
                continue
            self._primed.set()
            for _ in range(max(1, int(self._seconds / _WHILE_KUEUE_IS_AWAITED))):
                time.sleep(_WHILE_KUEUE_IS_AWAITED)
                snapshot = self._store.snapshot()
                if not snapshot.kueue and any(pool.spec.queue for pool in snapshot.burst_pools):
                    break

    def _discover(self) -> None:
        """Follow the APIs that a cluster may gain or lose: mutating policies, and Kueue."""
        served = [
            kind
            for version in optional_apis(self._client)
            for kind in (kinds.kueue_kinds if version in kinds.KUEUE_VERSIONS else kinds.mutation_kinds)(version)
        ]
        for kind in self._optional.keys() - served:
            self._optional.pop(kind).stopped.set()
        for kind in served:
            if kind not in self._optional:
                reflector = Reflector(
                    self._client, kind, self._store.cache_of_managed(kind), self._seconds, labels=OURS
                )
                self._optional[kind] = reflector
                reflector.start()
        deadline = time.monotonic() + self._client.timeout
        while time.monotonic() < deadline and not all(each.cache.heard_at for each in self._optional.values()):
            time.sleep(0.01)
        # An API that is served but cannot be listed, as Kueue's is while its webhook is down, counts as missing.
        mute = {kind.api_version for kind, each in self._optional.items() if not each.cache.heard_at}
        self._store.offer({kind: each.cache for kind, each in self._optional.items() if kind.api_version not in mute})

    def _run_kopf(self) -> None:
        """kopf gives up on some errors of a watch. The operator does not."""
        self._primed.wait()
        while True:
            try:
                asyncio.run(kopf.operator(registry=self._registry(), settings=self._settings(), clusterwide=True))
            except Exception as error:
                log.warning("the watch on Bulkhead's resources broke: %r", error)
            time.sleep(_RETRY)

    def _registry(self) -> kopf.OperatorRegistry:
        """Event handlers alone: kopf's others write annotations and finalizers of their own."""
        registry, caches = kopf.OperatorRegistry(), {kind.name: cache for kind, cache in self._store.resources.items()}

        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            raw: Any = event["object"]
            if event["type"] == "DELETED":
                caches[raw["kind"]].forget(key_of(raw), raw["metadata"]["uid"], own=False)
            else:
                caches[raw["kind"]].put(raw, own=False)

        for kind in self._store.resources:
            kopf.on.event(names.GROUP, names.VERSION, kind.plural, registry=registry)(on_event)
        kopf.on.login(registry=registry)(self._login)
        return registry

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.peering.standalone = True
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.process.ultimate_exiting_timeout = None
        settings.watching.server_timeout = self._seconds
        settings.watching.client_timeout = self._seconds + 5
        settings.networking.connect_timeout = settings.networking.request_timeout = self._client.timeout
        settings.networking.error_backoffs = itertools.repeat(_RETRY)
        return settings

    def _login(self, **_: Any) -> kopf.ConnectionInfo:
        """The client's own credentials. kopf asks again when they expire."""
        configuration = self._client.configuration
        header = next((each["value"] for each in configuration.auth_settings().values()), "")
        scheme, _space, token = header.partition(" ")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            scheme=scheme or None,
            token=token or None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
            proxy_url=configuration.proxy,
        )
