"""The dimensions of a decoder: all that memory depends on, whatever names config.json gave them."""

from dataclasses import dataclass
from typing import TypeVar

from bulkhead.capacity.sizing.memory.blocks import Block, Layer

B = TypeVar("B", bound=Block)


@dataclass(frozen=True)
class Decoder:
    """A model as a stack of layers between its embeddings."""

    kind: str
    stack: tuple[Layer, ...]
    hidden: int
    vocabulary: int
    tied: bool
    context: int | None
    rotary_entries: int
    """The size of the precomputed rotary tables, which is gigabytes at a context of millions."""
    vision_parameters: int
    """The parameters of the image and audio encoders."""

    @property
    def layers(self) -> int:
        return len(self.stack)

    def blocks(self, kind: type[B]) -> list[B]:
        return [block for layer in self.stack for block in layer if isinstance(block, kind)]

    def uneven(self, tp: int) -> str | None:
        """What this many tensor-parallel GPUs cannot share evenly, if anything."""
        return next(filter(None, (block.uneven(tp) for layer in self.stack for block in layer)), None)
