"""The architectures whose layout is known, by Hugging Face `model_type`.

An entry holds no measurement. It says how the family is built, and what transformers assumes for a field that
config.json leaves out. Anything else is refused: state-space, linear and sparse attention cache in other ways.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Family:
    defaults: Mapping[str, object] = field(default_factory=dict)
    gated: bool = True
    """A gated feed-forward block has three matrices, a plain one two."""
    full_every: int | None = None
    """Where windowed layers alternate with full ones and config.json does not list them: every nth is full."""
    local_rope: bool = False
    """Windowed layers have a rotary table of their own."""
    released_as: str | None = None
    """The format of the weights when config.json names neither a dtype nor a quantisation."""


_TIED = {"tie_word_embeddings": True}
_GEMMA = {**_TIED, "head_dim": 256, "vocab_size": 256_000}
# A text_config lists only what differs from its class.
NESTED_DEFAULTS: Mapping[str, Mapping[str, object]] = {
    "llama": {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32},
    "mistral": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32},
    "gemma3_text": {"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8},
}

FAMILIES: Mapping[str, Family] = {
    **dict.fromkeys(
        (
            *("deepseek_v2", "deepseek_v3", "kimi_k2", "glm4", "glm4_moe", "granite", "granitemoe", "internlm2"),
            *("internlm3", "llama", "minimax_m2", "ministral", "ministral3", "mixtral", "olmo2", "olmoe", "phi3"),
            *("phimoe", "seed_oss", "stablelm", "glm", "glm4_moe_lite"),
        ),
        Family(),
    ),
    **dict.fromkeys(("apertus", "arcee", "gpt_neox", "nemotron", "phi"), Family(gated=False)),
    "cohere": Family(_TIED),
    "cohere2": Family({**_TIED, "sliding_window": 4096}, full_every=4),
    "ernie4_5": Family({**_TIED, "head_dim": 128}),
    "exaone4": Family({"sliding_window": 4096}, full_every=4),
    "gemma": Family(_GEMMA),
    "gemma2": Family({**_GEMMA, "sliding_window": 4096}, full_every=2),
    "gemma3_text": Family(
        {
            **_GEMMA,
            "vocab_size": 262_208,
            "num_key_value_heads": 4,
            "sliding_window": 4096,
            "max_position_embeddings": 131_072,
        },
        full_every=6,
        local_rope=True,
    ),
    "gpt_oss": Family({"head_dim": 64, "sliding_window": 128}, full_every=2, released_as="mxfp4"),
    "llama4_text": Family({"attention_chunk_size": 8192}, full_every=4),
    "mistral": Family({"num_key_value_heads": 8}),
    "olmo3": Family({"sliding_window": 4096}, full_every=4, local_rope=True),
    **dict.fromkeys(("qwen2", "qwen2_moe", "qwen3_moe"), Family({"use_sliding_window": False})),
    "qwen3": Family({"use_sliding_window": False, "head_dim": 128}),
    "smollm3": Family(_TIED),
    "starcoder2": Family(_TIED, gated=False),
}

# Models that put an image encoder in front of a decoder, with the decoder that they have unless they name one.
WITH_VISION: Mapping[str, str] = {
    "aya_vision": "cohere2",
    "cohere2_vision": "cohere2",
    "gemma3": "gemma3_text",
    "idefics3": "llama",
    "kimi_k25": "kimi_k2",
    "kimi_vl": "deepseek_v3",
    "llama4": "llama4_text",
    "llava": "llama",
    "llava_next": "llama",
    "llava_onevision": "qwen2",
    "mistral3": "mistral",
    "paligemma": "gemma",
    "qwen2_5_vl": "qwen2",
    "qwen2_vl": "qwen2",
    "qwen3_vl": "qwen3",
    "qwen3_vl_moe": "qwen3_moe",
    "smolvlm": "llama",
}
