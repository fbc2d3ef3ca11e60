"""Prices and terms, as contracts and spreadsheets write them."""

import re
import unicodedata
from fractions import Fraction

from bulkhead.capacity.sizing.steps import Exact
from bulkhead.files import values

_MAX_MONTHS = 120
_TERM = re.compile(r"([\d.,]+)[ -]*(?:(y|yrs?|years?)|m|mos?|months?)?")


def without_currency(text: str) -> str:
    return "".join(each for each in text if unicodedata.category(each) != "Sc").strip()


def price(text: str, mark: str | None = None) -> Fraction:
    """`2.10` or `$2.10`."""
    amount = values.number(without_currency(text) or text, mark)
    if not 0 <= amount <= 10**9:
        raise values.BadValue(f"{values.quoted(text)} is not the price of a GPU-hour")
    return amount


def cents(amount: Exact | float) -> str:
    """`1,250.50`."""
    whole, part = divmod(int(Fraction(amount) * 100 + Fraction(1, 2)), 100)
    return f"{whole:,}.{part:02d}"


def months(text: str) -> int:
    """`12`, `12 months` or `3y`."""
    found = _TERM.fullmatch(text.strip().lower())
    length = values.number(found[1]) * (12 if found[2] else 1) if found else Fraction(0)
    if length.denominator != 1 or not 1 <= length <= _MAX_MONTHS:
        raise values.BadValue(
            f"{values.quoted(text)} is not a term of 1 to {_MAX_MONTHS} months. Write it like 12 or 3y"
        )
    return length.numerator
