"""Lays the layers' caches out in blocks, as vLLM does, to find what one request takes of them.

All layers draw blocks of one size from one pool. Layers that cache alike form groups, and a request takes blocks for
each group: one for every so many tokens, or only enough for a window, or one for a recurrent state.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from bulkhead.capacity.sizing.memory.blocks import LayerCache


@dataclass(frozen=True)
class CacheNeed:
    """What decides the blocks that one request at full context takes."""

    context: int
    in_flight: int
    """The tokens being prefilled, which a windowed layer keeps on top of its window."""
    states: int = 1
    """The recurrent states that it keeps in each layer."""
    snapshots: bool = False


@dataclass(frozen=True)
class Paging:
    """The layout of the KV cache on one GPU."""

    block_bytes: int
    block_tokens: int
    """The fewest tokens that a block of any group holds."""
    groups: int
    per_request: int
    """The blocks that one request at full context takes, over all groups."""


def _blocks(cache: LayerCache, block: int, request: CacheNeed) -> int:
    whole = -(-request.context // block)
    if cache.state:
        return whole if cache.snapshots and request.snapshots else request.states
    if cache.window:  # One more block, for a window that starts in the middle of one.
        return -(-min(request.context, cache.window - 1 + request.in_flight) // block) + 1
    return whole


def _packed(caches: Sequence[LayerCache], request: CacheNeed) -> Paging:
    """One block holds a page of every full-length cache. Each other kind takes as many blocks as its pages fill."""
    full = [cache for cache in caches if not cache.window] or caches
    block = max(cache.block for cache in full)
    size = ceil(sum(cache.per_token for cache in full) * block)
    windowed = Counter(cache for cache in caches if cache.window)
    groups = {kind: ceil(layers * kind.per_token * kind.block / size) for kind, layers in windowed.items()}
    taken = sum(number * _blocks(kind, kind.block, request) for kind, number in groups.items())
    return Paging(size, block, 1 + sum(groups.values()), -(-request.context // block) + taken)


def _uniform(caches: Sequence[LayerCache], request: CacheNeed) -> Paging:
    """Every layer's page is made one size, and every group one number of layers, by padding where need be."""
    kinds = Counter(caches)
    widest, state = max(kinds, key=lambda kind: kind.per_token), max(kind.state for kind in kinds)
    block = widest.block
    if state and widest.per_token:  # The block grows until a page of attention is as large as a state.
        block = widest.alignment * ceil(state / (widest.alignment * widest.per_token))
    page = max(ceil(block * widest.per_token), state)
    tokens = {
        kind: page // kind.per_token if kind.per_token and page % (kind.per_token * block) == 0 else block
        for kind in kinds
    }
    fewest, most = min(kinds.values()), max(kinds.values())
    size = most if 2 * most < 3 * fewest else fewest
    groups = {kind: -(-layers // size) for kind, layers in kinds.items()}
    taken = sum(number * _blocks(kind, tokens[kind], request) for kind, number in groups.items())
    return Paging(size * page, min(tokens.values()), sum(groups.values()), taken)


def lay_out(caches: Sequence[LayerCache], request: CacheNeed) -> Paging:
    """`caches` holds at least one."""
    is_mixed = any((cache.window or cache.state) and not cache.packed for cache in caches)
    return _uniform(caches, request) if is_mixed else _packed(caches, request)
