"""Turns what people type into exact values. Each function takes text, or what YAML and JSON have already parsed.

Nothing is guessed: text with two readings raises `Ambiguous`, which a table may settle from its other rows.
Messages name the value and the fix; the caller adds the place.
"""

import re
import unicodedata
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction

from dateutil import parser as dates

from bulkhead.errors import BulkheadError

NO_VALUE = frozenset(("", "-", "nan", "null", "none", "n/a", "na", "#n/a"))
"""How exports and people say that a measurement is missing, in lower case."""


class BadValue(BulkheadError, ValueError):
    """Also a ValueError, so that these functions serve as pydantic validators and as parsers of options."""


class Ambiguous(BadValue):
    pass


def quoted(value: object) -> str:
    text = str(value).encode(errors="backslashreplace").decode()
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def _plain(value: object) -> str:
    text = str(value)
    if len(text) > 100:
        raise BadValue(f"{quoted(text)} is too long to be a value")
    return (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")).strip()


def key(name: object) -> str:
    """A name without its case, spacing and punctuation: `Context Tokens` and `context_tokens` are one name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", str(name)).casefold()))


def _numeral(point: str, group: str) -> re.Pattern[str]:
    digits = rf"(?:[1-9]\d{{0,2}}(?:[{group} _'’]\d{{3}})+|\d+)"
    return re.compile(rf"[+-]?(?:{digits}(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][+-]?\d{{1,2}})?", re.ASCII)


_WITH_POINT, _WITH_COMMA = _numeral(".", ","), _numeral(",", ".")


def decimal_mark(text: str) -> str | None:
    """The decimal mark that this text proves its writer uses: "," for 12,5 and None for 12 or 1,234."""
    point, comma = _WITH_POINT.fullmatch(text), _WITH_COMMA.fullmatch(text)
    return None if bool(point) == bool(comma) else "." if point else ","


def number(value: object, mark: str | None = None) -> Fraction:
    """An exact number: 0.1 is one tenth. `mark` is the decimal mark, where it is known; it settles 1,234."""
    text = _plain(value)
    if text.isascii() and text.isdigit():
        return Fraction(int(text))
    proven = decimal_mark(text)
    if proven is None and not _WITH_POINT.fullmatch(text):
        raise BadValue(f"{quoted(value)} is not a number. Write it like 12 or 12.5")
    if proven is None and mark is None and "," in text:
        raise ambiguous_number(text)
    point = proven or mark or "."
    return Fraction(re.sub(rf"[^\deE+\-{point}]", "", text).replace(",", "."))


def ambiguous_number(text: str) -> Ambiguous:
    large, small = re.sub("[.,]", "", text), text.replace(",", ".")
    return Ambiguous(f"{quoted(text)} could be {large} or a decimal. Write {large}, or {small}0")


def whole(value: object, mark: str | None = None) -> int:
    """A count: a whole number, zero or more."""
    if type(value) is int and 0 <= value < 10**100:
        return value
    exact = number(value, mark)
    if exact.denominator != 1 or exact < 0:
        raise BadValue(f"{quoted(value)} is not a whole number of zero or more")
    return exact.numerator


_SCALES = {"k": 10**3, "m": 10**6, "mil": 10**6, "b": 10**9, "bil": 10**9, "t": 10**12, "tri": 10**12}


def scaled(text: str, mark: str | None = None) -> Fraction:
    """A number that may be cut short, as Grafana shows one: `1.02 K`, `3 Mil` or `120B`. A small m could be milli."""
    found = re.fullmatch(r"(.*\d) *(k|K|M|B|T|[Mm]il|[Bb]il|[Tt]ri)", _plain(text))
    return number(found[1], mark) * _SCALES[found[2].lower()] if found else number(text, mark)


def percentage(value: object) -> Fraction:
    """A share: `10%` and `0.1` are both one tenth. A bare 10 could be either, so it is refused."""
    text = _plain(value)
    if text.endswith("%"):
        return number(text[:-1]) / 100
    share = number(text)
    if abs(share) >= 1:
        raise Ambiguous(f"{quoted(value)} could be {text}% or {text} times. Write it with a percent sign: {text}%")
    return share


def pair(value: object) -> tuple[str, str]:
    """A name and a value: `model=chat`."""
    name, equals, wanted = str(value).partition("=")
    if not (name.strip() and equals) or not isinstance(value, str):
        raise BadValue(f"{quoted(value)} is not a name and a value. Write it like model=chat")
    return name.strip(), wanted.strip()


def boolean(value: object) -> bool:
    word = _plain(value).casefold().rstrip(".")
    if word in ("true", "yes", "y", "t", "on", "x", "1", "1.0"):
        return True
    if word in ("false", "no", "n", "f", "off", "0", "0.0"):
        return False
    raise BadValue(f"{quoted(value)} is neither true nor false. Write yes or no")


SECONDS = {
    name: Fraction(seconds)
    for names, seconds in (
        ("us μs microsecond microseconds", "0.000001"),
        ("ms msec millis millisecond milliseconds", "0.001"),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    )
    for name in names.split()
}
_SPAN = re.compile(r"([\d.,]+) *([^\W\d]+) *")


def duration(value: object, unit: str | None = None, mark: str | None = None) -> Fraction:
    """Seconds, from `200ms`, `1h30m`, `2 days` or `1:30:00`. A bare number needs `unit`, such as "h"."""
    text = _plain(value).casefold()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", text, re.ASCII):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return Fraction(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    parts = _SPAN.findall(text)
    if parts and not _SPAN.sub("", text) and all(name in SECONDS for _, name in parts):
        return sum((number(amount, mark) * SECONDS[name] for amount, name in parts), Fraction())
    if unit and (_WITH_POINT.fullmatch(text) or _WITH_COMMA.fullmatch(text)) and not text.startswith("-"):
        return number(text, mark) * SECONDS[unit]
    raise BadValue(f"{quoted(value)} is not a duration. Write it with a unit, like 200ms, 90s, 1h30m or 30d")


def period(text: str, unit: str | None = None) -> Fraction:
    """A duration of up to ten years, where months could be meant, so that `3m` has two readings."""
    if re.fullmatch(r"[\d.,]+ *m", text.strip().lower()):
        raise Ambiguous(f"{quoted(text)} could be minutes or months. Write it like 30min or 30d")
    if (seconds := duration(text, unit)) > 3650 * 86_400:
        raise BadValue(f"{quoted(text)} is more than ten years")
    return seconds


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_LAST = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4})\b[ ,T]*(.*)", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})([./-])(\d{1,2})\2(\d{1,2})(?!\d)[ ,T]*(.*)", re.ASCII)
_UNLIKE = (datetime(2001, 1, 1), datetime(2002, 2, 2))  # noqa: DTZ001


def is_day_first(text: str) -> bool | None:
    """The order that this date proves: True for 31/01/2024 and for dots, False for 01/31/2024, else None."""
    found = _YEAR_LAST.fullmatch(text)
    if not found:
        return None
    return False if int(found[3]) > 12 else True if int(found[1]) > 12 or found[2] == "." else None


def from_epoch(count: Fraction | int) -> datetime | None:
    """Unix time in seconds, ms, µs or ns. For the years 2001 to 2096 its size tells which; otherwise None."""
    for per_second in (1, 10**3, 10**6, 10**9):
        if 10**9 * per_second <= count < 4 * 10**9 * per_second:
            return _EPOCH + timedelta(microseconds=count * 10**6 // per_second)
    return None


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise Ambiguous(f"the time zone {quoted(name)} has no one meaning. Write an offset, like +01:00")
    return offset


def _spelled(text: str, day_first: bool | None) -> datetime:
    # dateutil follows POSIX, where GMT+1 is an hour west. People mean east.
    text = re.sub(r"\b(?:GMT|UTC)(?=[+-])", "", text)
    text = re.sub(r"^\[?(\d\d)/([A-Za-z]{3})/(\d{4}):([^\]]*)\]?$", r"\1 \2 \3 \4", text)  # nginx's and Apache's logs
    if found := _YEAR_FIRST.fullmatch(text):
        year, month, day = found[1], found[3], found[4]
    elif found := _YEAR_LAST.fullmatch(text):
        order = day_first if (proven := is_day_first(text)) is None else proven
        if order is None and int(found[1]) != int(found[3]):
            raise Ambiguous(
                f"{quoted(text)} could be day first or month first. Write dates like 2025-01-31, or for a table pass "
                "--day-first or --month-first"
            )
        year, month, day = (found[4], found[3], found[1]) if order else (found[4], found[1], found[3])
    else:
        # Parsing against two defaults shows whether the text gave the whole date.
        one, other = (dates.parse(text, default=default, tzinfos=_zone) for default in _UNLIKE)
        if one != other or not (re.search(r"\d{4}", text) and re.search(r"[^\W\d]{3}", text)):
            raise ValueError(text)
        return one
    iso = f"{year}-{month:0>2}-{day:0>2} {found[5]}".strip()
    try:
        return datetime.fromisoformat(iso)
    except ValueError:
        date(int(year), int(month), int(day))  # dateutil would swap a month past 12 with the day
        return dates.parse(iso, tzinfos=_zone)


def timestamp(value: object, day_first: bool | None = None) -> datetime:
    """An instant in UTC, to the microsecond, from a date in any common spelling or Unix time. No zone means UTC."""
    text = _plain(value)
    try:
        if re.fullmatch(r"[\d.,]+(?:[eE]\+?\d+)?", text) and text.count(".") < 2 and not re.fullmatch(r"\d{8}", text):
            if moment := from_epoch(number(text)):
                return moment
            raise BadValue(
                f"{quoted(value)} is a number, not a date or Unix time. "
                "If a spreadsheet wrote it, format the column like 2025-01-31 14:00:00 and save again"
            )
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = _spelled(text, day_first)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except BadValue:
        raise
    except (ValueError, OverflowError):
        raise BadValue(f"{quoted(value)} is not a date. Write it like 2025-01-31 14:00:00") from None
