"""GPU models by short name: the memory that they report, which is less than their name says, and their bandwidth."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from bulkhead.capacity.products import matching, only_match
from bulkhead.capacity.tables.columns import Column
from bulkhead.capacity.tables.table import Reading, Warn, read_table
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import MIB

_DRIVER_MIB = 469
"""What an H100 reports to nvidia-smi and withholds from CUDA. Other cards are taken to withhold the same."""


@dataclass(frozen=True)
class Card:
    """A model of GPU."""

    name: str
    memory_mib: int
    """As nvidia-smi and the node label nvidia.com/gpu.memory report it."""
    bandwidth_gbps: Fraction
    details: str = ""
    """Its form and memory, where a card of the same name comes in others."""
    measured: bool = False
    """Start-ups on this card have been compared with the estimate."""

    @property
    def usable(self) -> int:
        return (self.memory_mib - _DRIVER_MIB) * MIB


CARDS = (
    Card("A10G", 23_028, Fraction(600)),
    Card("L4", 23_034, Fraction(300)),
    Card("L40S", 46_068, Fraction(864)),
    Card("A100-40", 40_960, Fraction(1_555), "SXM4"),
    Card("A100-80", 81_920, Fraction(2_039), "SXM4"),
    Card("H100", 81_559, Fraction(3_350), "SXM 80GB", measured=True),
    Card("RTX-PRO-6000", 97_887, Fraction(1_597), "Blackwell Server Edition"),
    Card("H200", 143_771, Fraction(4_800), "SXM"),
    Card("B200", 183_359, Fraction(7_700)),
    Card("GB200", 189_471, Fraction(8_000)),
    Card("MI300X", 196_590, Fraction(5_300)),
    Card("MI325X", 262_128, Fraction(6_000)),
    Card("B300", 275_040, Fraction(7_750), "SXM6 AC"),
)

COLUMNS = (
    Column("name", ("card", "gpu")),
    Column("memoryMiB", role="memory"),
    Column("bandwidthGBps", ("bandwidth GB/s",), role="bandwidth"),
)


def catalogue(path: Path | None, reading: Reading, warn: Warn) -> list[Card]:
    """The built-in cards and the user's own, which replace those of the same name."""
    if not path:
        return list(CARDS)
    table, own = read_table(path, COLUMNS, reading, warn, limit=MIB), dict[str, Card]()
    for row in table:
        card = Card(row.parse("name", str), row.whole("memoryMiB"), row.number("bandwidthGBps"))
        if not 1024 <= card.memory_mib <= 2**24 or not 0 < card.bandwidth_gbps <= 10**6:
            raise row.error("give memory in MiB as nvidia-smi prints it, like 81559, and bandwidth in GB/s, like 3350.")
        if own.setdefault(values.key(card.name), card) != card:
            raise row.error(f"an earlier row has the name {values.quoted(card.name)} too. Give each its own.")
    table.warn_of_unused()
    return list(({values.key(card.name): card for card in CARDS} | own).values())


def find(cards: Sequence[Card], name: str) -> Card:
    # A name must hold all of the card's: an RTX 6000 is not an RTX PRO 6000.
    in_full = {f"{card.name} {card.details}".strip(): card for card in cards if matching(card.name, [name])}
    exact = [full for full, card in in_full.items() if values.key(name) == values.key(card.name)]
    if found := exact[0] if exact else only_match(name, in_full):
        return in_full[found]
    known = ", ".join(card.name for card in cards)
    raise BulkheadError(f"unknown card {values.quoted(name)}. Use one of {known}, or add it with --cards.")
