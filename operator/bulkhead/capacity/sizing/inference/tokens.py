"""The lengths of a mean request."""

from fractions import Fraction
from typing import NamedTuple

from bulkhead.capacity.sizing.steps import show
from bulkhead.files import values

LIKE_MIX = Fraction(11, 10)
"""Lengths within this ratio count as the same."""


class Lengths(NamedTuple):
    """Tokens in and out. A side that is not known is None or zero."""

    input: Fraction | None
    output: Fraction | None

    def __str__(self) -> str:
        sides = zip(self, ("in", "out"), strict=True)
        return " and ".join(f"{show(tokens, 0)} {side}" for tokens, side in sides if tokens)

    def ratios(self, other: "Lengths") -> dict[str, Fraction]:
        """These lengths over the other's, by their arithmetic, for each side that both know."""
        pairs = zip(self, other, strict=True)
        return {f"{show(ours, 0)}/{show(theirs, 0)}": ours / theirs for ours, theirs in pairs if ours and theirs}


def parse_mix(text: object) -> Lengths:
    sides = str(text).split("/")
    if len(sides) != 2:
        raise values.BadValue(f"{values.quoted(text)} is not tokens in and out. Write it like 2000/300")
    if not any(mix := Lengths(*(Fraction(values.whole(side)) for side in sides))):
        raise values.BadValue("a request has at least one token")
    return mix
