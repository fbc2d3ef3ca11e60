"""The blocks that a decoder's layers are made of. Each knows its matrices and its cache as one GPU holds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

BLOCK = 16
"""The tokens in one block of the cache, unless the attention kernel needs another number."""

_INDEX_SCALE = 4
"""An indexer caches its key in FP8, with one float32 scale."""


@dataclass(frozen=True)
class Parallel:
    """How one pipeline stage is spread over GPUs."""

    tp: int = 1
    dp: int = 1
    expert_parallel: bool = False

    @property
    def ranks(self) -> int:
        """The GPUs that share the routed experts. All other weights are copied to each data-parallel rank."""
        return self.tp * self.dp


@dataclass(frozen=True)
class Matrix:
    """One GPU's share of a weight matrix."""

    names: tuple[str, ...]
    """What checkpoints call it within a layer. A matrix without names is never quantised."""
    hidden: int
    width: int
    fused: int = 1
    experts: int = 0
    sliced: bool = False
    """A feed-forward matrix whose width is cut across GPUs, which a quantised format may not allow."""
    looked_up: bool = False
    """A table, of which a step reads one row."""


@dataclass(frozen=True)
class LayerCache:
    """What one layer keeps for a request on one GPU, in bytes: so much a token, or one state of a fixed size."""

    per_token: Fraction = Fraction()
    state: int = 0
    window: int | None = None
    """Only this many of the last tokens are kept."""
    attends: int | None = None
    """Every token is kept, and a step reads at most this many."""
    block: int = BLOCK
    alignment: int = BLOCK
    """Beside recurrent layers, the block grows in steps of this many tokens."""
    packed: bool = False
    """Its pages are packed into the blocks of the full-length caches, in place of making all pages one size."""
    snapshots: bool = False
    """With prefix caching, vLLM may keep a copy of the state for every block."""


@dataclass(frozen=True)
class Block:
    """A part of a layer. By default it has no cache and splits over any number of GPUs."""

    def matrices(self, hidden: int, parallel: Parallel) -> Iterator[Matrix]:
        raise NotImplementedError

    def caches(self, tp: int, dtype_bytes: int, cache_bytes: int) -> Iterator[LayerCache]:
        yield from ()

    def uneven(self, tp: int) -> str | None:
        """What this many tensor-parallel GPUs cannot share evenly."""
        return None


def _query(module: str) -> tuple[str, ...]:
    return f"{module}.q_proj", f"{module}.qkv_proj"


