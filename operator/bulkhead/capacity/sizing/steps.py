"""Arithmetic that a reader can follow and redo by hand.

Sizing computes in fractions, so that 300 requests/s over replicas of 0.3 never becomes 1,001 replicas. A number is
rounded only when it is shown, and then says so.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

Exact = int | Fraction


def show(number: Exact | float, places: int = 2) -> str:
    """`1,250.5`: grouped, with at most this many decimals, or two significant digits where those would show 0."""
    exact = Fraction(number)
    while exact and abs(exact) * 10**places < Fraction(1, 2) and places < 12:
        places += 2
    whole, part = divmod(int(abs(exact) * 10**places + Fraction(1, 2)), 10**places)
    decimals = f".{part:0{places}d}".rstrip("0") if part else ""
    return f"{'-' if exact < 0 and (whole or part) else ''}{whole:,}{decimals}"


def percent(share: Exact | float, places: int = 1) -> str:
    return f"{show(Fraction(share) * 100, places)}%"


def show_seconds(seconds: Exact) -> str:
    for unit, size, below in (("ms", Fraction(1, 1000), 1), ("s", 1, 120), ("min", 60, 7200), ("h", 3600, 172_800)):
        if seconds < below:
            return f"{show(Fraction(seconds, size), 1 if size < 1 else 2)} {unit}"
    return f"{show(seconds / 86_400, 1)} days"


def signed(share: Exact) -> str:
    return f"{'+' if share > 0 else ''}{percent(share)}"


def total(numbers: Iterable[Exact]) -> Fraction:
    return Fraction(sum(numbers))


def count(number: Exact, noun: str, plural: str | None = None) -> str:
    """`1 node`, `2 nodes`."""
    return f"{show(number)} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], most: int = 8) -> str:
    """`a, b, c and 12 more`."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def plain(number: Exact | None) -> int | float | None:
    """The number for JSON: an integer where it is one."""
    return None if number is None else int(number) if number.denominator == 1 else float(number)


class Step(NamedTuple):
    """What is worked out, how, and what comes of it: `Replicas`, `ceil(120 / 35)`, `4`."""

    name: str
    working: str
    result: str


@dataclass
class Working:
    """The steps of one calculation in order, and what its reader should be wary of."""

    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def step(self, name: str, working: str, result: str) -> None:
        self.steps.append(Step(name, working, result))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def add(self, part: "Working", name: str = "") -> None:
        """Take in the steps and warnings of a part of the calculation, with its name before each."""
        prefix = f"{name}: " if name else ""
        self.steps += [step._replace(name=prefix + step.name) for step in part.steps]
        for message in part.warnings:
            self.warn(prefix + message)

    def as_json(self) -> dict[str, object]:
        """The two fields that every size command's JSON ends with."""
        return {"steps": [step._asdict() for step in self.steps], "warnings": list(self.warnings)}
