"""Lending windows on the calendar.

A window is a span of wall-clock time in its zone, so a night is an hour shorter or longer when the clocks change. A
time that occurs twice means its first occurrence; one that is skipped means the same distance past the jump.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bulkhead.api.lending import DAYS, Window

_WEEK = timedelta(days=8)


class Span(NamedTuple):
    start: datetime
    end: datetime


def current(windows: Sequence[Window], now: datetime, horizon: timedelta) -> Span | None:
    """When the newest window that is open now opened, and when lending stops: windows that touch or overlap run on.

    The end is exact up to `horizon` from now.
    """
    found = None
    for span in _spans(windows, now, horizon):
        if span.start <= now < span.end:
            found = Span(span.start, max(span.end, found.end if found else span.end))
        elif found and span.start <= found.end:
            found = Span(found.start, max(span.end, found.end))
    return found


def open_since(windows: Sequence[Window], now: datetime) -> datetime | None:
    """When lending last opened, if it is open now. Where it never closes, when the newest window opened."""
    spans = [span for span in _spans(windows, now - _WEEK, _WEEK) if span.start <= now]
    if not any(now < span.end for span in spans):
        return None
    return max((start for start in _openings(spans) if start > now - _WEEK), default=spans[-1].start)


def next_opening(windows: Sequence[Window], now: datetime) -> datetime:
    """When lending next opens after having been closed. Where it never closes, when the next window opens."""
    spans = _spans(windows, now, 2 * _WEEK)
    soonest = min(span.start for span in spans if span.start > now)
    return next((start for start in _openings(spans) if now < start < now + _WEEK), soonest)


def _openings(spans: Sequence[Span]) -> Iterator[datetime]:
    """The starts of the sorted spans that no earlier one touches or overlaps."""
    end = None
    for span in spans:
        if end is None or span.start > end:
            yield span.start
        end = max(span.end, end or span.end)


def _spans(windows: Sequence[Window], now: datetime, horizon: timedelta) -> list[Span]:
    spans = []
    for window in windows:
        zone = ZoneInfo(window.time_zone)
        today = now.astimezone(zone).date()
        for day in (today + timedelta(days=offset) for offset in range(-1, horizon.days + 2)):
            if DAYS[day.weekday()] in window.days:
                last_day = day + timedelta(days=window.end <= window.start)
                spans.append(Span(_instant(day, window.start, zone), _instant(last_day, window.end, zone)))
    return sorted(span for span in spans if span.start < span.end)


def _instant(day: date, clock: str, zone: ZoneInfo) -> datetime:
    hours, minutes = map(int, clock.split(":"))
    return (datetime.combine(day, time(), zone) + timedelta(hours=hours, minutes=minutes)).astimezone(UTC)
