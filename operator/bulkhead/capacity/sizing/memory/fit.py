"""Repeats vLLM's start-up arithmetic: budget, less weights, less the peak of a trial step, is the KV cache.

The trial step runs the largest batch through the model and then samples for the most sequences. Its peak is whichever
of the two is larger, and that is nearly always sampling, which grows with the vocabulary and is not split across GPUs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, pairwise
from math import ceil, gcd

from bulkhead.capacity.sizing.memory import releases
from bulkhead.capacity.sizing.memory.blocks import Experts, FeedForward, LatentAttention, LayerCache, Parallel
from bulkhead.capacity.sizing.memory.cards import Card
from bulkhead.capacity.sizing.memory.config import Checkpoint
from bulkhead.capacity.sizing.memory.paging import CacheNeed, Paging, lay_out
from bulkhead.capacity.sizing.memory.releases import VllmRelease
from bulkhead.capacity.sizing.memory.shape import Decoder
from bulkhead.capacity.sizing.memory.weights import Weights, cut_scales, weigh
from bulkhead.capacity.sizing.steps import show
from bulkhead.errors import BulkheadError
from bulkhead.files.source import MIB

GIB = 1024 * MIB
SAMPLER_BYTES = 12
"""Sampling holds three float32 copies of the logits beside the model's own."""
WIDTHS = (1, 2, 4, 8, 16)
_SMALLEST_BLOCK = 32
"""The smallest block that a release which refines the experts' scales will cut them to."""


@dataclass(frozen=True)
class Overheads:
    """The only figures that come from measurement, in bytes."""

    alone: int = 256 * MIB
    """Outside PyTorch, on a GPU that is in no tensor- or expert-parallel group."""
    in_group: int = 2140 * MIB
    """Outside PyTorch, with the buffers of such a group."""
    scratch: int = 127 * MIB
    images: int = 137 * MIB
    context_alone: int = 522 * MIB
    """The CUDA context, which exists before vLLM starts to count and so is outside the budget."""
    context_in_group: int = 1567 * MIB
    graphs: int = 360 * MIB
    graphs_per_layer: int = 17 * MIB
    graphs_of_experts: int = 410 * MIB
    gpt_oss_per_token: int = 320 * 1024
    """What gpt-oss takes outside the budget as it warms up, for each batched token. It is set by two failed starts."""


@dataclass(frozen=True)
class VllmFlags:
    """vLLM's flags. None takes the release's default."""

    context: int
    tp: int = 1
    pp: int = 1
    dp: int = 1
    expert_parallel: bool = False
    utilisation: Fraction | None = None
    concurrency: int = 1
    dtype_bytes: int = 2
    cache_bytes: int | None = None
    max_sequences: int | None = None
    max_batched_tokens: int | None = None
    prefix_caching: bool | None = None
    release: VllmRelease = releases.DEFAULT
    overheads: Overheads = Overheads()

    @property
    def parallel(self) -> Parallel:
        return Parallel(self.tp, self.dp, self.expert_parallel)

    @property
    def share(self) -> Fraction:
        """The share of each GPU that is vLLM's budget."""
        return self.utilisation or self.release.utilisation


