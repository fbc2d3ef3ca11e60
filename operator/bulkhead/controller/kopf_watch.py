"""Watches Bulkhead's three resources with kopf, over the client's own connection settings.

kopf retries a failed request in silence, and a list of its own does not say what was deleted since the last one. So
each of its requests passes through `_observe`, which notes when a watch opens, reports each list, and stops kopf at
the first failure. The failure is logged, and kopf starts again from a new list. So it does when it has
not found one of the resources.
"""

import asyncio
import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp
import kopf

from bulkhead.api import names
from bulkhead.api.conditions import some
from bulkhead.errors import BulkheadError
from bulkhead.kube.cache.kind_cache import Cache
from bulkhead.kube.cache.snapshot import key_of
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import ApiError, Client

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 3.0
_DISCOVERY_ENDS = 2.0
"""The seconds without a request after which kopf has found all that it will."""
_WIND_DOWN, _CANCELLATIONS = 0.3, 5


class KopfWatch(threading.Thread):
    """The thread that runs kopf and puts its events into the caches."""

    def __init__(
        self, client: Client, caches: Mapping[Kind, Cache[Any]], seconds: int, on_list: Callable[[Kind], None]
    ) -> None:
        """`seconds` is the life of one watch. `on_list` is told of a kind whose deletions may have been missed."""
        super().__init__(name="kopf", daemon=True)
        if (client.connection.proxy or "").startswith("socks"):
            raise BulkheadError("the operator cannot watch through a SOCKS proxy. Use an HTTP proxy, or none.")
        self._client, self._caches, self._seconds, self._on_list = client, caches, seconds, on_list
        self._kinds = {kind.path(): kind for kind in caches}
        self.opened_at = dict.fromkeys(caches, time.monotonic())
        """When the API server last accepted a watch on each kind, by the monotonic clock."""
        self._outdated = False

    def restart(self) -> None:
        """Have kopf list again, because the versions that it watches from may lie in the future."""
        self._outdated = True

    def run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            began, self._retry_after, self._outdated = time.monotonic(), 0, False
            try:
                # asyncio.run would wait without limit for what kopf leaves behind.
                with contextlib.closing(asyncio.new_event_loop()) as loop:
                    loop.set_exception_handler(_on_unretrieved)
                    loop.run_until_complete(self._operate())
            except Exception as error:
                log.warning("cannot watch Bulkhead's resources: %r", error)
            pause = _FIRST_PAUSE if time.monotonic() - began > self._seconds else min(2 * pause, _LONGEST_PAUSE)
            time.sleep(max(pause, self._retry_after))

    async def _operate(self) -> None:
        self._unasked, self._unanswered, self._answered_at = set(self._caches), 0, math.inf
        self._failed: asyncio.Future[None] = asyncio.Future()
        connection = self._client.connection
        await asyncio.to_thread(connection.authorization)  # a new credential may bring a new client certificate
        connector = aiohttp.TCPConnector(limit=0, ssl=connection.configuration.tls)
        async with aiohttp.ClientSession(
            connector=connector, proxy=connection.proxy, middlewares=[self._observe]
        ) as session:
            login = kopf.AiohttpSession(server=self._client.configuration.host, aiohttp_session=session)
            operator = kopf.operator(registry=self._registry(login), settings=self._settings(), clusterwide=True)
            running, check = asyncio.create_task(operator), asyncio.create_task(self._supervise())
            await asyncio.wait([running, self._failed], return_when=asyncio.FIRST_COMPLETED)
            check.cancel()
            await _end(running)
        if running.done() and not running.cancelled():
            running.result()

    def _stop_kopf(self) -> None:
        """kopf's own stop flag would give its failed requests five seconds to end."""
        self._failed.cancel()

    async def _supervise(self) -> None:
        """kopf looks for the resources once, and an API server that has just started may not list them yet."""
        while not self._outdated:
            if self._unasked and not self._unanswered and time.monotonic() > self._answered_at + _DISCOVERY_ENDS:
                plurals = some(kind.plural for kind in self._unasked)
                log.warning("cannot watch %s: the API server does not list them yet", plurals)
                break
            await asyncio.sleep(_FIRST_PAUSE)
        self._stop_kopf()

    async def _observe(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        kind = next((kind for path, kind in self._kinds.items() if request.url.path.endswith(path)), None)
        self._unasked -= {kind}
        self._unanswered += 1
        try:
            response = await self._send(request, send)
        except ApiError as error:
            log.warning("cannot watch %s: %s", kind.plural if kind else "Bulkhead's resources", error)
            self._retry_after = max(self._retry_after, error.retry_after or 0)
            self._stop_kopf()
            raise aiohttp.ClientConnectionError(str(error)) from error
        finally:
            self._unanswered, self._answered_at = self._unanswered - 1, time.monotonic()
        if kind and "watch" in request.url.query:
            self.opened_at[kind] = time.monotonic()
        elif kind:
            self._on_list(kind)
        return response

    async def _send(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        connection = self._client.connection
        request.headers.popall("User-Agent", None)
        request.headers.extend(await asyncio.to_thread(self._client.headers))
        request.server_hostname = connection.configuration.server_name
        try:
            async with asyncio.timeout(min(self._client.timeout, self._seconds)):
                response = await send(request)
                if response.ok:
                    return response
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise connection.unreachable(error) from error
        if response.status == 401:
            connection.reject_credential()
        raise ApiError.of_response(response.status, response.headers, body)

    def _registry(self, login: kopf.AiohttpSession) -> kopf.OperatorRegistry:
        """Event handlers alone: kopf's others write annotations and finalizers of their own."""
        registry, caches = kopf.OperatorRegistry(), {kind.name: cache for kind, cache in self._caches.items()}

        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            raw: Any = event["object"]
            if event["type"] == "DELETED":
                caches[raw["kind"]].forget(key_of(raw), raw["metadata"]["uid"], own=False)
            else:
                caches[raw["kind"]].put(raw, own=False)

        async def on_login(**_: Any) -> kopf.AiohttpSession:
            return login

        for kind in self._caches:
            kopf.on.event(names.GROUP, names.VERSION, kind.plural, registry=registry)(on_event)
        kopf.on.login(registry=registry)(on_login)
        return registry

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.peering.standalone = True
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.process.ultimate_exiting_timeout = None
        settings.watching.server_timeout = self._seconds
        settings.watching.client_timeout = self._seconds + 5
        settings.watching.inactivity_timeout = self._seconds + 5
        settings.networking.connect_timeout = settings.networking.request_timeout = self._client.timeout
        settings.networking.error_backoffs = [_FIRST_PAUSE]
        return settings


def _on_unretrieved(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """kopf abandons its other requests when one fails. Their broken connections tell nothing that is not logged."""
    if not isinstance(context.get("exception"), aiohttp.ClientError):
        loop.default_exception_handler(context)


async def _end(running: asyncio.Task[None]) -> None:
    """Stop kopf within a bounded time. When two failures coincide, some of its tasks outlive one cancellation."""
    running.cancel()
    await asyncio.wait([running], timeout=_WIND_DOWN)
    for _ in range(_CANCELLATIONS):
        if left := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in left:
                task.cancel()
            await asyncio.wait(left, timeout=_WIND_DOWN)
