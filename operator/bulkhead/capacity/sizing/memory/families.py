"""The architectures whose layout is known, by Hugging Face `model_type`.

An entry holds no measurement. It says how the family is built, and what transformers assumes for a field that
config.json leaves out. Anything else is refused, because it may cache in another way.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bulkhead.capacity.sizing.memory.releases import DEFAULT, Version


@dataclass(frozen=True)
class Family:
    """What an architecture's config.json does not say."""

    defaults: Mapping[str, object] = field(default_factory=dict)
    gated: bool = True
    """A gated feed-forward block has three matrices, a plain one two."""
    full_every: int | None = None
    """Where windowed layers alternate with full ones and config.json does not list them: every nth is full."""
    local_rope: bool = False
    """Windowed layers have a rotary table of their own."""
    released_as: str | None = None
    """The format of the weights when config.json names neither a dtype nor a quantisation."""
    latent: bool = False
    rotary: bool = True
    experts: tuple[str, ...] = ()
    """What checkpoints call the routed experts, where it is not one of the usual names."""
    since: Version = DEFAULT.version
    """The first of the known releases of vLLM that loads it."""


_TIED = {"tie_word_embeddings": True}
_GEMMA = {**_TIED, "head_dim": 256, "vocab_size": 256_000}
_DELTA_NET = {
    "head_dim": 256,
    "attn_output_gate": True,
    "full_attention_interval": 4,
    "partial_rotary_factor": 0.25,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
}
_NEXT_EXPERTS = {
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
_MAMBA = {"mamba_num_heads": 128, "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4}
# A text_config lists only what differs from its class.
NESTED_DEFAULTS: Mapping[str, Mapping[str, object]] = {
    "llama": {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32},
    "mistral": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32},
    "gemma3_text": {"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8},
}

FAMILIES: Mapping[str, Family] = {
    **dict.fromkeys(
        (
            *("mimo_v2", "mimo_v2_flash", "nemotron-nas", "glm4", "glm4_moe", "granite", "granitemoe", "internlm2"),
            *("internlm3", "llama", "minimax_m2", "ministral", "ministral3", "mixtral", "olmo2", "olmoe", "phi3"),
            *("phimoe", "seed_oss", "stablelm", "glm", "glm4_moe_lite"),
        ),
        Family(),
    ),
    **dict.fromkeys(("apertus", "arcee", "gpt_neox", "nemotron", "phi"), Family(gated=False)),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "deepseek_v32", "glm_moe_dsa", "kimi_k2"), Family(latent=True)),
    "cohere": Family(_TIED),
    "cohere2": Family({**_TIED, "sliding_window": 4096}, full_every=4),
    "deepseek_v4": Family(experts=("ffn.experts",), since=(0, 21)),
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
    "gemma4_text": Family(
        {**_GEMMA, "vocab_size": 262_144, "global_head_dim": 512, "sliding_window": 512},
        full_every=6,
        local_rope=True,
        experts=("experts", "moe.experts"),
    ),
    "gpt_oss": Family({"head_dim": 64, "sliding_window": 128}, full_every=2, released_as="mxfp4"),
    "kimi_linear": Family(rotary=False),
    "llama4_text": Family({"attention_chunk_size": 8192, "n_shared_experts": 1}, full_every=4),
    "minimax_m3": Family(since=(0, 27)),
    "mistral": Family({"num_key_value_heads": 8}),
    "nemotron_h": Family(_MAMBA, gated=False, rotary=False, experts=("mixer.experts",)),
    "olmo3": Family({"sliding_window": 4096}, full_every=4, local_rope=True),
    **dict.fromkeys(("mimo", "qwen2", "qwen2_moe", "qwen3_moe"), Family({"use_sliding_window": False})),
    "qwen3": Family({"use_sliding_window": False, "head_dim": 128}),
    **dict.fromkeys(("qwen3_5_text", "qwen3_5_moe_text"), Family(_DELTA_NET)),
    "qwen3_next": Family({**_DELTA_NET, **_NEXT_EXPERTS}),
    "smollm3": Family(_TIED),
    "starcoder2": Family(_TIED, gated=False),
    "step3p5": Family(experts=("moe",)),
}

# Models that put an image encoder in front of a decoder, with the decoder that they have unless they name one.
WITH_VISION: Mapping[str, str] = {
    "aya_vision": "cohere2",
    "cohere2_vision": "cohere2",
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "idefics3": "llama",
    "kimi_k25": "kimi_k2",
    "kimi_k3": "kimi_linear",
    "kimi_vl": "deepseek_v3",
    "llama4": "llama4_text",
    "llava": "llama",
    "llava_next": "llama",
    "llava_onevision": "qwen2",
    "minimax_m3_vl": "minimax_m3",
    "mistral3": "mistral",
    "paligemma": "gemma",
    "qwen2_5_vl": "qwen2",
    "qwen2_vl": "qwen2",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3",
    "qwen3_vl_moe": "qwen3_moe",
    "smolvlm": "llama",
    "step3p7": "step3p5",
}
# Those of them that vLLM loads only from a later release than their decoder.
VISION_SINCE: Mapping[str, Version] = {"kimi_k3": (0, 27), "step3p7": (0, 27)}

# The architectures of the measured start-ups, and those of which public reports quote some lines of a log.
MEASURED = frozenset(
    (
        *("deepseek_v2", "gemma", "gemma2", "gemma3", "gpt_oss", "granite", "kimi_vl", "llama", "llama4"),
        *("llava_next", "mistral3", "phi", "phi3", "qwen2", "qwen2_moe"),
    )
)
REPORTED = frozenset(("deepseek_v4", "gemma4", "glm_moe_dsa", "nemotron_h", "qwen3_5", "qwen3_5_moe"))
