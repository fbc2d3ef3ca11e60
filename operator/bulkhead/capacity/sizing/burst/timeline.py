"""The free GPUs of every node over time, and the earliest place for one more job.

Time is cut where a job starts or ends. Each piece holds one integer with a field of bits for each node, which counts
that node's free GPUs. One addition then asks all nodes at once whether they have room, and one AND asks whether it
lasts, so a pool of a thousand nodes is searched about as fast as a pool of ten.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass


@dataclass(frozen=True)
class Footprint:
    """What a job holds: GPUs of one node, or several whole nodes."""

    nodes: int
    gpus_each: int

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_each


class Timeline:
    """The bookings of one pool of equal nodes."""

    def __init__(self, nodes: int, gpus_per_node: int, grain: int = 1) -> None:
        """What a job holds is widened to multiples of `grain` seconds, which bounds the number of pieces."""
        self._gpus_per_node, self._grain = gpus_per_node, grain
        self._top = gpus_per_node.bit_length()
        self._field = self._top + 1
        ones = ((1 << nodes * self._field) - 1) // ((1 << self._field) - 1)
        self._all = ones << self._top
        # Adding carry[k] sets a field's top bit just where the field is at least k.
        self._carry = [ones * ((1 << self._top) - gpus) for gpus in range(gpus_per_node + 1)]
        self._cuts = [0]
        self._free = [ones * gpus_per_node]
        self.effort = 0
        """Pieces looked at so far: a measure of work that is the same on every machine."""

    def place(self, gang: Footprint, earliest: int, seconds: int) -> tuple[int, tuple[int, ...]]:
        """Book the job as early as it fits, and return its start and nodes. The gang must fit the empty pool."""
        cuts, free, carry = self._cuts, self._free, self._carry[gang.gpus_each]
        start, first = earliest, bisect_right(cuts, earliest) - 1
        while True:
            # Looking backwards, a piece without room rules out every start up to its end.
            last = at = bisect_left(cuts, start + seconds, first) - 1
            roomy = self._all
            while at >= first and (roomy := roomy & (free[at] + carry)).bit_count() >= gang.nodes:
                at -= 1
            self.effort += last - at + 4
            if at < first:
                break
            first = at + 1
            start = cuts[first]
        nodes = self._fullest(roomy, free[first], gang)
        taken = sum(gang.gpus_each << node * self._field for node in nodes)
        begin = self._cut(start - start % self._grain)
        end = self._cut(start + seconds + -(start + seconds) % self._grain)
        free[begin:end] = [piece - taken for piece in free[begin:end]]
        return start, nodes

    def _fullest(self, roomy: int, free: int, gang: Footprint) -> tuple[int, ...]:
        """The nodes with least to spare, which keeps others whole."""
        for more in range(gang.gpus_each + 1, self._gpus_per_node + 1):
            if tight := roomy & ~(free + self._carry[more]):
                roomy = tight
                break
        nodes = []
        for _ in range(gang.nodes):
            lowest = roomy & -roomy
            nodes.append(lowest.bit_length() // self._field - 1)
            roomy ^= lowest
        return tuple(nodes)

    def _cut(self, second: int) -> int:
        at = bisect_left(self._cuts, second)
        if at == len(self._cuts) or self._cuts[at] != second:
            self._cuts.insert(at, second)
            self._free.insert(at, self._free[at - 1])
        return at
