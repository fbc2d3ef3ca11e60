"""Repeats vLLM's start-up arithmetic: budget, less weights, less the peak of a trial step, is the KV cache.

The trial step runs the largest batch through the model and then samples for the most sequences. Its peak is whichever
of the two is larger, and that is nearly always sampling, which grows with the vocabulary and is not split across GPUs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, pairwise

from bulkhead.capacity.sizing.memory.cards import Card
from bulkhead.capacity.sizing.memory.config import Model
from bulkhead.capacity.sizing.memory.shape import Shape
from bulkhead.capacity.sizing.memory.weights import Weights, weigh
from bulkhead.errors import BulkheadError
from bulkhead.files.source import MIB

GIB = 1024 * MIB
BLOCK = 16
"""The tokens in one block of the cache."""
SAMPLER_BYTES = 12
"""Sampling holds three float32 copies of the logits beside the model's own."""
WIDTHS = (1, 2, 4, 8, 16)

_weigh = lru_cache(maxsize=256)(weigh)


@dataclass(frozen=True)
class Overheads:
    """The only figures that come from measurement, in bytes. They are the same for every model."""

    alone: int = 256 * MIB
    """Outside PyTorch, on a GPU that is in no tensor-parallel group."""
    in_group: int = 2140 * MIB
    """Outside PyTorch, with the buffers of a tensor-parallel group."""
    scratch: int = 127 * MIB
    images: int = 137 * MIB


@dataclass(frozen=True)
class Settings:
    """vLLM's flags. None takes its default."""

    context: int
    tp: int = 1
    pp: int = 1
    utilisation: Fraction = Fraction(9, 10)
    concurrency: int = 1
    dtype_bytes: int = 2
    cache_bytes: int | None = None
    max_sequences: int | None = None
    max_batched_tokens: int | None = None
    overheads: Overheads = Overheads()


@dataclass(frozen=True)
class Fit:
    """The memory of the fullest GPU of one replica, in bytes."""

    card: Card
    settings: Settings
    layers: range
    sequences: int
    batched_tokens: int
    cache_bytes: int
    budget: int
    weights: Weights
    activations: int
    outside_torch: int
    kv_bytes_per_token: int
    cache_layers: int
    """The layers that the cache is laid out for: more than the model's, where windowed ones need padding."""
    tokens: int
    concurrency: Fraction
    """Requests at full context that the cache holds."""

    @property
    def cache(self) -> int:
        return self.budget - self.weights.total - self.activations - self.outside_torch

    @property
    def gpus(self) -> int:
        return self.settings.tp * self.settings.pp

    @property
    def fits(self) -> bool:
        return self.concurrency >= self.settings.concurrency


def _batch(card: Card, settings: Settings) -> tuple[int, int]:
    is_large = card.usable >= 70 * GIB and "a100" not in card.name.lower()
    tokens = settings.max_batched_tokens or (8192 if is_large else 2048)
    return min(settings.max_sequences or (1024 if is_large else 256), tokens), tokens


