"""Quantities and times, read so that no value which the API server accepts can overflow the planner's arithmetic."""

from datetime import UTC, datetime
from decimal import Decimal, Overflow
from functools import lru_cache
from math import ceil

from kubernetes.utils import parse_quantity

_LARGEST = 1 << 62
_EARLIEST, LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(8999, 1, 1, tzinfo=UTC)


@lru_cache(4096)
def amount(resource: str, quantity: str | int) -> int:
    """As the scheduler counts it: CPU in thousandths, and all else in whole units, rounded up."""
    try:
        number = max(Decimal(0), min(Decimal(_LARGEST), parse_quantity(quantity)))
    except Overflow:
        return _LARGEST
    return min(_LARGEST, ceil(number * 1000 if resource == "cpu" else number))


@lru_cache(4096)
def moment(text: str) -> datetime:
    if text.startswith(("0000", "-")):  # Go has a year zero
        return _EARLIEST
    if (time := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError("a time has no zone")
    return max(_EARLIEST, min(LATEST, time))
