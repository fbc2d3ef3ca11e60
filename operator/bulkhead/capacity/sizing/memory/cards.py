"""GPU models by short name: the memory that they report, which is less than their name says, and their bandwidth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from bulkhead.capacity.tables.columns import Column
from bulkhead.capacity.tables.table import Reading, read_table
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.source import MIB

LIMIT = MIB
_DRIVER_MIB = 469
"""What an H100 reports to nvidia-smi and withholds from CUDA. Other cards are taken to withhold the same."""


@dataclass(frozen=True)
class Card:
    """A model of GPU."""

    name: str
    memory_mib: int
    """As nvidia-smi and the node label nvidia.com/gpu.memory report it."""
    bandwidth_gbps: Fraction
    aliases: tuple[str, ...] = ()
    measured: bool = False
    """Start-ups on this card have been compared with the estimate."""

    @property
    def usable(self) -> int:
        return (self.memory_mib - _DRIVER_MIB) * MIB


CARDS = (
    Card("A10G", 23_028, Fraction(600)),
    Card("L4", 23_034, Fraction(300)),
    Card("L40S", 46_068, Fraction(864)),
    Card("A100-40", 40_960, Fraction(1_555), ("A100-40GB", "A100-SXM4-40GB")),
    Card("A100-80", 81_920, Fraction(2_039), ("A100-80GB", "A100-SXM4-80GB")),
    Card("H100", 81_559, Fraction(3_350), ("H100-80", "H100-80GB", "H100-SXM", "H100-80GB-HBM3"), measured=True),
    Card("RTX-PRO-6000", 97_887, Fraction(1_597), ("RTX-PRO-6000-Blackwell-Server-Edition",)),
    Card("H200", 143_771, Fraction(4_800)),
    Card("B200", 183_359, Fraction(7_700)),
    Card("GB200", 189_471, Fraction(8_000)),
    Card("MI300X", 196_590, Fraction(5_300)),
    Card("MI325X", 262_128, Fraction(6_000)),
    Card("B300", 275_040, Fraction(7_750), ("B300-SXM6-AC",)),
)

_COLUMNS = (
    Column("name", ("card", "gpu")),
    Column("memoryMiB"),
    Column("bandwidthGBps", ("bandwidth GB/s",)),
)


def _read(path: Path, warn: Callable[[str], None]) -> dict[str, Card]:
    table, found = read_table(path, _COLUMNS, limit=LIMIT, reading=Reading(warn=warn)), dict[str, Card]()
    for row in table:
        card = Card(row.parse("name", str), row.whole("memoryMiB"), row.number("bandwidthGBps"))
        if not 1024 <= card.memory_mib <= 2**24 or not 0 < card.bandwidth_gbps <= 10**6:
            raise row.error("give memory in MiB as nvidia-smi prints it, like 81559, and bandwidth in GB/s, like 3350.")
        if found.setdefault(values.key(card.name), card) != card:
            raise row.error(f"an earlier row has the name {values.quoted(card.name)} too. Give each its own.")
    table.warn_of_unused()
    return found


def catalogue(path: Path | None, warn: Callable[[str], None]) -> list[Card]:
    """The built-in cards and the user's own, which replace those of the same name."""
    return list(({values.key(card.name): card for card in CARDS} | (_read(path, warn) if path else {})).values())


def find(cards: Sequence[Card], name: str) -> Card:
    wanted = values.key(name)
    by_name = {values.key(alias): card for card in cards for alias in card.aliases}
    by_name |= {values.key(card.name): card for card in cards}
    if found := by_name.get(wanted) or by_name.get(wanted.removeprefix("nvidia")):
        return found
    raise BulkheadError(
        f"unknown card {values.quoted(name)}. Use one of {', '.join(card.name for card in cards)}, "
        "or add it with --cards."
    )