@dataclass(frozen=True)
class Fit:
    """The memory of the fullest GPU of one replica, in bytes."""

    card: Card
    settings: VllmFlags
    layers: range
    sequences: int
    batched_tokens: int
    budget: int
    weights: Weights
    activations: int
    outside_torch: int
    graphs: int
    """The CUDA graphs, where the release counts them inside the budget."""
    outside_budget: int
    """What vLLM needs of the memory that the budget leaves."""
    caches: tuple[LayerCache, ...]
    paging: Paging
    faults: tuple[str, ...] = ()
    """Why vLLM would not start, other than for too small a cache, each with its fix."""

    @property
    def cache(self) -> int:
        return self.budget - self.weights.total - self.activations - self.outside_torch - self.graphs

    @property
    def blocks(self) -> int:
        return max(self.cache, 0) // self.paging.block_bytes

    @property
    def kv_bytes_per_token(self) -> int:
        return ceil(sum(cache.per_token for cache in self.caches if not cache.packed))

    @property
    def rank_concurrency(self) -> Fraction:
        """Requests at full context that the cache of one data-parallel rank holds."""
        return Fraction(self.blocks, self.paging.per_request)

    @property
    def concurrency(self) -> Fraction:
        """Requests at full context that the whole replica holds. A request stays on one rank."""
        dp = self.settings.dp
        return self.rank_concurrency if dp == 1 else Fraction(dp * int(self.rank_concurrency))

    @property
    def tokens(self) -> int:
        """What each data-parallel rank logs as "GPU KV cache size"."""
        if self.settings.release.logs_context_tokens:
            return int(self.rank_concurrency * self.settings.context)
        return self.blocks // self.paging.groups * self.paging.block_tokens

    @property
    def gpus(self) -> int:
        return self.settings.tp * self.settings.pp * self.settings.dp

    @property
    def fits(self) -> bool:
        return not self.faults and self.concurrency >= self.settings.concurrency


def gib(size: int | Fraction) -> str:
    return f"{show(Fraction(size, GIB))} GiB"


def _is_large(card: Card) -> bool:
    return card.usable >= 70 * GIB and "a100" not in card.name.lower()


def _batch(card: Card, settings: VllmFlags) -> tuple[int, int]:
    usual = settings.release.largest_batch if card.usable >= 160 * GIB else 8192 if _is_large(card) else 2048
    tokens = settings.max_batched_tokens or usual
    return min(settings.max_sequences or (1024 if _is_large(card) else 256), tokens), tokens


def _cache_bytes(model: Checkpoint, settings: VllmFlags) -> int:
    return settings.cache_bytes or (1 if model.quantisation.fp8_cache else settings.dtype_bytes)


def _workspaces(model: Checkpoint, settings: VllmFlags, tokens: int) -> int:
    """The buffers that kernels keep from one step to the next."""
    shape, held = model.shape, settings.overheads.images if model.shape.vision_parameters else 0
    if (routed := shape.blocks(Experts)) and not any(stored.padded for _, stored in model.quantisation.rules):
        # Two buffers, with a row for each expert that each token of each rank chooses. MXFP4's kernels keep none.
        experts = routed[0]
        width, hidden = experts.width_on(settings.parallel), experts.latent or shape.hidden
        row = max(width, hidden) + max((1 + experts.gated) * width, hidden)
        held += tokens * settings.dp * experts.active * row * settings.dtype_bytes
    if any(block.attends for block in shape.blocks(LatentAttention)):
        # Sparse attention gathers the indexer's keys for 40 contexts, and unpacks an FP8 cache for 5.
        held += settings.context * (40 * 132 + (5 * 1152 if _cache_bytes(model, settings) == 1 else 0))
    return held


