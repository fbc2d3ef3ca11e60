"""Where a value falls on an axis, and which round values to mark."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

from bulkhead.capacity.sizing.steps import show

_TICKS = 7
_HOUR_STEPS = (1 / 3600, 1 / 720, 1 / 240, 1 / 60, 1 / 12, 1 / 4, 1 / 2, 1, 2, 3, 6, 12, 24, 48, 96, 168, 336)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[tuple[float, str], ...]
    log: bool = False

    def share(self, value: float) -> float:
        """How far along the axis the value lies, from 0 to 1."""
        if self.log:
            return math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / _TICKS))
    return next(each * power for each in (1, 2, 5, 10) if each * power * _TICKS >= span)


def linear(high: float, *, round_up: bool = True) -> Axis:
    """From zero, since a cut axis exaggerates."""
    high = high if high > 0 else 1
    step = _round_step(high)
    if round_up:
        high = math.ceil(high / step - 1e-9) * step
    return Axis(0, high, tuple((n * step, show(n * step, 6)) for n in range(int(high / step + 1e-9) + 1)))


def logarithmic(values: list[float]) -> Axis:
    positive = [each for each in values if each > 0] or [1]
    first = math.floor(math.log10(min(positive)))
    last = max(math.ceil(math.log10(max(positive))), first + 1)
    return Axis(10.0**first, 10.0**last, tuple((10.0**n, show(10.0**n, 6)) for n in range(first, last + 1)), log=True)


def dates(origin: datetime, hours: float) -> Axis:
    """Hours since `origin`, marked at round times of day."""
    hours = hours if hours > 0 else 1
    step = next((each for each in _HOUR_STEPS if each * _TICKS >= hours), None) or 24 * _round_step(hours / 24)
    since_midnight = (origin - origin.replace(hour=0, minute=0, second=0, microsecond=0)) / timedelta(hours=1)
    first = -since_midnight % min(step, 24)
    pattern = "%Y-%m-%d" if step >= 24 else "%d %b %H:%M" if step >= 1 / 60 else "%H:%M:%S"
    marks = [first + n * step for n in range(math.floor((hours - first) / step + 1e-9) + 1)]
    return Axis(0, hours, tuple((at, f"{origin + timedelta(seconds=round(at * 3600)):{pattern}}") for at in marks))
