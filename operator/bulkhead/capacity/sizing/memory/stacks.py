"""Reads a decoder's layers from config.json: one function for the usual transformer, and one for each other plan."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from bulkhead.capacity.sizing.memory.blocks import (
    Attention,
    CompressedAttention,
    Experts,
    FeedForward,
    Indexer,
    LatentAttention,
    Layer,
    LayerEmbedding,
    Recurrent,
)
from bulkhead.capacity.sizing.memory.families import Family
from bulkhead.files import values
from bulkhead.files.fields import Fields

_MOST_LAYERS = 1024
_WINDOWED = {
    "full_attention": False,
    "deepseek_sparse_attention": False,
    "sliding_attention": True,
    "chunked_attention": True,
}
_SHARED = (
    *("mlp.shared_experts", "mlp.shared_expert", "feed_forward.shared_expert", "block_sparse_moe.shared_experts"),
    *("share_expert", "ffn.shared_experts", "mixer.shared_experts"),
)
_STATE_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}
_NEMOTRON_LETTERS = {"m": "mamba", "*": "attention", "-": "mlp", "e": "moe"}


def _indices(text: Fields) -> range:
    return range(text.size("num_hidden_layers", most=_MOST_LAYERS))


def _for_each_layer(text: Fields, name: str) -> list[str]:
    """A list with an entry for each layer, or an empty one. It may go on into layers that only draft tokens."""
    listed, layers = [str(item).strip().lower() for item in text.items(name)], len(_indices(text))
    if 0 < len(listed) < layers:
        raise text.error(name, f"lists {len(listed)} layers, but num_hidden_layers is {layers}.")
    return listed[:layers]


def _layer_types(text: Fields, known: Mapping[str, bool]) -> list[bool]:
    if unknown := {str(item).strip().lower() for item in text.items("layer_types")} - set(known):
        raise text.error("layer_types", f"Bulkhead does not know how {values.quoted(min(unknown))} layers cache.")
    return [known[kind] for kind in _for_each_layer(text, "layer_types")]


def _windows(text: Fields, family: Family) -> list[int | None]:
    """The window of each layer, or None where it attends to every token."""
    window, indices = text.optional("sliding_window", "attention_chunk_size"), _indices(text)
    windowed = _layer_types(text, _WINDOWED) or [
        digit == "1" for digit in _for_each_layer(text, "hybrid_layer_pattern")
    ]
    if not window or text.flag("use_sliding_window") is False:
        return [None for _ in indices]
    if not windowed and (pattern := text.word("sliding_window_pattern")).isalpha():
        windowed = [pattern[n % len(pattern)] == "l" for n in indices]  # LLLG: three local layers, then a global one
    if not windowed:
        every = text.optional("sliding_window_pattern", "_sliding_window_pattern") or family.full_every
        windowed = [not every or (n + 1) % every > 0 for n in indices]
    return [window if is_local else None for is_local in windowed]


def _attention(text: Fields, window: int | None = None) -> Attention:
    def own(name: str) -> int | None:
        """Windowed layers may have other dimensions than full ones."""
        other = text.within("attention_other_setting")
        return (text.optional(f"swa_{name}") or other.optional(name) if window else None) or text.optional(name)

    heads = own("num_attention_heads") or text.size("num_attention_heads")
    head_dim = own("head_dim") or text.optional("attention_head_dim") or max(1, text.size("hidden_size") // heads)
    kv_heads = own("num_key_value_heads") or own("num_attention_groups") or heads
    gate = bool(text.flag("attn_output_gate") or text.flag("attention_output_gate"))
    return Attention(heads, kv_heads, head_dim, own("v_head_dim") or head_dim, window, gate)


def _latent(text: Fields) -> LatentAttention:
    return LatentAttention(
        heads=text.size("num_attention_heads"),
        kv_rank=text.size("kv_lora_rank"),
        query_rank=text.optional("q_lora_rank"),
        rope_dim=text.size("qk_rope_head_dim"),
        plain_dim=text.size("qk_nope_head_dim"),
        value_dim=text.size("v_head_dim"),
        output_gate=bool(text.flag("mla_use_output_gate")),
        attends=text.optional("index_topk"),
    )


def _indexer(text: Fields) -> Indexer:
    return Indexer(text.size("index_n_heads"), text.size("index_head_dim"), text.size("q_lora_rank"))


def _has_indexer(text: Fields, n: int) -> bool:
    """A layer without an indexer reads the tokens that the last indexer chose."""
    if pattern := text.word("index_topk_pattern"):
        return pattern[n : n + 1] != "s"
    offset = 2 if (stated := text.optional("index_skip_topk_offset")) is None else stated
    return max(n - offset + 1, 0) % (text.optional("index_topk_freq") or 1) == 0


def _expert_count(text: Fields) -> int | None:
    return text.optional("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")


def _experts(text: Fields, family: Family) -> Layer:
    count = _expert_count(text) or text.size("n_routed_experts")
    width = text.size("moe_intermediate_size", "expert_intermediate_size", "intermediate_size")
    active = text.size(
        "num_experts_per_tok", "experts_per_token", "num_experts_per_token", "top_k_experts", "moe_top_k"
    )
    latent = text.optional("moe_latent_size", "routed_expert_hidden_size")
    routed = Experts(count, min(count, active), width, family.gated, family.experts or Experts.modules, latent)
    shared = text.optional(
        "shared_expert_intermediate_size",
        "moe_shared_expert_intermediate_size",
        "shared_intermediate_size",
        "share_expert_dim",
    ) or width * (text.optional("n_shared_experts", "num_shared_experts") or 0)
    return (routed, FeedForward(shared, family.gated, _SHARED, is_shared_expert=True)) if shared else (routed,)


def _routed_layers(text: Fields) -> set[int]:
    if not _expert_count(text):
        return set()
    if listed := text.word("moe_layers_enum"):
        return {int(word) for word in listed.strip("[]").replace(",", " ").split() if word.isdecimal()}
    if isinstance(text.get("moe_layer_freq"), list):
        return {n for n, freq in enumerate(_for_each_layer(text, "moe_layer_freq")) if freq != "0"}
    first, every = text.optional("first_k_dense_replace") or 0, text.optional("moe_layer_freq") or 1
    step = text.optional("decoder_sparse_step", "interleave_moe_layer_step") or 1
    dense = text.items("mlp_only_layers")
    dense += [n for n, kind in enumerate(text.items("mlp_layer_types")) if kind == "dense"]
    return {n for n in _indices(text)[first:] if n % every == 0 and (n + 1) % step == 0 and n not in dense}


def _feed_forwards(text: Fields, family: Family) -> Iterator[Layer]:
    """The second half of each layer: experts, or one dense block."""
    routed = _routed_layers(text)
    for n in _indices(text):
        if n in routed:
            yield _experts(text, family)
        else:
            wide = text.optional("intermediate_size_mlp", "dense_intermediate_size")
            yield (FeedForward(wide or text.size("intermediate_size"), family.gated),)


def _transformer(text: Fields, family: Family) -> Iterator[Layer]:
    for n, (window, rest) in enumerate(zip(_windows(text, family), _feed_forwards(text, family), strict=True)):
        if not (family.latent or text.get("kv_lora_rank")):
            yield (_attention(text, window), *rest)
        elif text.get("index_topk") and _has_indexer(text, n):
            yield (_latent(text), _indexer(text), *rest)
        else:
            yield (_latent(text), *rest)


def _gated_delta_net(text: Fields, family: Family) -> Iterator[Layer]:
    linear = Recurrent(
        module="linear_attn",
        heads=text.size("linear_num_value_heads"),
        head_dim=text.size("linear_value_head_dim"),
        groups=text.size("linear_num_key_heads"),
        state_dim=text.size("linear_key_head_dim"),
        kernel=text.size("linear_conv_kernel_dim"),
        state_bytes=_STATE_BYTES.get(text.word("mamba_ssm_dtype")),
    )
    listed = _layer_types(text, {"full_attention": True, "linear_attention": False})
    for n, rest in enumerate(_feed_forwards(text, family)):
        is_full = listed[n] if listed else (n + 1) % text.size("full_attention_interval") == 0
        yield (_attention(text) if is_full else linear, *rest)


def _kimi_linear(text: Fields, family: Family) -> Iterator[Layer]:
    config = text.within("linear_attn_config")
    heads, size = config.size("num_heads"), config.size("head_dim")
    linear = Recurrent("self_attn", heads, size, heads, size, config.size("short_conv_kernel_size"), state_bytes=4)
    for number, rest in enumerate(_feed_forwards(text, family), start=1):
        yield (linear if number in config.items("kda_layers") else _latent(text), *rest)


def _nemotron_h(text: Fields, family: Family) -> Iterator[Layer]:
    """Each layer is one block alone."""
    name = "layers_block_type" if text.get("layers_block_type") else "hybrid_override_pattern"
    kinds = text.items("layers_block_type") or [_NEMOTRON_LETTERS.get(letter, letter) for letter in text.word(name)]
    if not 0 < len(kinds) <= _MOST_LAYERS:
        raise text.error(name, f"must list between 1 and {_MOST_LAYERS} layers.")
    mamba = Recurrent(
        module="mixer",
        heads=text.size("mamba_num_heads"),
        head_dim=text.size("mamba_head_dim"),
        groups=text.size("n_groups"),
        state_dim=text.size("ssm_state_size"),
        kernel=text.size("conv_kernel"),
        state_bytes=_STATE_BYTES.get(text.word("mamba_ssm_cache_dtype"), 4),
        snapshots=True,
    )
    for kind in kinds:
        match kind:
            case "mamba":
                yield (mamba,)
            case "attention":
                yield (replace(_attention(text), module="mixer"),)
            case "mlp":
                yield (FeedForward(text.size("intermediate_size"), family.gated, ("mixer",)),)
            case "moe":
                yield _experts(text, family)
            case _:
                raise text.error(name, f"Bulkhead does not know how {values.quoted(kind)} layers cache.")


def _nemotron_nas(text: Fields, family: Family) -> Iterator[Layer]:
    """An architecture search gave each layer its own widths, and left some blocks out."""
    hidden, layers = text.size("hidden_size"), text.each("block_configs")
    if len(layers) != len(_indices(text)):
        raise text.error("block_configs", "must have one entry for each of num_hidden_layers.")
    for layer in layers:
        attention, ffn = layer.within("attention"), layer.within("ffn")
        blocks: Layer = ()
        if not attention.flag("no_op"):
            usual = _attention(text)
            blocks += (replace(usual, kv_heads=max(1, usual.heads // attention.size("n_heads_in_group"))),)
        if not ffn.flag("no_op"):
            width = ffn.optional("intermediate_size") or -(-int(2 * ffn.amount("ffn_mult") * hidden / 3) // 256) * 256
            blocks += (FeedForward(width),)
        yield blocks


def _gemma4(text: Fields, family: Family) -> Iterator[Layer]:
    first_sharing = len(_indices(text)) - (text.optional("num_kv_shared_layers") or 0)
    experts = _experts(text, family) if text.flag("enable_moe_block") else ()
    width = text.optional("hidden_size_per_layer_input")
    embedding = (LayerEmbedding(text.size("vocab_size_per_layer_input", "vocab_size"), width),) if width else ()
    for n, window in enumerate(_windows(text, family)):
        attention = replace(_attention(text, window), shares_cache=n >= first_sharing)
        if not window:
            size = text.optional("global_head_dim") or attention.head_dim
            kv_heads = text.optional("num_global_key_value_heads") if text.flag("attention_k_eq_v") else None
            attention = replace(attention, head_dim=size, value_dim=size, kv_heads=kv_heads or attention.kv_heads)
        doubled = 2 if attention.shares_cache and text.flag("use_double_wide_mlp") else 1
        yield (attention, FeedForward(doubled * text.size("intermediate_size")), *experts, *embedding)


def _minimax_m3(text: Fields, family: Family) -> Iterator[Layer]:
    sparse, full = text.within("sparse_attention_config"), _attention(text)
    indexed = replace(
        full,
        index_dim=sparse.size("sparse_index_dim"),
        attends=sparse.size("sparse_topk_blocks") * sparse.size("sparse_block_size"),
    )
    dense = {n for n, freq in enumerate(sparse.items("sparse_attention_freq")) if not freq}
    for n, rest in enumerate(_feed_forwards(text, family)):
        yield (full if n in dense else indexed, *rest)


def _deepseek_v4(text: Fields, family: Family) -> Iterator[Layer]:
    ratios = _for_each_layer(text, "compress_ratios")
    if not ratios or not set(ratios) <= {"0", "1", "4", "128"}:
        raise text.error("compress_ratios", "must give each layer 0, 4 or 128.")
    for ratio in map(int, ratios):
        attention = CompressedAttention(
            heads=text.size("num_attention_heads"),
            head_dim=text.size("head_dim"),
            rope_dim=text.size("qk_rope_head_dim"),
            query_rank=text.size("q_lora_rank"),
            output_rank=text.size("o_lora_rank"),
            output_groups=text.size("o_groups"),
            window=text.size("sliding_window"),
            ratio=ratio,
            indexer=_indexer(text) if ratio == 4 else None,
        )
        yield (attention, *_experts(text, family))


_PLANS: Mapping[str, Callable[[Fields, Family], Iterator[Layer]]] = {
    **dict.fromkeys(("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"), _gated_delta_net),
    "deepseek_v4": _deepseek_v4,
    "gemma4_text": _gemma4,
    "kimi_linear": _kimi_linear,
    "minimax_m3": _minimax_m3,
    "nemotron-nas": _nemotron_nas,
    "nemotron_h": _nemotron_h,
}


def read_stack(text: Fields, kind: str, family: Family) -> tuple[Layer, ...]:
    return tuple(_PLANS.get(kind, _transformer)(text, family))
