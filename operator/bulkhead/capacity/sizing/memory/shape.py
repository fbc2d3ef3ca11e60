"""The dimensions of a decoder: all that memory depends on, whatever names config.json gave them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Latent:
    """Latent attention caches one compressed vector a token, which every head, and so every GPU, needs whole."""

    kv_rank: int
    query_rank: int | None
    rope_dim: int
    plain_dim: int
    value_dim: int


@dataclass(frozen=True)
class Experts:
    count: int
    active: int
    width: int
    shared_width: int
    layers: frozenset[int]


@dataclass(frozen=True)
class Shape:
    kind: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    intermediate: int
    vocabulary: int
    tied: bool
    gated: bool
    context: int | None
    rotary_entries: int
    """The size of the precomputed rotary tables, which is gigabytes at a context of millions."""
    window: int | None
    windowed: frozenset[int]
    """The layers that attend only to the last `window` tokens."""
    latent: Latent | None
    experts: Experts | None
    vision_parameters: int

    def kv_heads_at(self, tp: int) -> int:
        """With more GPUs than KV heads, each GPU holds a copy of one."""
        return max(1, self.kv_heads // tp)

    def cached_per_layer(self, tp: int) -> int:
        """The values that one token keeps in one layer on one GPU."""
        if self.latent:
            return self.latent.kv_rank + self.latent.rope_dim
        return 2 * self.kv_heads_at(tp) * self.head_dim

    def splits(self, tp: int) -> bool:
        shares_kv = self.latent is not None or self.kv_heads % tp == 0 or tp % self.kv_heads == 0
        return self.heads % tp == 0 and shares_kv