@dataclass(frozen=True)
class Attention(Block):
    """Multi-head or grouped-query attention. With more GPUs than KV heads, each GPU holds a copy of one."""

    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    window: int | None = None
    output_gate: bool = False
    shares_cache: bool = False
    """It reads an earlier layer's keys and values, and keeps none of its own."""
    index_dim: int = 0
    """The size of the extra key by which block-sparse attention chooses what to read."""
    attends: int | None = None
    module: str = "self_attn"

    def _kv_width(self, tp: int) -> int:
        return max(1, self.kv_heads // tp) * (self.head_dim + self.value_dim)

    def matrices(self, hidden: int, parallel: Parallel) -> Iterator[Matrix]:
        heads, tp = self.heads // parallel.tp, parallel.tp
        index = (max(1, self.kv_heads // tp) + 1) * self.index_dim
        yield Matrix(
            _query(self.module), hidden, heads * self.head_dim * (1 + self.output_gate) + self._kv_width(tp) + index
        )
        yield Matrix((f"{self.module}.o_proj",), hidden, heads * self.value_dim)

    def caches(self, tp: int, dtype_bytes: int, cache_bytes: int) -> Iterator[LayerCache]:
        if not self.shares_cache:
            yield LayerCache(Fraction(self._kv_width(tp) * cache_bytes), window=self.window, attends=self.attends)
        if self.index_dim:
            yield LayerCache(Fraction(self.index_dim * dtype_bytes), block=128)

    def uneven(self, tp: int) -> str | None:
        is_even = self.heads % tp == 0 and (self.kv_heads % tp == 0 or tp % self.kv_heads == 0)
        return None if is_even else f"{self.heads} attention heads and {self.kv_heads} KV heads"


@dataclass(frozen=True)
class LatentAttention(Block):
    """Attention that caches one compressed vector a token, which every head, and so every GPU, needs whole."""

    heads: int
    kv_rank: int
    query_rank: int | None
    rope_dim: int
    plain_dim: int
    value_dim: int
    output_gate: bool = False
    attends: int | None = None
    """In sparse attention, the tokens that an indexer chooses."""

    def matrices(self, hidden: int, parallel: Parallel) -> Iterator[Matrix]:
        heads = self.heads // parallel.tp
        # The projections down to the latent vectors are not split.
        yield Matrix(("self_attn.kv_a_proj_with_mqa",), hidden, (self.query_rank or 0) + self.kv_rank + self.rope_dim)
        query = ("self_attn.q_b_proj",) if self.query_rank else _query("self_attn")
        yield Matrix(query, self.query_rank or hidden, heads * (self.plain_dim + self.rope_dim))
        yield Matrix(("self_attn.kv_b_proj",), self.kv_rank, heads * (self.plain_dim + self.value_dim))
        yield Matrix(("self_attn.o_proj",), hidden, heads * self.value_dim, fused=1 + self.output_gate)

    def caches(self, tp: int, dtype_bytes: int, cache_bytes: int) -> Iterator[LayerCache]:
        size = (self.kv_rank + self.rope_dim) * cache_bytes
        if self.attends and cache_bytes == 1:  # A float32 scale for every 128 values, and a 16-bit rotary part.
            size = self.kv_rank + self.kv_rank // 32 + 2 * self.rope_dim
        yield LayerCache(Fraction(size), attends=self.attends, block=64 if self.attends else BLOCK, alignment=128)

    def uneven(self, tp: int) -> str | None:
        return f"{self.heads} attention heads" if self.heads % tp else None


@dataclass(frozen=True)
class Indexer(Block):
    """Scores every earlier token, so that sparse attention can read only the best. Each GPU holds all of it."""

    heads: int
    head_dim: int
    query_rank: int

    def matrices(self, hidden: int, parallel: Parallel) -> Iterator[Matrix]:
        yield Matrix(("self_attn.indexer.wq_b",), self.query_rank, self.heads * self.head_dim)
        yield Matrix((), hidden, self.head_dim + self.heads)

    def caches(self, tp: int, dtype_bytes: int, cache_bytes: int) -> Iterator[LayerCache]:
        yield LayerCache(Fraction(self.head_dim + _INDEX_SCALE), block=64)


@dataclass(frozen=True)
class CompressedAttention(Block):
    """DeepSeek V4's attention: a short window of tokens, and one entry for every `ratio` tokens before it.

    The cache is FP8 whatever is asked. Tokens that are not yet compressed wait in a float32 buffer, which is paged too.
    """

    heads: int
    head_dim: int
    rope_dim: int
    query_rank: int
    output_rank: int
    output_groups: int
    window: int
    ratio: int
    indexer: Indexer | None

    @property
    def _compressor_width(self) -> int:
        """A value and a score for each dimension. Beside an indexer the runs of tokens overlap, which doubles it."""
        return 4 * (self.head_dim + self.indexer.head_dim) if self.indexer else 2 * self.head_dim

    def matrices(self, hidden: int, parallel: Parallel) -> Iterator[Matrix]:
        width = self.heads // parallel.tp * self.head_dim
        yield Matrix(("attn.wkv",), hidden, self.query_rank + self.head_dim)
        yield Matrix(("attn.wq_b",), self.query_rank, width)
        yield Matrix(("attn.wo_a",), self.output_rank, width)
        yield Matrix(("attn.wo_b",), hidden, self.output_groups // parallel.tp * self.output_rank)
        if self.ratio > 1:
            yield Matrix((), hidden, self._compressor_width)
        if self.indexer:
            yield from self.indexer.matrices(hidden, parallel)

    def caches(self, tp: int, dtype_bytes: int, cache_bytes: int) -> Iterator[LayerCache]:
        def paged(size: int) -> Fraction:
            """The bytes a token, in blocks of 256 tokens whose pages are aligned to 576 bytes."""
            return Fraction(-(-256 // self.ratio * size // 576) * 576, 256)

        entry = self.head_dim + self.rope_dim + 8
        yield LayerCache(Fraction(entry), window=self.window, block=64, packed=True)
        if self.ratio > 1:
            yield LayerCache(paged(entry), block=256)
            window, block = (2 * self.ratio, 4) if self.indexer else (self.ratio, 8)
            yield LayerCache(Fraction(4 * self._compressor_width), window=window, block=block, packed=True)
        if self.indexer:
            yield LayerCache(paged(self.indexer.head_dim + _INDEX_SCALE), block=256)

    def uneven(self, tp: int) -> str | None:
        is_even = self.heads % tp == 0 and self.output_groups % tp == 0
        return None if is_even else f"{self.heads} attention heads and {self.output_groups} output groups"


@dataclass(frozen=True)
class Recurrent(Block):
    """A state-space or linear-attention block (Mamba-2, Gated DeltaNet, KDA), whose state is the same at any length."""

    module: str
    heads: int
    head_dim: int
    groups: int
    """The heads of keys and queries, which Mamba calls the groups of B and C."""
    state_dim: int
    kernel: int
    state_bytes: int | None
    """The bytes of one value of the state. None means the model's dtype."""
    snapshots: bool = False

    def _convolved(self, tp: int) -> int:
        return self.heads // tp * self.head_dim + 2 * max(1, self.groups // tp) * self.state_dim

    def matrices(self, hidden: int, parallel: Parallel) -> Iterator[Matrix]:
        inner, convolved = self.heads // parallel.tp * self.head_dim, self._convolved(parallel.tp)
        inputs = tuple(f"{self.module}.{name}" for name in ("in_proj", "in_proj_qkv", "in_proj_qkvz", "q_proj"))
        yield Matrix(inputs, hidden, convolved + inner)
        yield Matrix((), hidden, 2 * self.heads // parallel.tp)  # the gates of each head
        yield Matrix((), self.kernel, convolved)
        yield Matrix((f"{self.module}.out_proj", f"{self.module}.o_proj"), hidden, inner)

    def caches(self, tp: int, dtype_bytes: int, cache_bytes: int) -> Iterator[LayerCache]:
        recurrent = self.heads // tp * self.head_dim * self.state_dim * (self.state_bytes or dtype_bytes)
        yield LayerCache(
            state=recurrent + self._convolved(tp) * (self.kernel - 1) * dtype_bytes, snapshots=self.snapshots
        )

    def uneven(self, tp: int) -> str | None:
        is_even = self.heads % tp == 0 and (self.groups % tp == 0 or self.groups == 1)
        return None if is_even else f"{self.heads} recurrent heads in {self.groups} groups"


def _up_and_down(modules: tuple[str, ...], gated: bool) -> Iterator[tuple[tuple[str, ...], int]]:
    for parts, fused in ((("up_proj", "gate_up_proj", "w1"), 1 + gated), (("down_proj", "w2"), 1)):
        yield tuple(f"{module}.{part}" for module in modules for part in parts), fused


@dataclass(frozen=True)
class FeedForward(Block):
    """A dense feed-forward block, or a shared expert. A gated one has three matrices, and a plain one two."""

    width: int
    gated: bool = True
    modules: tuple[str, ...] = ("mlp", "feed_forward")
    is_shared_expert: bool = False

    def matrices(self, hidden: int, parallel: Parallel) -> Iterator[Matrix]:
        # Under data and expert parallelism together, vLLM splits a shared expert's tokens and not its weights.
        tp = 1 if self.is_shared_expert and parallel.expert_parallel and parallel.dp > 1 else parallel.tp
        for names, fused in _up_and_down(self.modules, self.gated):
            yield Matrix(names, hidden, -(-self.width // tp), fused, sliced=tp > 1)


@dataclass(frozen=True)
class Experts(Block):
    """Routed experts. Each GPU holds a slice of every expert or, with expert parallelism, some of them whole."""

    count: int
    active: int
    width: int
    gated: bool = True
    modules: tuple[str, ...] = ("mlp.experts", "feed_forward.experts", "block_sparse_moe.experts")
    latent: int | None = None
    """Tokens are projected down to this size before the experts, and up again after."""

    def width_on(self, parallel: Parallel) -> int:
        return self.width if parallel.expert_parallel else -(-self.width // parallel.ranks)

    def matrices(self, hidden: int, parallel: Parallel) -> Iterator[Matrix]:
        yield Matrix((), hidden, self.count)  # the router
        if self.latent:
            yield Matrix((), hidden, self.latent, fused=2)
        held = -(-self.count // parallel.ranks) if parallel.expert_parallel else self.count
        width = self.width_on(parallel)
        for names, fused in _up_and_down((*self.modules, *(f"{module}.0" for module in self.modules)), self.gated):
            yield Matrix(names, self.latent or hidden, width, fused, held, sliced=width < self.width)


@dataclass(frozen=True)
class LayerEmbedding(Block):
    """A layer's own table of token embeddings, with the projections that mix it in."""

    vocabulary: int
    width: int

    def matrices(self, hidden: int, parallel: Parallel) -> Iterator[Matrix]:
        yield Matrix((), -(-self.vocabulary // parallel.tp), self.width, looked_up=True)
        yield Matrix((), hidden, self.width, fused=3)


Layer = tuple[Block, ...]
