"""Prices and terms, as contracts and spreadsheets write them.

    quotes = [quote("$3.40"), quote("USD 16.80 per node-hour")]
    currency = common_currency(price.currency for price in quotes) # "USD". Two currencies are refused.
    cents(quotes[1].per_gpu_hour(8), currency)                     # "USD 2.10"

Currencies are never converted. A unit is converted to GPU-hours, or refused.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from bulkhead.capacity.sizing.steps import Exact, show
from bulkhead.files import values

_MAX_MONTHS = 120
_TERM = re.compile(r"([\d.,]+)[ -]*(?:(y|yrs?|years?)|m|mos?|months?)?")
_TERM_OR_UNIT = re.compile(r"(per|/)?[ _]*(\d+[ _-]*(?:y|yrs?|years?|mos?|months?))(?![a-z])", re.IGNORECASE)
_AMOUNT = re.compile(r"[+-]?[.,]?\d(?:[\d.,'’ _]*\d)?\.?(?:[eE][+-]?\d+)?")
_WORD = re.compile(r"\b(?:US|CA?|AU?|NZ|HK|SG?|NT|R|MX)\$|[^\W\d_]+|\d+|\S")

_SIGNS = {
    sign: codes.split()
    for sign, codes in {
        "$": "USD CAD AUD NZD SGD HKD TWD MXN BRL CLP COP ARS",
        "€": "EUR",
        "£": "GBP",
        "¥": "JPY CNY",
        "₹": "INR",
        "₩": "KRW",
        "₪": "ILS",
        "kr": "SEK NOK DKK ISK",
    }.items()
}
"""The currencies that each sign is used for, the usual one first."""
_WITHOUT_SIGN = (
    "CHF PLN CZK HUF RON BGN RSD UAH RUB TRY KZT AED SAR QAR KWD BHD OMR JOD EGP MAD NGN KES GHS ZAR",
    "THB MYR IDR PHP VND PKR BDT LKR CNH PEN UYU DZD TND ETB TZS UGX XAF XOF GEL UZS NPR CRC DOP",
)
_SMALL_UNITS = "¥ ₹ ₩ JPY INR KRW TWD CLP COP ARS ISK CZK HUF RSD UAH RUB TRY KZT EGP NGN KES THB IDR PHP VND PKR"
"""The currencies in which a GPU-hour may well cost more than 100."""
_SPELLINGS = {
    spelling: code
    for code, spellings in {
        "USD": "us$",
        "CAD": "c$ ca$",
        "AUD": "a$ au$",
        "NZD": "nz$",
        "HKD": "hk$",
        "SGD": "s$ sg$",
        "TWD": "nt$",
        "BRL": "r$",
        "MXN": "mx$",
        "EUR": "euro euros",
        "CNY": "rmb 元",
        "JPY": "yen 円",
        "PLN": "zł",
        "$": "dollar dollars",
        "kr": "kr",
    }.items()
    for spelling in spellings.split()
} | {code.lower(): code for codes in (*_SIGNS.values(), *map(str.split, _WITHOUT_SIGN)) for code in codes}
_HOURS = {
    word: Fraction(hours)
    for words, hours in (
        ("s sec second seconds", "1/3600"),
        ("min minute minutes", "1/60"),
        ("h hr hrs hour hours hourly", 1),
        ("d day days daily", 24),
        ("wk week weeks weekly", 168),
        ("mo month months monthly", 730),
        ("qtr quarter quarters quarterly", 2190),
        ("y yr year years yearly annual annually annum", 8760),
    )
    for word in words.split()
}
_PER_NODE = dict.fromkeys(("node", "instance", "server", "vm", "host", "machine"), True) | dict.fromkeys(
    ("gpu", "card", "accelerator"), False
)
_PER = ("per", "/")
_JOINERS = (*_PER, "a", "an", "and", "1", *"-–·*×_.,:()[]")
_SCALES = ("k", "m", "cent", "cents", "ct", "¢", "pence", "thousand", "thousands", "million", "millions", "total")
_OTHER_UNITS = ("upfront", "fortnight", "fortnightly", "rack", "pod")


@dataclass(frozen=True)
class Quote:
    """A price for an hour of one GPU or of one node."""

    hourly: Fraction
    currency: str = ""
    """An ISO 4217 code or a sign. Empty where the price named none."""
    per_node: bool | None = None
    """None where the price names neither a GPU nor a node, which is read as a GPU."""
    names_time: bool = True
    """False where the hour was assumed."""

    def per_gpu_hour(self, gpus_per_node: Exact | None = None) -> Fraction:
        if not (gpus := gpus_per_node if self.per_node else 1):
            raise values.BadValue(
                "the price is for a node, whose size is not known. Give --gpus-per-node, or that column"
            )
        if not self.names_time and self.hourly / gpus >= (10**5 if self.currency in _SMALL_UNITS.split() else 100):
            amount = show(self.hourly).replace(",", "")
            raise values.BadValue(
                f"the price {amount} names no unit of time, and is too high to be taken for an hour's. "
                f'Write it like "{amount} per month" or "{amount} per hour"'
            )
        return self.hourly / gpus


def figure(text: str) -> str:
    """The number in a price, without its currency and unit."""
    found = _AMOUNT.search(unicodedata.normalize("NFKC", text))
    return found[0] if found else text


def quote(text: str, mark: str | None = None, heading: str = "") -> Quote:
    """`2.10`, `$2.10`, `2,10 EUR` or `USD 12,264 per node-month`. With no unit, a price is for a GPU-hour.

    `mark` is the decimal mark, if known. `heading` is the name of the price's column, which may hold a currency or a
    unit among other words.
    """
    amount = values.number(figure(text), mark)
    if not 0 <= amount <= 10**9 or re.match(r"\s*[-−(]", text):
        raise values.BadValue(f"{values.quoted(text)} is not the price of a GPU-hour")
    rest = unicodedata.normalize("NFKC", text).replace(figure(text), " ", 1)
    beside, above = _words(rest), _words(heading)
    strange = [word for word in beside if not _is_known(word)]
    # A heading may say anything, but what follows "per", and any scale, changes the price.
    strange += [word for before, word in pairwise(above) if before.lower() in _PER and not _is_known(word)]
    strange += [word for word in above if word.lower() in (*_SCALES, *_OTHER_UNITS) or re.fullmatch("1?00+", word)]
    strange += [term for per, term in _TERM_OR_UNIT.findall(f"{rest}, {heading}") if not per]  # Price (3 years)
    strange += re.findall(r"\b(?:[2-9]|\d\d) ?(?:[x×](?![a-z])|gpus\b)", heading, re.IGNORECASE)  # Price (8 GPUs)
    if strange:
        raise values.BadValue(
            f"the unit {values.quoted(strange[0])} is not understood. Give the price of a GPU-hour, like 2.10 or "
            "USD 2.10, or name a unit like per node-hour or per GPU-month"
        )
    words = [word.lower() for word in (*beside, *above)]
    hours, per_node = ({_HOURS[w] for w in words if w in _HOURS}, {_PER_NODE[w] for w in words if w in _PER_NODE})
    if len(hours) > 1 or len(per_node) > 1:
        raise values.BadValue(f"{values.quoted(f'{text} {heading}'.strip())} names two units. Keep one")
    named = set(map(_currency, words))
    # Beside a code, a sign only repeats it: $3.40 under "Price (CAD)".
    currency = common_currency(name for name in named if named.isdisjoint(_SIGNS.get(name, ())))
    hourly = amount / max(hours, default=1)
    if 0 < hourly < min(amount, Fraction(1, 100)):  # Price (annual plan)
        raise values.BadValue(
            f"{values.quoted(f'{text} {heading}'.strip())} is under 0.01 an hour. If it names a term, leave that out"
        )
    return Quote(hourly, currency, max(per_node, default=None), bool(hours))


def _words(text: str) -> list[str]:
    return _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=GPU)(?=[Hh])", " ", unicodedata.normalize("NFKC", text)))


def _currency(word: str) -> str:
    is_sign = len(word) == 1 and unicodedata.category(word) == "Sc" and word not in _SCALES
    return word if is_sign else _SPELLINGS.get(word.lower(), "")


def _is_known(word: str) -> bool:
    return bool(_currency(word)) or any(word.lower() in words for words in (_HOURS, _PER_NODE, _JOINERS))


def common_currency(currencies: Iterable[str]) -> str:
    """The one currency of several prices, or "" if none names one. A price that names none takes the others'."""
    named = set(currencies) - {""}
    distinct = sorted(name for name in named if _SIGNS.get(name, [""])[0] not in named)
    if len(distinct) > 1:
        raise values.BadValue(f"the prices are in {' and '.join(distinct)}. Convert them to one currency")
    return distinct[0] if distinct else ""


