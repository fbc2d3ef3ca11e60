"""Quantities, numbers and times, read so that no value which the API server accepts overflows the planner."""

import re
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation, Overflow
from functools import lru_cache
from math import ceil

_SUFFIXES = {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)} | {
    letter.strip(): Decimal(1000) ** power for power, letter in enumerate("num kMGTPE", -3)
}
_QUANTITY = re.compile(rf"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)({'|'.join(_SUFFIXES)})")
INT32, _LARGEST = 2**31 - 1, 1 << 62
_EARLIEST, LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(8999, 1, 1, tzinfo=UTC)


@lru_cache(4096)
def amount(resource: str, quantity: str | int) -> int:
    """A quantity as the scheduler counts it: CPU in thousandths, and all else in whole units, rounded up."""
    # The `kubernetes` library has a parser, but it takes NaN and Infinity for quantities.
    if not (parts := _QUANTITY.fullmatch(str(quantity).strip())):
        raise ValueError(f"{quantity!r} is not a quantity")
    try:
        number = max(Decimal(0), min(Decimal(_LARGEST), Decimal(parts[1]) * _SUFFIXES[parts[2]]))
    except (Overflow, InvalidOperation):
        return _LARGEST
    return min(_LARGEST, ceil(number * 1000 if resource == "cpu" else number))


def whole_number(text: str) -> int | None:
    """None for text that is not one. A number beyond 32 bits is read as the nearest within them."""
    if not re.fullmatch(r"[-+]?[0-9]+", text):
        return None
    return int(Decimal(text).min(INT32).max(-INT32 - 1))


@lru_cache(4096)
def moment(text: str) -> datetime:
    if text.startswith(("0000", "-")):  # Go has a year zero
        return _EARLIEST
    if (time := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError("a time has no zone")
    return max(_EARLIEST, min(LATEST, time))
