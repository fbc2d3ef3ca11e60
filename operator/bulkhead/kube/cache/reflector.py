"""Keeps one cache in step with the API server: a paged list, then one watch after another, each with a timeout."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from bulkhead.kube.cache.kind_cache import Cache
from bulkhead.kube.client.kinds import Kind
from bulkhead.kube.client.rest import ApiError, Client

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
FIRST_WATCH = 2
"""Seconds. An API server that was not restarted after a restore replays lost events, and this finds that out soon."""


class Reflector(threading.Thread):
    """Lists and watches one kind until `stopped` is set. It lists again when a watch cannot be resumed.

    After a restore of etcd, a watch from an earlier version is accepted and stays silent. So a watch is resumed only
    if the server has not gone back, and was not out of reach for long enough to have caught up again.
    """

    def __init__(self, client: Client, kind: Kind, cache: Cache[Any], seconds: int, **selectors: str) -> None:
        """`seconds` is the life of one watch, and so about how long a connection can hang unnoticed."""
        super().__init__(name=f"watch-{kind.plural}", daemon=True)
        self.client, self.kind, self.cache, self.seconds, self.selectors = client, kind, cache, seconds, selectors
        self.stopped = threading.Event()
        self.on_list: Callable[[], None] = lambda: None
        """Called after each whole list."""

    def run(self) -> None:
        since, pause = "", _FIRST_PAUSE
        while not self.stopped.is_set():
            try:
                seconds = self.seconds
                if not since or self.client.resource_version(self.kind) < int(since):
                    since = self.cache.relist(self.client.pages(self.kind, None, **self.selectors))
                    seconds = min(seconds, FIRST_WATCH)
                    self.on_list()
                for event, raw in self.client.watch(self.kind, since, None, seconds=seconds, **self.selectors):
                    if self.stopped.is_set():
                        return
                    self.cache.observe(event, raw)
                    since, pause = raw["metadata"]["resourceVersion"], _FIRST_PAUSE
                self.cache.heard()
                self.stopped.wait(_FIRST_PAUSE)
            except ApiError as error:
                if not error.transient or error.status in (0, 504):  # 504: our version is ahead of the server's
                    since = ""
                if error.status != 410:
                    log.warning("cannot watch %s: %s", self.kind.plural, error)
                self.stopped.wait(max(pause, error.retry_after or 0))
                pause = min(2 * pause, _LONGEST_PAUSE)