def offer(text: str, mark: str | None = None) -> Quote:
    """A price at which GPUs can be bought."""
    if (found := quote(text, mark)).hourly:
        return found
    raise values.BadValue("a price must be above zero. For GPUs already paid for, give what they cost to run")


def with_currency(number: str, currency: str) -> str:
    """`$1,250` or `USD 1,250`."""
    return f"{currency}{' ' * currency.isalpha()}{number}"


def cents(amount: Exact | float, currency: str = "") -> str:
    """`1,250.50`, `$1,250.50` or `USD 1,250.50`."""
    rounded = int(abs(Fraction(amount)) * 100 + Fraction(1, 2))
    return "-" * (amount < 0 < rounded) + with_currency(f"{rounded // 100:,}.{rounded % 100:02d}", currency)


def rounded(amount: Exact, currency: str = "") -> str:
    """A forecast: `USD 1,251`, with cents only where it is under a hundred."""
    return cents(amount, currency) if 0 < amount < 100 else with_currency(show(amount, 0), currency)


def unit_price(price: Exact | float | None, currency: str = "") -> str:
    """With two decimals, or up to four where it has them."""
    return "-" if price is None else with_currency(f"{float(price):,.4f}".removesuffix("0").removesuffix("0"), currency)


def months(text: str) -> int:
    """`12`, `12 months` or `3y`."""
    found = _TERM.fullmatch(text.strip().lower())
    length = values.number(found[1]) * (12 if found[2] else 1) if found else Fraction(0)
    if length.denominator != 1 or not 1 <= length <= _MAX_MONTHS:
        raise values.BadValue(
            f"{values.quoted(text)} is not a term of 1 to {_MAX_MONTHS} months. Write it like 12 or 3y"
        )
    return length.numerator
