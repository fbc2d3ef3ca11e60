"""Arithmetic that a reader can follow and redo by hand.

Sizing computes in fractions, so that 300 requests/s over replicas of 0.3 never becomes 1,001 replicas. A number is
rounded only when it is shown, and then says so.
"""

from dataclasses import dataclass, field
from fractions import Fraction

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


def count(number: Exact, noun: str, plural: str | None = None) -> str:
    """`1 node`, `2 nodes`."""
    return f"{show(number)} {noun if number == 1 else plural or noun + 's'}"


def plain(number: Exact) -> int | float:
    """The number for JSON: an integer where it is one."""
    return int(number) if number.denominator == 1 else float(number)


@dataclass(frozen=True)
class Step:
    name: str
    """What is worked out: `Replicas`."""
    working: str
    """How: `ceil(120 / 35)`."""
    result: str
    """What comes of it: `4`."""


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

    def as_json(self) -> dict[str, object]:
        """The two fields that every size command's JSON ends with."""
        return {
            "steps": [{"name": each.name, "working": each.working, "result": each.result} for each in self.steps],
            "warnings": list(self.warnings),
        }
