"""What one unit of a GPU resource is on some node, and whether it could stand in for another.

kube-scheduler sees no difference between two units of `nvidia.com/gpu`. A model that needs 80 GB does.
"""

from typing import NamedTuple

_SAME_MEMORY = 0.93
"""Cards of one size report memory that differs by up to a sixteenth, with ECC and with the driver."""


class Gpu(NamedTuple):
    """One unit of a GPU resource. The defaults stand for what a node does not say."""

    product: str = ""
    memory: int = 0
    """In MiB."""
    shares: int = 1
    """How many units are offered for each device, by time-slicing or MPS. Zero for an unknown number of them."""
    partition: str = ""
    """The MIG profile, such as 1g.10gb."""

    @property
    def is_whole(self) -> bool:
        return self.shares == 1 and not self.partition

    def is_smaller_than(self, other: "Gpu") -> bool:
        """Whether this GPU is known to give a pod less memory, or a part where the other gives all."""
        if (other.is_whole and not self.is_whole) or self.shares != other.shares == 1:
            return True
        crowding = max(1, self.shares / other.shares) if other.shares else 1
        return self.memory / crowding < other.memory * _SAME_MEMORY if self.memory and other.memory else crowding > 1

    def is_at_least(self, other: "Gpu") -> bool:
        """Products are compared only where memory cannot be. What either node leaves unsaid counts for this GPU."""
        comparable = (self.memory and other.memory) or not (self.product and other.product)
        return not self.is_smaller_than(other) and bool(comparable or self.product == other.product)

    def will_do(self, least: "tuple[Gpu, ...]") -> bool:
        """Whether it is at least one of some GPUs, if any are given."""
        return not least or any(map(self.is_at_least, least))

    def __str__(self) -> str:
        name = " ".join(filter(None, (self.product or "GPU", self.partition and f"MIG {self.partition}")))
        memory = f" with {round(self.memory / 1024)} GiB" if self.memory and not self.partition else ""
        return name + memory + {0: ", shared", 1: ""}.get(self.shares, f", shared {self.shares} ways")
