"""Reads a Hugging Face config.json into a Shape and the format of its weights."""

from dataclasses import dataclass, replace
from pathlib import Path

from bulkhead.capacity.sizing.memory import quantisation
from bulkhead.capacity.sizing.memory.families import FAMILIES, NESTED_DEFAULTS, WITH_VISION, Family
from bulkhead.capacity.sizing.memory.quantisation import Quantisation
from bulkhead.capacity.sizing.memory.shape import Experts, Latent, Shape
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.documents import Document, read_document
from bulkhead.files.fields import Fields
from bulkhead.files.source import MIB

LIMIT = 4 * MIB
_MOST_LAYERS = 1024
_WINDOWED = {"full_attention": False, "sliding_attention": True, "chunked_attention": True}


@dataclass(frozen=True)
class Model:
    shape: Shape
    quantisation: Quantisation
    assumptions: tuple[str, ...] = ()


def read_model(path: Path, quantised_as: str | None = None) -> Model:
    """`path` is a config.json or the folder that holds it."""
    if len(path.parts) == 2 and not path.parent.exists() and not path.name.endswith(".json"):
        raise BulkheadError(f"there is no file {path}. If that names a model, download its config.json and pass that.")
    path = path / "config.json" if path.is_dir() else path
    document = read_document(path, limit=LIMIT)
    # ModelOpt checkpoints keep their format in a file of its own, where vLLM looks too.
    beside = path.parent / "hf_quant_config.json"
    separate = read_document(beside, limit=LIMIT) if path.name == "config.json" and beside.is_file() else None
    return model_of(document, quantised_as, separate)


def model_of(document: Document, quantised_as: str | None = None, separate: Document | None = None) -> Model:
    top = Fields.of(document)
    kind, text = _decoder(top)
    family = FAMILIES[kind]
    stated = [each.within("quantization_config", "compression_config") for each in (top, text)]
    stated += [Fields.of(separate)] if separate else []
    found = next((each for each in stated if each.data), None)
    assumptions: tuple[str, ...] = ()
    has_dtype = any(each.word("dtype", "torch_dtype") for each in (top, text))
    if family.released_as and not (found or quantised_as or has_dtype):
        quantised_as = family.released_as
        assumptions = (
            f"the config names no dtype or quantisation, so the weights are taken to be {quantised_as}, "
            f"as {kind} is released. Pass --quantization none if they are 16-bit.",
        )
    return Model(_shape(top, text, kind, family), quantisation.choose(found, quantised_as), assumptions)


def _decoder(top: Fields) -> tuple[str, Fields]:
    outer = kind = top.word("model_type")
    text, defaults = top, {}
    if outer in WITH_VISION:
        text = top.within("text_config") if top.get("text_config") else top
        kind = text.word("model_type")
        kind = WITH_VISION[outer] if kind in ("", outer, f"{outer}_text") else kind
        defaults = dict(NESTED_DEFAULTS.get(kind, {}))
    if kind not in FAMILIES:
        problem = f"the architecture {values.quoted(kind)} is not one that Bulkhead knows" if kind else "is missing"
        raise text.error(
            "model_type",
            f'{problem}, so any figure would be a guess. Start vLLM once and read "GPU KV cache size" from its log. '
            f"Known architectures: {', '.join(sorted([*FAMILIES, *WITH_VISION]))}.",
        )
    return kind, replace(text, defaults={**defaults, **FAMILIES[kind].defaults})


