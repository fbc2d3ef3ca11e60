"""Finds the sets of whole nodes whose GPUs add up to the size of a loan."""

from collections import Counter
from collections.abc import Mapping


class Sums:
    """The totals, up to a limit, that whole nodes can add up to. Bit t of a bit set stands for t GPUs."""

    def __init__(self, nodes: Mapping[int, int], limit: int) -> None:
        self._lots: list[tuple[int, int, int]] = []
        self._reach = 1
        mask = (2 << min(limit, sum(size * number for size, number in nodes.items()))) - 1
        for size, left in sorted(nodes.items(), reverse=True):
            lot = 1
            while lot := min(lot, left):  # lots of 1, 2, 4 and so on make up any number
                self._lots.append((size, lot, self._reach))
                self._reach = (self._reach | self._reach << size * lot) & mask
                left -= lot
                lot *= 2

    @property
    def most(self) -> int:
        return self._reach.bit_length() - 1

    def at_least(self, gpus: int) -> Counter[int]:
        """How many nodes of each size make the smallest such total, the large ones by preference. Empty if none do."""
        enough, chosen = self._reach >> gpus, Counter[int]()
        total = gpus + (enough & -enough).bit_length() - 1 if enough else 0
        for size, lot, before in reversed(self._lots):
            if not before >> total & 1:
                chosen[size] += lot
                total -= size * lot
        return chosen
