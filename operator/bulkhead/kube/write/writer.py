"""Runs writes concurrently, with a back-off for each object, so that one failing write stops no other."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from bulkhead.kube.client.rest import ApiError

log = logging.getLogger(__name__)

CONCURRENCY = 8
_FIRST_PAUSE = 0.05
_RECHECK = 0.5
_LONGEST_PAUSE = {True: 2.0, False: 30.0}
"""By whether the error is transient."""

T = TypeVar("T")


class _Backoff(NamedTuple):
    """The back-off of one object: its length, and its end by the monotonic clock."""

    pause: float
    until: float


class Writer:
    """Attempts writes, remembers those that failed, and says when a reconcile should try them again."""

    def __init__(self, count: Callable[[str, str], None]) -> None:
        """`count` is told the kind and the outcome of each write."""
        self._count = count
        self._failures: dict[tuple[str, str], _Backoff] = {}
        self._asked: set[tuple[str, str]] = set()
        self._threads = ThreadPoolExecutor(CONCURRENCY, "write")

    def attempt(self, kind: str, name: str, write: Callable[[], object]) -> bool:
        """True if the write was made."""
        key = kind, name
        self._asked.add(key)
        failure = self._failures.get(key)
        if failure and time.monotonic() < failure.until:
            return False
        try:
            write()
        except ApiError as error:
            conflict = error.status in (404, 409)  # someone else wrote first, and the watch is about to say so
            self._count(kind, "conflict" if conflict else "error")
            pause = min(2 * failure.pause, _LONGEST_PAUSE[conflict or error.transient]) if failure else _FIRST_PAUSE
            pause = max(pause, error.retry_after or 0)
            log.log(
                logging.DEBUG if conflict and pause < 1 else logging.WARNING,
                "cannot write the %s %s: %s",
                kind,
                name,
                error,
            )
            self._failures[key] = _Backoff(pause, time.monotonic() + (pause if failure or not conflict else 0))
            return False
        self._failures.pop(key, None)
        self._count(kind, "ok")
        return True

    def confirmed(self, what: str, check: Callable[[], bool]) -> bool:
        """Whether a live read confirms the plan. If it does not, or fails, another reconcile is soon due."""
        try:
            if check():
                return True
        except ApiError as error:
            log.warning("cannot confirm %s: %s", what, error)
        self.look_again(what)
        return False

    def look_again(self, what: str) -> None:
        """Ask for another reconcile soon, though no write has failed."""
        self._asked.add(("", what))
        self._failures["", what] = _Backoff(0, time.monotonic() + _RECHECK)

    def each(self, items: Sequence[T], write: Callable[[T], object], stop: Callable[[], bool] = bool) -> bool:
        """Write several at once, in order. After the first few, give up as soon as `stop` says so, and return False."""
        if len(items) == 1:
            write(items[0])
            return True
        left, lock, stopped = iter(enumerate(items)), threading.Lock(), threading.Event()

        def take() -> Iterable[T]:
            while not stopped.is_set():
                with lock:
                    taken = next(left, None)
                if taken is None:
                    return
                if taken[0] >= 2 * CONCURRENCY and stop():
                    stopped.set()
                else:
                    yield taken[1]

        def work() -> None:
            for item in take():
                write(item)

        workers = [self._threads.submit(work) for _ in range(min(CONCURRENCY, len(items)))]
        for error in [worker.exception() for worker in workers]:
            if error:
                raise error
        return not stopped.is_set()

    def end_reconcile(self) -> float | None:
        """When a failed write is next due, by the monotonic clock. Those that are no longer planned are forgotten."""
        self._failures = {key: failure for key, failure in self._failures.items() if key in self._asked}
        self._asked.clear()
        soonest = min((failure.until for failure in self._failures.values()), default=None)
        return soonest and max(soonest, time.monotonic() + _FIRST_PAUSE)
