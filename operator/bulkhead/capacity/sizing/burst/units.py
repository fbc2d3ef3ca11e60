"""Sizes of checkpoints, and speeds of the path that they are written to, in decimal gigabytes."""

import re
from fractions import Fraction

from bulkhead.files import values

_SIZE = re.compile(r"(.*?) *(?:([kmgt])(i?)b?)?", re.IGNORECASE | re.DOTALL)
_BITS = re.compile(r"(.*[KMGTkmgt])(?:bps|[Bb]it/s)|(.*[KMGT])b/s")


def gigabytes(text: str, unit: str = "GB", mark: str | None = None) -> Fraction:
    """`500`, `500GB`, `1.2 TB` or `300Gi`. A bare number is in `unit`."""
    found = _SIZE.fullmatch(text.strip())
    if found and not found[2]:
        found = _SIZE.fullmatch(text.strip() + unit)
    if not found or not re.fullmatch(r"[\d.,][\d.,eE+ _'’\xa0\u202f]*", found[1]):
        raise values.BadValue(f"{values.quoted(text)} is not a size. Write it like 500GB or 1.2TB")
    scale: int = (1024 if found[3] else 1000) ** ("kmgt".index(found[2].lower()) + 1)
    return values.number(found[1], mark) * scale / 10**9


def gigabytes_a_second(text: str) -> Fraction:
    """`2`, `2GB/s`, `500MiB/s`, or in bits `25Gbps`."""
    bits = _BITS.fullmatch(text.strip())
    speed = gigabytes(bits[1] or bits[2]) / 8 if bits else gigabytes(re.sub(r"/s$", "", text.strip()))
    if speed <= 0:
        raise values.BadValue(f"{values.quoted(text)} writes nothing. Give a speed, like 2GB/s")
    return speed
