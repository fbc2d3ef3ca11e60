"""What the measurements share: a stopwatch that a watch stops, and the row that each of them prints."""

import math
import queue
import threading
import time
from dataclasses import dataclass
from statistics import median

from bulkhead.kube.client.rest import ApiError

FLOOR = "bench-floor"
"""An exempt namespace with no quota. No policy is evaluated for its pods, so they can take turns with the others."""
LEAST = "bench-least"
"""Another, for the quota and the empty policies of `least`."""
OPERATOR_ARGS = [f"--exempt-namespace={FLOOR}", f"--exempt-namespace={LEAST}"]


@dataclass(frozen=True)
class Row:
    figure: str
    measured: str
    floor: str = ""
    result: str = ""
    goal: str = ""
    met: bool | None = None

    def __str__(self):
        verdict = {True: "met", False: "missed", None: ""}[self.met]
        return f"| {' | '.join((self.figure, self.measured, self.floor, self.result, self.goal, verdict))} |"


def p99(samples):
    return sorted(samples)[math.ceil(len(samples) * 0.99) - 1]


def show(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def ratio(figure, samples, floors, goal=None, statistic=median):
    times = statistic(samples) / statistic(floors)
    measured, floor = (
        show(statistic(each)) + ("" if statistic is median else f" (median {show(median(each))})")
        for each in (samples, floors)
    )
    verdict = (f"{goal:g}×", times <= goal) if goal else ()
    return Row(f"{figure}, n={len(samples)}", measured, floor, f"{times:.2f}×", *verdict)


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


class Stopwatch:
    """Times an action until a watch shows its effect."""

    def __init__(self, client, kind, **selectors):
        self._events, self._stopped = queue.SimpleQueue(), threading.Event()
        since = client.request("GET", kind.path(), query={"limit": 1})["metadata"]["resourceVersion"]
        threading.Thread(target=self._follow, args=(client, kind, since, selectors), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped.set()

    def time(self, action, shows):
        """From just before `action`, which returns the object that it wrote, until a later event `shows` the effect."""
        began = time.perf_counter()
        version = int(action()["metadata"]["resourceVersion"])
        while True:
            seen_at, obj = self._events.get(timeout=120)
            if int(obj["metadata"]["resourceVersion"]) >= version and shows(obj):
                return seen_at - began

    def _follow(self, client, kind, since, selectors):
        try:
            while not self._stopped.is_set():
                for event, obj in client.watch(kind, since, seconds=10, **selectors):
                    since = obj["metadata"]["resourceVersion"]
                    if event != "BOOKMARK":
                        self._events.put((time.perf_counter(), obj))
        except ApiError:
            if not self._stopped.is_set():
                raise
