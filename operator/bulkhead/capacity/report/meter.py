"""GPU-hours from the operator's counters, across restarts and changes of leader.

PromQL's increase() would lose what a new series counted before its first scrape, and guess at the period's edges.
Instead, the operator counts the seconds that it has accounted for beside the GPU-seconds. That one series is read raw,
and shows when each process began and ended counting. The GPU-seconds are then read at a few of its scrapes. Between two
readings, GPU-seconds over accounted seconds is the mean number of GPUs, and that is laid over the period.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bulkhead.capacity.report.clusters import Labels, several
from bulkhead.capacity.report.counters import Counters, Key
from bulkhead.capacity.report.period import Period, date
from bulkhead.capacity.report.prometheus import DAY, MINUTE, Prometheus, Series, selector
from bulkhead.errors import BulkheadError

CLOCK = "bulkhead_accounted_seconds_total"
BRIDGE = 15 * MINUTE
"""Pods run on while the operator restarts, so the last reading is taken to hold through an outage this short."""
_MARGIN = DAY
"""How far outside the period to look for the scrapes on either side of its edges."""
_STALL = MINUTE


@dataclass(frozen=True)
class Interval:
    """The GPU-hours of one slice of the period."""

    start: int
    end: int
    hours: float
    """The hours of the slice that the operator accounted for."""
    gpu_hours: Mapping[Key, float]


@dataclass(frozen=True)
class Metered:
    """The GPU-hours of a whole period, and how complete their record is."""

    period: Period
    intervals: list[Interval]
    gaps: list[tuple[int, int]]
    """The start and end of each time for which nothing was counted or estimated."""
    estimated_hours: float
    """Hours that were filled in across a restart, or taken as a share of a long span between two scrapes."""
    targets: Sequence[Labels] = ()
    """The labels of each scrape target that counted in the period."""

    @property
    def hours(self) -> float:
        return sum(interval.hours for interval in self.intervals)


@dataclass
class _Process:
    """One life of a counter. Scrapes are (time, accounted seconds), and only those worth a reading are kept."""

    target: Mapping[str, str]
    born: float
    readings: set[tuple[int, float]]
    latest: tuple[tuple[int, float], ...]

    @property
    def scraped(self) -> tuple[int, int]:
        return min(self.readings)[0], self.latest[-1][0]

    def is_twin(self, other: "_Process") -> bool:
        """Whether the two are one operator, scraped under two sets of labels."""
        shared = self.target.keys() & other.target.keys() & {"pod", "cluster"}
        return abs(self.born - other.born) <= 2 * _STALL and all(self.target[n] == other.target[n] for n in shared)

    def repeats(self, other: "_Process") -> bool:
        if not self.is_twin(other):
            return False
        (first, last), (since, until) = self.scraped, other.scraped
        # The middle tells a twin, whose scrapes are a little out of step, from a short life just before or after.
        return since - _STALL <= first and last <= until + _STALL and since <= (first + last) / 2 <= until


@dataclass(frozen=True)
class _Stretch:
    """The mean number of GPUs in each series between two readings of one process."""

    start: int
    end: int
    gpus: Mapping[Key, float]
    process: _Process


def meter(prometheus: Prometheus, period: Period, labels: Mapping[str, str]) -> Metered:
    processes = _processes(prometheus, period, labels)
    targets = [process.target for process in processes if process.latest[-1][0] > period.start] or [
        process.target for process in processes
    ]
    stretches = [stretch for process in _once(processes) for stretch in _stretches(prometheus, process)]
    hours = [0.0] * (len(period.edges) - 1)
    gpu_hours: list[dict[Key, float]] = [defaultdict(float) for _ in hours]
    gaps, estimated, reached = [], 0.0, period.start
    spans = _in_turn(stretches, period)
    following_starts = [*(start for start, _, _ in spans[1:]), period.end]
    for (start, measured, stretch), following in zip(spans, following_starts, strict=False):
        end = max(following, measured) if following - measured <= BRIDGE else measured
        if end <= period.start or start >= period.end:
            continue
        if start > reached:
            gaps.append((reached, start))
        reached = end
        is_cut = stretch.end - stretch.start > BRIDGE and (stretch.start < period.start or stretch.end > period.end)
        estimated += sum(shared for _, shared in period.overlaps(start if is_cut else measured, end))
        for index, shared in period.overlaps(start, end):
            hours[index] += shared
            for key, gpus in stretch.gpus.items():
                gpu_hours[index][key] += gpus * shared
    if not any(hours):
        raise BulkheadError(
            f"{prometheus.name} has no {selector(CLOCK, labels).removesuffix('{}')} from {date(period.start)} to "
            f"{date(period.end)} UTC. Check that it scraped the operator then, and keeps data for that long."
        )
    if reached < period.end:
        gaps.append((reached, period.end))
    intervals = [Interval(*fields) for fields in zip(period.edges, period.edges[1:], hours, gpu_hours, strict=False)]
    return Metered(period, intervals, gaps, estimated, targets)


def _scrapes(prometheus: Prometheus, period: Period, labels: Mapping[str, str]) -> Iterator[Series]:
    for start in range(period.start - _MARGIN, period.end + _MARGIN, 7 * DAY):
        end = min(start + 7 * DAY, period.end + _MARGIN)
        yield from prometheus.query(f"{selector(CLOCK, labels)}[{end - start}ms]", end)


def _processes(prometheus: Prometheus, period: Period, labels: Mapping[str, str]) -> list[_Process]:
    found: list[_Process] = []
    current: dict[frozenset[tuple[str, str]], _Process] = {}
    seen: dict[frozenset[tuple[str, str]], int] = {}
    for series in _scrapes(prometheus, period, labels):
        identity = frozenset(series.labels.items())
        for scrape in series.samples:
            at, seconds = scrape
            process = current.get(identity)
            before, counted = process.latest[-1] if process else (0, 0.0)
            previous, seen[identity] = seen.get(identity, 0), at
            if seconds <= 0:  # A standby, which may be a leader restarted.
                current.pop(identity, None)
                continue
            # A new process may have counted past the old one's last value, but then it was born after that scrape.
            reborn = seconds < counted or (seconds > counted and at - 1000 * seconds > previous + _STALL)
            if process is None or reborn:
                process = current[identity] = _Process(series.labels, at - 1000 * seconds, {scrape}, (scrape,))
                found.append(process)
            elif seconds > counted:
                first, last = bisect_right(period.edges, before), bisect_right(period.edges, at)
                stalled = at - before - 1000 * (seconds - counted) > _STALL
                if stalled or (first < last and (first == 0 or last == len(period.edges) or at - before > BRIDGE)):
                    process.readings.add((before, counted))
                if stalled or first < last:
                    process.readings.add(scrape)
                process.latest = (process.latest[-1], scrape)
    for process in found:
        process.readings.update(process.latest)
    return [life for life in found if life.born < period.end and life.latest[-1][0] >= period.start - BRIDGE]


def _once(processes: list[_Process]) -> list[_Process]:
    kept: list[_Process] = []
    for process in sorted(processes, key=lambda life: life.scraped[0] - life.scraped[1]):
        if not any(process.repeats(longer) for longer in kept):
            kept.append(process)
    return kept


def _stretches(prometheus: Prometheus, process: _Process) -> Iterator[_Stretch]:
    counters = Counters(prometheus, process.target)
    before, counted = None, 0.0
    for at, seconds in sorted(process.readings):
        start = round(at - 1000 * (seconds - counted))
        if before is not None and start - before <= _STALL:
            start = before
        gpus = {key: grown / (seconds - counted) for key, grown in counters.advance(at).items() if grown}
        yield _Stretch(start, at, gpus, process)
        before, counted = at, seconds


def _in_turn(stretches: list[_Stretch], period: Period) -> list[tuple[int, int, _Stretch]]:
    """Spans that do not overlap, each with the shortest stretch over it. An operator scraped twice is counted once."""
    waiting = sorted(stretches, key=lambda stretch: -stretch.start)
    spans: list[tuple[int, int, _Stretch]] = []
    over: list[_Stretch] = []
    for start, end in pairwise(sorted({at for stretch in stretches for at in (stretch.start, stretch.end)})):
        while waiting and waiting[-1].start <= start:
            over.append(waiting.pop())
        if over := [stretch for stretch in over if stretch.end > start]:
            best = min(over, key=lambda stretch: stretch.end - stretch.start)
            spans.append((start, end, best))
            for other in over:
                together = min(best.end, other.end, period.end) - max(best.start, other.start, period.start)
                if together > 2 * _STALL and not best.process.is_twin(other.process):
                    raise several(best.process.target, other.process.target)
    return spans
