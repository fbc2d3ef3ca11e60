"""Matches the names that people give GPU models to the nodes' product labels."""

import re
from collections.abc import Iterable

from bulkhead.files import values


def matching(name: str, products: Iterable[str]) -> list[str]:
    """The product of this name, or else those that hold each of its words: L4 is NVIDIA-L4, but not NVIDIA-L40S."""
    known = sorted(products)
    exact = [each for each in known if values.key(each) == values.key(name)]
    return exact or [each for each in known if _words(name) and _words(name) <= _words(each)]


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.casefold()))
