"""Counts a model's weights matrix by matrix, as one GPU of a tensor-parallel group holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from bulkhead.capacity.sizing.memory.quantisation import Quantisation
from bulkhead.capacity.sizing.memory.shape import Shape
from bulkhead.files.source import MIB

_ATTENTION_IN = ("self_attn.q_proj", "self_attn.qkv_proj")
_BLOCKS = ("mlp", "feed_forward", "block_sparse_moe")
_SHARED = ("mlp.shared_experts", "mlp.shared_expert", "feed_forward.shared_expert")
_ROUTED = tuple(f"{block}.experts{index}" for block in _BLOCKS for index in ("", ".0"))
_TILE_ROWS, _TILE_COLUMNS = 256, 128


@dataclass(frozen=True)
class Weights:
    """In bytes, except `parameters`."""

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


@dataclass(frozen=True)
class _Matrix:
    """`names` are what checkpoints call it. One without names is never quantised."""

    names: tuple[str, ...]
    hidden: int
    width: int
    fused: int = 1
    experts: int = 0


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _allocated(size: int) -> int:
    """PyTorch takes a large tensor in 2 MiB steps, and keeps a remainder of up to 1 MiB with it."""
    rounded = _round_up(size, 2 * MIB)
    return rounded if size >= 10 * MIB and rounded - size <= MIB else size


def _attention(shape: Shape, tp: int) -> Iterator[_Matrix]:
    heads = shape.heads // tp
    if not (latent := shape.latent):
        yield _Matrix(_ATTENTION_IN, shape.hidden, (heads + 2 * shape.kv_heads_at(tp)) * shape.head_dim)
        yield _Matrix(("self_attn.o_proj",), shape.hidden, heads * shape.head_dim)
        return
    # The projections down to the latent vectors are not split.
    down = (latent.query_rank or 0) + latent.kv_rank + latent.rope_dim
    query = ("self_attn.q_b_proj",) if latent.query_rank else _ATTENTION_IN
    yield _Matrix(("self_attn.kv_a_proj_with_mqa",), shape.hidden, down)
    yield _Matrix(query, latent.query_rank or shape.hidden, heads * (latent.plain_dim + latent.rope_dim))
    yield _Matrix(("self_attn.kv_b_proj",), latent.kv_rank, heads * (latent.plain_dim + latent.value_dim))
    yield _Matrix(("self_attn.o_proj",), shape.hidden, heads * latent.value_dim)


def _feed_forward(shape: Shape, blocks: tuple[str, ...], width: int, tp: int, experts: int = 0) -> Iterator[_Matrix]:
    for parts, fused in ((("up_proj", "gate_up_proj", "w1"), 1 + shape.gated), (("down_proj", "w2"), 1)):
        names = tuple(f"{block}.{part}" for block in blocks for part in parts)
        yield _Matrix(names, shape.hidden, -(-width // tp), fused, experts)


def _layer(shape: Shape, index: int, tp: int) -> Iterator[_Matrix]:
    yield _Matrix((), shape.hidden, 2)  # the norms
    yield from _attention(shape, tp)
    if shape.experts and index in shape.experts.layers:
        yield _Matrix((), shape.hidden, shape.experts.count)  # the router
        yield from _feed_forward(shape, _ROUTED, shape.experts.width, tp, shape.experts.count)
        yield from _feed_forward(shape, _SHARED, shape.experts.shared_width, tp)
    else:
        yield from _feed_forward(shape, _BLOCKS[:2], shape.intermediate, tp)


def _weigh(matrix: _Matrix, index: int, quantisation: Quantisation, dtype_bytes: int) -> Weights:
    stored = quantisation.format_of([f"layers.{index}.{name}" for name in matrix.names]) if matrix.names else None
    copies = matrix.fused * max(matrix.experts, 1)
    parameters = held = copies * matrix.hidden * matrix.width
    if stored and stored.padded:
        held = copies * _round_up(matrix.hidden, _TILE_ROWS) * _round_up(matrix.width, _TILE_COLUMNS)
    size = _allocated(ceil(held * (stored.bits / 8 if stored else Fraction(dtype_bytes))))
    return Weights(parameters, routed=size) if matrix.experts else Weights(parameters, dense=size)


def weigh(shape: Shape, quantisation: Quantisation, dtype_bytes: int, tp: int, layers: range) -> Weights:
    """What one GPU holds of these layers, with whichever ends of the model they touch."""
    total = Weights(idle=shape.rotary_entries * dtype_bytes)
    for index in layers:
        for matrix in _layer(shape, index, tp):
            total += _weigh(matrix, index, quantisation, dtype_bytes)
    table = -(-shape.vocabulary // tp) * shape.hidden
    is_first, is_last = layers.start == 0, layers.stop == shape.layers
    if is_last:
        total += Weights(table, dense=_allocated(table * dtype_bytes))
    if is_first and not (is_last and shape.tied):
        total += Weights(table, idle=_allocated(table * dtype_bytes))
    vision = shape.vision_parameters // tp
    return total + Weights(vision, idle=vision * dtype_bytes)
