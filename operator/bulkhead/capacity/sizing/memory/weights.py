"""Counts a model's weights matrix by matrix, as one GPU of a replica holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from math import ceil

from bulkhead.capacity.sizing.memory.blocks import Matrix, Parallel
from bulkhead.capacity.sizing.memory.quantisation import Encoding, Quantisation, format_of
from bulkhead.capacity.sizing.memory.shape import Decoder
from bulkhead.files.source import MIB

_TILE_ROWS, _TILE_COLUMNS = 256, 128


@dataclass(frozen=True)
class Weights:
    """The weights on one GPU, by how decoding reads them. In bytes, except `parameters`."""

    parameters: int = 0
    dense: int = 0
    """What every decoding step reads."""
    routed: int = 0
    """Experts, of which a step reads those that its tokens choose."""
    idle: int = 0
    """What decoding only looks up, or never reads: embeddings, rotary tables, an image encoder."""

    @property
    def total(self) -> int:
        return self.dense + self.routed + self.idle

    def __add__(self, other: "Weights") -> "Weights":
        return Weights(
            self.parameters + other.parameters,
            self.dense + other.dense,
            self.routed + other.routed,
            self.idle + other.idle,
        )


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _allocated(size: int) -> int:
    """PyTorch takes a large tensor in 2 MiB steps, and keeps a remainder of up to 1 MiB with it."""
    rounded = _round_up(size, 2 * MIB)
    return rounded if size >= 10 * MIB and rounded - size <= MIB else size


def _matrices(
    shape: Decoder, quantisation: Quantisation, parallel: Parallel, layers: range
) -> Iterator[tuple[Matrix, Encoding | None]]:
    for index in layers:
        yield Matrix((), shape.hidden, 2), None  # the norms
        for matrix in (part for block in shape.stack[index] for part in block.matrices(shape.hidden, parallel)):
            names = tuple(f"layers.{index}.{name}" for name in matrix.names)
            yield matrix, format_of(quantisation, names) if names and quantisation.rules else None


def _weigh(matrix: Matrix, stored: Encoding | None, dtype_bytes: int) -> Weights:
    copies = matrix.fused * max(matrix.experts, 1)
    parameters = held = copies * matrix.hidden * matrix.width
    if stored and stored.padded:
        held = copies * _round_up(matrix.hidden, _TILE_ROWS) * _round_up(matrix.width, _TILE_COLUMNS)
    size = _allocated(ceil(held * (stored.bits / 8 if stored else Fraction(dtype_bytes))))
    if matrix.looked_up:
        return Weights(parameters, idle=size)
    return Weights(parameters, routed=size) if matrix.experts else Weights(parameters, dense=size)


@lru_cache(maxsize=256)
def weigh(shape: Decoder, quantisation: Quantisation, dtype_bytes: int, parallel: Parallel, layers: range) -> Weights:
    """What one GPU holds of these layers, with whichever ends of the model they touch."""
    total = Weights(idle=shape.rotary_entries * dtype_bytes)
    for matrix, stored in _matrices(shape, quantisation, parallel, layers):
        total += _weigh(matrix, stored, dtype_bytes)
    table = -(-shape.vocabulary // parallel.tp) * shape.hidden
    is_first, is_last = layers.start == 0, layers.stop == shape.layers
    if is_last:
        total += Weights(table, dense=_allocated(table * dtype_bytes))
    if is_first and not (is_last and shape.tied):
        total += Weights(table, idle=_allocated(table * dtype_bytes))
    vision = shape.vision_parameters // parallel.tp
    return total + Weights(vision, idle=vision * dtype_bytes)


@lru_cache(maxsize=256)
def cut_scales(shape: Decoder, quantisation: Quantisation, parallel: Parallel) -> tuple[tuple[Matrix, int], ...]:
    """The slices that end inside a block of weights that share a scale, each with the size of that block."""
    found = []
    for matrix, stored in _matrices(shape, quantisation, parallel, range(shape.layers)):
        # vLLM has a kernel that halves the groups of integer experts until they fit.
        unit = stored and (stored.block or (None if matrix.experts else stored.group))
        if unit and matrix.sliced and matrix.width % unit:
            found.append((matrix, unit))
    return tuple(dict.fromkeys(found))