def _activations(model: Checkpoint, settings: VllmFlags, batch: tuple[int, int], samples: bool) -> int:
    shape, (sequences, tokens), size = model.shape, batch, settings.dtype_bytes
    widest = max(((2 + block.gated) * block.width for block in shape.blocks(FeedForward)), default=0)
    forward = tokens * size * (widest // settings.tp + 4 * shape.hidden)
    sampling = sequences * shape.vocabulary * (SAMPLER_BYTES + size) + tokens * shape.hidden * size
    return _workspaces(model, settings, tokens) + max(forward, sampling + settings.overheads.scratch if samples else 0)


def _graphs(shape: Decoder, card: Card, overheads: Overheads, layers: range) -> int:
    size = overheads.graphs + len(layers) * overheads.graphs_per_layer
    size += overheads.graphs_of_experts if shape.blocks(Experts) else 0
    return size if _is_large(card) else size * 86 // 102  # The default batch of a smaller card has fewer graphs.


def _request(settings: VllmFlags, batched_tokens: int) -> CacheNeed:
    release = settings.release
    prefixes = release.caches_hybrid_prefixes if settings.prefix_caching is None else settings.prefix_caching
    return CacheNeed(
        context=settings.context,
        in_flight=batched_tokens * (settings.pp + release.extra_batches if release.extra_batches else 1),
        states=2 if prefixes else 1,
        snapshots=prefixes and not release.caches_hybrid_prefixes,
    )


def _caches(model: Checkpoint, settings: VllmFlags, layers: range) -> tuple[LayerCache, ...]:
    blocks = (block for index in layers for block in model.shape.stack[index])
    sizes = settings.dtype_bytes, _cache_bytes(model, settings)
    return tuple(cache for block in blocks for cache in block.caches(settings.tp, *sizes))


def _stage(model: Checkpoint, card: Card, settings: VllmFlags, layers: range) -> Fit:
    shape, release, overheads, batch = model.shape, settings.release, settings.overheads, _batch(card, settings)
    caches = _caches(model, settings, layers)
    if not caches:
        raise BulkheadError(f"layers {layers.start + 1} to {layers.stop} have no attention. Use fewer --pp stages.")
    activations = _activations(model, settings, batch, samples=layers.stop == shape.layers)
    in_group = settings.tp > 1 or (settings.dp > 1 and bool(shape.blocks(Experts)))
    graphs = _graphs(shape, card, overheads, layers)
    # The larger context was measured on GPUs joined by NVLink, which small cards lack.
    outside = overheads.context_in_group if in_group and _is_large(card) else overheads.context_alone
    if not release.graphs_in_budget:
        outside += graphs + (overheads.gpt_oss_per_token * batch[1] if shape.kind == "gpt_oss" else 0)
    budget = int(card.usable * settings.share)
    if release.measures_cache:
        budget = min(budget, card.usable - outside - max(GIB, activations * 3 // 4))
    return Fit(
        card=card,
        settings=settings,
        layers=layers,
        sequences=batch[0],
        batched_tokens=batch[1],
        budget=budget,
        weights=weigh(shape, model.quantisation, settings.dtype_bytes, settings.parallel, layers),
        activations=activations,
        outside_torch=overheads.in_group if in_group else overheads.alone,
        graphs=graphs if release.graphs_in_budget else 0,
        outside_budget=outside,
        caches=caches,
        paging=lay_out(caches, _request(settings, batch[1])),
    )


def _faults(model: Checkpoint, fit: Fit) -> Iterator[str]:
    """The checks that stop vLLM, in the order that it meets them."""
    shape, settings, release = model.shape, fit.settings, fit.settings.release
    if release.version < model.since:
        yield f"{release} cannot load this model. Use --vllm-version {model.since[0]}.{model.since[1]} or later."
    if shape.context is not None and settings.context > shape.context:
        yield (
            f"vLLM refuses {show(settings.context)} tokens, as the model's context is {show(shape.context)}. "
            "Lower --max-model-len, or add rope_scaling to the config."
        )
    for matrix, unit in cut_scales(shape, model.quantisation, settings.parallel):
        if not (matrix.experts and release.refines_expert_blocks and gcd(unit, matrix.width) >= _SMALLEST_BLOCK):
            what, fix = (
                ("each expert", "Pass --enable-expert-parallel, or use") if matrix.experts else ("a layer", "Use")
            )
            yield (
                f"{release} cannot load it, as a GPU's slice of {what} is {show(matrix.width)} wide, which is no "
                f"multiple of the quantisation block of {unit}. {fix} a smaller --tp."
            )
    if fit.cache <= 0:
        return
    if (left := fit.card.usable - fit.budget) < fit.outside_budget:
        most = Fraction(100 * (fit.card.usable - fit.outside_budget) // fit.card.usable, 100)
        yield (
            f"vLLM would run out of memory as it starts, as it needs about {gib(fit.outside_budget)} outside its "
            f"budget, which leaves {gib(left)}. Lower --gpu-memory-utilization to {show(most)}."
        )
    has_state = any(cache.state for cache in fit.caches)
    if has_state and release.needs_state_per_sequence and fit.paging.per_request <= fit.blocks < fit.sequences:
        yield (
            f"{release} needs a cache block for each of its {show(fit.sequences)} sequences, and has "
            f"{show(fit.blocks)}. Pass --max-num-seqs {fit.blocks} or less."
        )


def stages(shape: Decoder, pp: int) -> list[range]:
    """Layers left over go to the stages before the last, which has the output layer and the sampler."""
    even, extra = divmod(shape.layers, pp)
    sizes = [even + (pp - 1 - extra <= stage < pp - 1) for stage in range(pp)]
    return [range(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


def estimate(model: Checkpoint, card: Card, settings: VllmFlags) -> Fit:
    shape = model.shape
    if uneven := shape.uneven(settings.tp):
        possible = ", ".join(str(tp) for tp in range(1, 17) if not shape.uneven(tp))
        raise BulkheadError(f"--tp {settings.tp} does not divide the model's {uneven} evenly. Use one of {possible}.")
    if settings.pp > shape.layers:
        raise BulkheadError(f"--pp {settings.pp} is more than the model's {shape.layers} layers. Use fewer stages.")
    if settings.expert_parallel and not shape.blocks(Experts):
        raise BulkheadError("the model has no experts, so vLLM refuses --enable-expert-parallel. Leave it out.")
    fits = (_stage(model, card, settings, layers) for layers in stages(shape, settings.pp))
    fullest = min(fits, key=lambda stage: (stage.rank_concurrency, stage.cache))
    return replace(fullest, faults=tuple(dict.fromkeys(_faults(model, fullest))))


def rank(model: Checkpoint, cards: Sequence[Card], settings: VllmFlags, tp: int | None = None) -> list[Fit]:
    """Every card at this width or at all, fewest GPUs first and then the smallest card.

    When it chooses the width, it turns on expert parallelism where the experts cannot be sliced that thin.
    """

    def at(card: Card, width: int) -> Fit:
        found = estimate(model, card, replace(settings, tp=width))
        cut = cut_scales(model.shape, model.quantisation, found.settings.parallel)
        if not tp and found.faults and any(matrix.experts for matrix, _ in cut):
            return estimate(model, card, replace(found.settings, expert_parallel=True))
        return found

    widths = [tp] if tp else [width for width in WIDTHS if not model.shape.uneven(width)]
    found = (at(card, width) for card in cards for width in widths)
    return sorted(found, key=lambda fit: (fit.gpus, fit.card.memory_mib))


def read_per_step(model: Checkpoint, fit: Fit, requests: int, context: int) -> Fraction:
    """The bytes that one GPU reads between one token and the next, when the replica runs these requests."""
    shape, settings, every = model.shape, fit.settings, range(model.shape.layers)
    weights = weigh(shape, model.quantisation, settings.dtype_bytes, settings.parallel, every)
    chosen = Fraction()
    if routed := shape.blocks(Experts):
        # With even routing, the chance that some request picks a given expert. A float, as the power is huge.
        chosen = Fraction(1 - (1 - routed[0].active / routed[0].count) ** requests)
    cached = sum(
        cache.state + cache.per_token * min(context, cache.window or cache.attends or context)
        for cache in _caches(model, settings, every)
    )
    return weights.dense + chosen * weights.routed + -(-requests // settings.dp) * cached


def ceiling(model: Checkpoint, fit: Fit, requests: int = 1, context: int = 0) -> Fraction:
    """Output tokens a second that memory bandwidth allows. Compute and communication only lower it."""
    return requests * fit.card.bandwidth_gbps * 10**9 / read_per_step(model, fit, requests, context)
