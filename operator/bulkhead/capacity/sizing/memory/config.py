"""Reads a Hugging Face config.json into a Shape and the format of its weights."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from bulkhead.capacity.sizing.memory import quantisation
from bulkhead.capacity.sizing.memory.blocks import Attention, Layer
from bulkhead.capacity.sizing.memory.families import FAMILIES, NESTED_DEFAULTS, VISION_SINCE, WITH_VISION, Family
from bulkhead.capacity.sizing.memory.quantisation import Quantisation
from bulkhead.capacity.sizing.memory.releases import Version
from bulkhead.capacity.sizing.memory.shape import Decoder
from bulkhead.capacity.sizing.memory.stacks import read_stack
from bulkhead.errors import BulkheadError
from bulkhead.files import values
from bulkhead.files.documents import Document, read_document
from bulkhead.files.fields import Fields
from bulkhead.files.source import MIB

LIMIT = 16 * MIB
_SHARED_INDEXERS_SINCE = (0, 27)
_USUAL_DTYPE = re.compile(r"(torch\.)?(auto|half|float|b?float16|float32|bf16|fp16|fp32)")
"""Those that vLLM serves in 16 bits unless --dtype says otherwise."""


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint as its config.json describes it."""

    shape: Decoder
    quantisation: Quantisation
    since: Version
    """The first of the known releases of vLLM that loads it."""
    assumptions: tuple[str, ...] = ()


def read_model(path: Path, quantised_as: str | None = None) -> Checkpoint:
    """`path` is a config.json or the folder that holds it."""
    if len(path.parts) == 2 and not path.parent.exists() and not path.name.endswith(".json"):
        raise BulkheadError(f"there is no file {path}. If that names a model, download its config.json and pass that.")
    path = path / "config.json" if path.is_dir() else path
    document = read_document(path, limit=LIMIT)
    # ModelOpt checkpoints keep their format in a file of its own, where vLLM looks too.
    beside = path.parent / path.name.replace("config.json", "hf_quant_config.json")
    separate = read_document(beside, limit=LIMIT) if beside != path and beside.is_file() else None
    return model_of(document, quantised_as, separate)


def model_of(document: Document, quantised_as: str | None = None, separate: Document | None = None) -> Checkpoint:
    top = Fields.of(document)
    kind, text = _decoder(top)
    family = FAMILIES[kind]
    stated = [part.within("quantization_config", "compression_config") for part in (top, text)]
    stated += [Fields.of(separate)] if separate else []
    found = next((part for part in stated if part.data), None)
    assumptions: tuple[str, ...] = ()
    dtype = top.word("dtype", "torch_dtype") or text.word("dtype", "torch_dtype")
    if dtype and not (found or quantised_as or _USUAL_DTYPE.fullmatch(dtype)):
        raise document.error(f"the dtype {values.quoted(dtype)} is not known. Pass --quantization, or none for 16-bit.")
    if family.released_as and not (found or quantised_as or dtype):
        quantised_as = family.released_as
        assumptions = (
            f"the config names no dtype or quantisation, so the weights are taken to be {quantised_as}, "
            f"as {kind} is released. Pass --quantization none if they are 16-bit.",
        )
    stored = quantisation.choose(found, quantised_as)
    if kind == "deepseek_v4" and found and quantised_as in (None, "fp8"):
        stored = quantisation.of_deepseek_v4(found, text.word("expert_dtype") or "fp4")
    since = max(family.since, VISION_SINCE.get(top.word("model_type"), family.since))
    if text.get("index_skip_topk_offset") is not None:
        since = max(since, _SHARED_INDEXERS_SINCE)
    return Checkpoint(_shape(top, text, kind, family), stored, since, assumptions)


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


def _shape(top: Fields, text: Fields, kind: str, family: Family) -> Decoder:
    stack, hidden = read_stack(text, kind, family), text.size("hidden_size")
    context, tabled = _positions(text)
    # Behind an image encoder this may be stated twice, and differently. Untied is then the safe reading.
    tied = [part.flag("tie_word_embeddings") for part in (top, text) if "tie_word_embeddings" in part.data]
    encoders = _vision(top.within("vision_config"), hidden) + _audio(top.within("audio_config"))
    return Decoder(
        kind=top.word("model_type"),
        stack=stack,
        hidden=hidden,
        vocabulary=text.optional("vocab_size") or top.size("vocab_size"),
        tied=all(tied or [text.flag("tie_word_embeddings")]),
        context=context,
        rotary_entries=_rotary_entries(text, family, stack, tabled) if family.rotary else 0,
        vision_parameters=encoders if top.word("model_type") in WITH_VISION else 0,
    )


def _rotary_entries(text: Fields, family: Family, stack: tuple[Layer, ...], tabled: int) -> int:
    sizes = {bool(block.window): block.head_dim for layer in stack for block in layer if isinstance(block, Attention)}
    if not sizes:
        return tabled * (text.optional("qk_rope_head_dim") or 0)
    local = sizes.get(True, 0) * (text.optional("max_position_embeddings") or 0) if family.local_rope else 0
    return local + int(tabled * max(sizes.values()) * (text.number("partial_rotary_factor") or 1))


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
    gated = vision.word("model_type") in ("pixtral", "gemma4_vision") or vision.word("hidden_act") == "silu"
    projector = 4 * width * decoder_width
    if merged := (vision.optional("spatial_merge_size", most=64) or 0) ** 2 * width:
        # Neighbouring patches are joined and then projected: at the end, and after each layer that is tapped.
        projector = merged * (merged + decoder_width) * (1 + len(vision.items("deepstack_visual_indexes")))
    return layers * (4 * width + (3 if gated else 2) * inner) * width + projector


def _audio(audio: Fields) -> int:
    """The parameters of a conformer: each layer has two feed-forward blocks, attention and a convolution."""
    return 24 * audio.size("num_hidden_layers") * audio.size("hidden_size") ** 2 if audio.data else 0
