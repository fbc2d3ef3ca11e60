"""The one rule by which names of GPU models match, in every command.

A name has a chip, and may add a form (SXM, PCIe, NVL) and a memory size. Two names fit when the chip is the same and
nothing that both state differs. `H100`, `H100 SXM` and `NVIDIA-H100-80GB-HBM3` fit each other, and `H100 PCIe` fits
only the first.
"""

import re
from collections.abc import Collection, Iterable
from functools import cache
from itertools import combinations

from bulkhead.errors import BulkheadError
from bulkhead.files import values

_FORM = re.compile(r"(sxm|pcie|pci-e|nvl)\d*")
_MEMORY = re.compile(r"(?<=[ _(-])(\d{2,3}) ?(?:gi?b?)?(?![a-z\d])")
_FILLER = re.compile(r"nvidia|amd|tesla|instinct|geforce|gpus?|hbm\d?e?")


@cache
def _parts(name: str) -> tuple[frozenset[str], dict[str, str]]:
    """The words that name the chip, and the details that the name states."""
    text = name.casefold()
    form, memory = _FORM.search(text), _MEMORY.search(text)
    # The label of an H100 SXM gives its form away only by the kind of memory.
    implied = "sxm" if re.search(r"h[18]00.*hbm3", text) else ""
    details = {"form": form[1].replace("-", "") if form else implied, "memory": memory[1] if memory else ""}
    words = re.findall(r"[^\W_]+", _FORM.sub(" ", _MEMORY.sub(" ", text)))
    return frozenset(word for word in words if not _FILLER.fullmatch(word)), {k: v for k, v in details.items() if v}


def _names(name: str, product: str) -> bool:
    (words, details), (full_words, full_details) = _parts(name), _parts(product)
    return bool(words) and words <= full_words and details | full_details == full_details | details


def fits(one: str, other: str) -> bool:
    return values.key(one) == values.key(other) or _names(one, other) or _names(other, one)


def matching(name: str, products: Iterable[str]) -> list[str]:
    """The product that has this very name, or else all that the name fits."""
    known = sorted(products)
    exact = [product for product in known if values.key(product) == values.key(name)]
    return exact or [product for product in known if _names(name, product)]


def _unclear(name: str, products: Iterable[str]) -> BulkheadError:
    return BulkheadError(f"the GPU model {values.quoted(name)} could be any of {', '.join(products)}. Name it in full.")


def only_match(name: str, products: Iterable[str]) -> str | None:
    """The one product that the name fits, or None. A name that fits several is refused."""
    if len(found := matching(name, products)) > 1:
        raise _unclear(name, found)
    return next(iter(found), None)


def fullest_names(names: Collection[str]) -> dict[str, str]:
    """For each name, the fullest spelling of its model among the names. A name that fits two models is refused."""
    fullest = {}
    for name in names:
        alike = sorted(other for other in names if other == name or _names(name, other))
        if clash := next((pair for pair in combinations(alike, 2) if not fits(*pair)), None):
            raise _unclear(name, clash)
        fullest[name] = max(alike, key=lambda other: (*map(len, _parts(other)), len(other)))
    return fullest