def _activations(model: Model, settings: Settings, batch: tuple[int, int], samples: bool) -> int:
    shape = model.shape
    (sequences, tokens), size, tp = batch, settings.dtype_bytes, settings.tp
    widest = shape.intermediate
    held = settings.overheads.images if shape.vision_parameters else 0
    if experts := shape.experts:
        widest = experts.shared_width if len(experts.layers) == shape.layers else max(widest, experts.shared_width)
        # Expert kernels keep two buffers, with a row for each expert that each token chooses. MXFP4's do not.
        row = max(experts.width // tp, shape.hidden) + max(2 * experts.width // tp, shape.hidden)
        held += 0 if any(each.padded for _, each in model.quantisation.rules) else tokens * experts.active * row * size
    forward = tokens * size * ((2 + shape.gated) * widest // tp + 4 * shape.hidden)
    sampling = sequences * shape.vocabulary * (SAMPLER_BYTES + size) + tokens * shape.hidden * size
    return held + max(forward, sampling + settings.overheads.scratch if samples else 0)


def _groups(shape: Shape, layers: range) -> tuple[int, int, int]:
    """vLLM pages layers of one kind in groups of equal size: that size, and how many are full and windowed."""
    windowed = len(shape.windowed.intersection(layers))
    fewer, more = sorted((windowed, len(layers) - windowed))
    size = more if not fewer or 2 * more < 3 * fewer else fewer
    return size, -(-(len(layers) - windowed) // size), -(-windowed // size)


def _stage(model: Model, card: Card, settings: Settings, layers: range) -> Fit:
    shape, batch = model.shape, _batch(card, settings)
    weights = _weigh(shape, model.quantisation, settings.dtype_bytes, settings.tp, layers)
    cache_bytes = settings.cache_bytes or (1 if model.quantisation.fp8_cache else settings.dtype_bytes)
    per_layer = shape.cached_per_layer(settings.tp) * cache_bytes
    size, full, windowed = _groups(shape, layers)
    empty = Fit(
        card=card,
        settings=settings,
        layers=layers,
        sequences=batch[0],
        batched_tokens=batch[1],
        cache_bytes=cache_bytes,
        budget=int(card.usable * settings.utilisation),
        weights=weights,
        activations=_activations(model, settings, batch, samples=layers.stop == shape.layers),
        outside_torch=settings.overheads.alone if settings.tp == 1 else settings.overheads.in_group,
        kv_bytes_per_token=len(layers) * per_layer,
        cache_layers=size * (full + windowed),
        tokens=0,
        concurrency=Fraction(),
    )
    blocks = max(empty.cache, 0) // (size * BLOCK * per_layer)
    # A windowed layer keeps its window, the batch being prefilled, and a block for starting mid-block.
    kept = min(settings.context, (shape.window or 0) - 1 + batch[1])
    per_request = full * -(-settings.context // BLOCK) + windowed * (-(-kept // BLOCK) + 1)
    return replace(empty, tokens=blocks // (full + windowed) * BLOCK, concurrency=Fraction(blocks, per_request))


def stages(shape: Shape, pp: int) -> list[range]:
    """Layers left over go to the stages before the last, which has the output layer and the sampler."""
    even, extra = divmod(shape.layers, pp)
    sizes = [even + (pp - 1 - extra <= stage < pp - 1) for stage in range(pp)]
    return [range(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


def estimate(model: Model, card: Card, settings: Settings) -> Fit:
    shape = model.shape
    if not shape.splits(settings.tp):
        possible = ", ".join(str(tp) for tp in range(1, 17) if shape.splits(tp))
        raise BulkheadError(
            f"--tp {settings.tp} does not divide the model's {shape.heads} attention heads "
            f"and {shape.kv_heads} KV heads evenly. Use one of {possible}."
        )
    if settings.pp > shape.layers:
        raise BulkheadError(f"--pp {settings.pp} is more than the model's {shape.layers} layers. Use fewer stages.")
    each = (_stage(model, card, settings, layers) for layers in stages(shape, settings.pp))
    return min(each, key=lambda stage: (stage.tokens, stage.cache))


def rank(model: Model, cards: Sequence[Card], settings: Settings, widths: Sequence[int] = WIDTHS) -> list[Fit]:
    """Every card and width, fewest GPUs first and then the smallest card."""
    usable = [tp for tp in widths if model.shape.splits(tp)] or widths
    found = (estimate(model, card, replace(settings, tp=tp)) for card in cards for tp in usable)
    return sorted(found, key=lambda each: (each.gpus, each.card.memory_mib))


def read_per_step(model: Model, fit: Fit, requests: int, context: int) -> Fraction:
    """The bytes that stand between one token and the next, for each of these requests at this context."""
    shape, settings = model.shape, fit.settings
    weights = _weigh(shape, model.quantisation, settings.dtype_bytes, settings.tp, range(shape.layers))
    chosen = Fraction()
    if experts := shape.experts:
        # With even routing, the chance that some request picks a given expert. A float, as the power is huge.
        chosen = Fraction(1 - (1 - experts.active / experts.count) ** requests)
    attended = sum(min(context, shape.window or 0) if n in shape.windowed else context for n in range(shape.layers))
    cached = requests * attended * shape.cached_per_layer(settings.tp) * fit.cache_bytes
    return weights.dense + chosen * weights.routed + cached


def ceiling(model: Model, fit: Fit, requests: int = 1, context: int = 0) -> Fraction:
    """Output tokens a second that memory bandwidth allows. Compute and communication only lower it."""
    return requests * fit.card.bandwidth_gbps * 10**9 / read_per_step(model, fit, requests, context)