def _shape(top: Fields, text: Fields, kind: str, family: Family) -> Shape:
    layers = text.size("num_hidden_layers", most=_MOST_LAYERS)
    hidden, heads = text.size("hidden_size"), text.size("num_attention_heads")
    head_dim = text.optional("head_dim") or max(1, hidden // heads)
    latent = _latent(text) if kind.startswith(("deepseek", "kimi")) or text.get("kv_lora_rank") else None
    window, windowed = _windows(text, family, layers)
    context, tabled = _positions(text)
    if family.local_rope and windowed:
        tabled += text.optional("max_position_embeddings") or 0
    # Behind an image encoder this may be stated twice, and differently. Untied is then the safe reading.
    tied = [each.flag("tie_word_embeddings") for each in (top, text) if "tie_word_embeddings" in each.data]
    return Shape(
        kind=top.word("model_type"),
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=text.optional("num_key_value_heads") or heads,
        head_dim=head_dim,
        intermediate=text.size("intermediate_size_mlp" if kind == "llama4_text" else "intermediate_size"),
        vocabulary=text.optional("vocab_size") or top.size("vocab_size"),
        tied=all(tied or [text.flag("tie_word_embeddings")]),
        gated=family.gated,
        context=context,
        rotary_entries=tabled * (latent.rope_dim if latent else head_dim),
        window=window,
        windowed=windowed,
        latent=latent,
        experts=_experts(text, kind, layers),
        vision_parameters=_vision(top.within("vision_config"), hidden) if top.word("model_type") in WITH_VISION else 0,
    )


def _latent(text: Fields) -> Latent:
    return Latent(
        kv_rank=text.size("kv_lora_rank"),
        query_rank=text.optional("q_lora_rank"),
        rope_dim=text.size("qk_rope_head_dim"),
        plain_dim=text.size("qk_nope_head_dim"),
        value_dim=text.size("v_head_dim"),
    )


def _experts(text: Fields, kind: str, layers: int) -> Experts | None:
    count = text.optional("n_routed_experts", "num_local_experts", "num_experts")
    if not count:
        return None
    width = text.optional("moe_intermediate_size") or text.size("intermediate_size")
    shared = text.optional("n_shared_experts") or int(kind == "llama4_text")
    first, every = text.optional("first_k_dense_replace") or 0, text.optional("moe_layer_freq") or 1
    step = text.optional("decoder_sparse_step", "interleave_moe_layer_step") or 1
    dense = text.items("mlp_only_layers")
    dense += [n for n, each in enumerate(text.items("mlp_layer_types")[:layers]) if each == "dense"]
    return Experts(
        count=count,
        active=min(count, text.size("num_experts_per_tok", "experts_per_token")),
        width=width,
        shared_width=text.optional("shared_expert_intermediate_size") or shared * width,
        layers=frozenset(n for n in range(first, layers) if n % every == 0 and (n + 1) % step == 0 and n not in dense),
    )


def _windows(text: Fields, family: Family, layers: int) -> tuple[int | None, frozenset[int]]:
    window = text.optional("sliding_window", "attention_chunk_size")
    listed = [str(each).strip().lower() for each in text.items("layer_types")]
    if unknown := set(listed) - set(_WINDOWED):
        raise text.error("layer_types", f"Bulkhead does not know how {values.quoted(min(unknown))} layers cache.")
    if not window or text.flag("use_sliding_window") is False:
        return None, frozenset()
    if listed:
        return window, frozenset(n for n, each in enumerate(listed[:layers]) if _WINDOWED[each])
    if (pattern := text.word("sliding_window_pattern")).isalpha():  # LLLG: three local layers, then a global one
        return window, frozenset(n for n in range(layers) if pattern[n % len(pattern)] == "l")
    every = text.optional("sliding_window_pattern", "_sliding_window_pattern") or family.full_every
    return window, frozenset(n for n in range(layers) if not every or (n + 1) % every)


def _positions(text: Fields) -> tuple[int | None, int]:
    """The longest context that vLLM allows, and the positions that it tabulates."""
    stated = text.optional("max_position_embeddings")
    if not stated:
        return None, 0
    rope = text.within("rope_scaling", "rope_parameters")
    rope = rope.within("full_attention") if rope.get("full_attention") else rope
    method, factor = rope.word("rope_type", "type"), max(rope.number("factor") or 1, 1)
    if method == "yarn":
        scaled = int((rope.optional("original_max_position_embeddings") or stated) * factor)
        return scaled, scaled
    if method in ("linear", "dynamic"):
        # Gemma 3 states its context already scaled, and vLLM scales the table once more.
        return stated if "gemma3" in text.word("model_type") else int(stated * factor), int(stated * factor)
    return stated, stated


def _vision(vision: Fields, decoder_width: int) -> int:
    """The parameters of a vision transformer and its projector. Fields left out take the usual ViT's values."""
    if not vision.data:
        return 0
    width = vision.optional("embed_dim", "vt_hidden_size", "hidden_size") or 768
    inner = vision.optional("vt_intermediate_size", "intermediate_size") or 4 * width
    layers = vision.optional("vt_num_hidden_layers", "num_hidden_layers", "depth") or 12
    gated = vision.word("model_type") == "pixtral" or vision.word("hidden_act") == "silu"
    projector = 4 * width * decoder_width
    if merged := (vision.optional("spatial_merge_size", most=64) or 0) ** 2 * width:
        # Neighbouring patches are joined and then projected: at the end, and after each layer that is tapped.
        projector = merged * (merged + decoder_width) * (1 + len(vision.items("deepstack_visual_indexes")))
    return layers * (4 * width + (3 if gated else 2) * inner) * width + projector
