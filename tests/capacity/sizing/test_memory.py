import json
from fractions import Fraction
from pathlib import Path
from statistics import mean

import pytest
from typer.testing import CliRunner

from bulkhead.capacity.sizing.memory.config import model_of, read_model
from bulkhead.capacity.sizing.memory.fit import GIB, VllmFlags, ceiling, estimate, stages
from bulkhead.cli.size_memory import app
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import Document
from tests.capacity.sizing import memory_accuracy
from tests.capacity.sizing.memory_accuracy import H100

EXAMPLES = Path(__file__).parents[3] / "examples/sizing"
LLAMA_70B = json.loads((EXAMPLES / "config.json").read_text())
MIXTRAL = {
    **LLAMA_70B,
    "model_type": "mixtral",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "vocab_size": 32000,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "num_hidden_layers": 61,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "num_attention_heads": 128,
    "vocab_size": 129280,
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
    "num_experts_per_tok": 8,
}
FP8_LINEAR = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float", "group_size": None}}
INT4_MLP = {"targets": ["re:.*mlp.*"], "weights": {"num_bits": 4, "type": "int", "group_size": 128}}
# The parameters of Llama 70B's attention and feed-forward matrices.
ATTENTION, MLP = 80 * 8192 * (2 * 8192 + 2 * 1024), 80 * 3 * 8192 * 28672

needs_data = pytest.mark.skipif(not memory_accuracy.DATA.is_dir(), reason="../shared/data is absent")


def fit(config, quantised_as=None, **settings):
    return estimate(model_of(Document(config, "config.json"), quantised_as), H100, VllmFlags(8192, **settings))


def run(*flags):
    result = CliRunner().invoke(app, ["--config", str(EXAMPLES), *map(str, flags)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "json" in flags else result.stdout


@pytest.mark.parametrize("tp", [2, 4, 8])
def test_cache_tokens_match_the_arithmetic_done_by_hand(tp):
    """Llama 70B has 70.55 billion parameters, and CUDA sees 79.19 GiB of an H100. This needs no measured log."""
    sampling = 1024 * 128_256 * 14 + 8192 * 8192 * 2 + 127 * 2**20
    cache = (0.9 * 79.19 - 2.09) * GIB - 2 * 70.554e9 / tp - sampling
    found = fit(LLAMA_70B, tp=tp)
    assert found.cache == pytest.approx(cache, abs=0.15 * GIB)
    assert found.tokens == pytest.approx(found.cache / (2 * 80 * 8 // tp * 128 * 2), abs=16)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "int8", "float64"])
def test_an_unknown_dtype_is_not_taken_for_16_bits(dtype):
    with pytest.raises(BulkheadError, match=f'"{dtype}" is not known. Pass --quantization'):
        fit(LLAMA_70B | {"torch_dtype": dtype})
    assert fit(LLAMA_70B | {"torch_dtype": dtype}, "fp8").weights == fit(LLAMA_70B, "fp8").weights


@needs_data
def test_cache_tokens_match_measured_startups_even_held_out():
    runs = list(memory_accuracy.startups())
    assert len(runs) == 58
    for errors in ([each.error() for each in runs], memory_accuracy.held_out_errors(runs)):
        assert max(map(abs, errors)) < 0.015
        assert mean(map(abs, errors)) < 0.003


@needs_data
def test_weights_concurrency_and_outcome_match_measured_startups():
    for each in memory_accuracy.startups():
        found, logged = each.estimate(), each.logged
        assert found.fits == (logged["status"] == "ok"), logged["log_file"]
        name, weights = logged["model"], float(logged["weight_memory_gib"])
        assert found.weights.total / GIB == pytest.approx(weights, rel=0.015), name
        if logged["status"] == "ok":
            assert float(found.concurrency) == pytest.approx(float(logged["max_concurrency"]), rel=0.015), name


@pytest.mark.parametrize(("config", "billions"), [(LLAMA_70B, 70.6), (MIXTRAL, 46.7), (DEEPSEEK_V3, 671.0)])
def test_parameters_match_the_published_count(config, billions):
    assert round(fit(config).weights.parameters / 1e9, 1) == billions


@pytest.mark.parametrize(
    ("config", "settings", "size"),
    [
        (LLAMA_70B, {}, 2 * 80 * 8 * 128 * 2),
        (LLAMA_70B, {"tp": 4}, 2 * 80 * 2 * 128 * 2),
        (LLAMA_70B, {"tp": 16}, 2 * 80 * 1 * 128 * 2),
        (LLAMA_70B, {"cache_bytes": 1}, 2 * 80 * 8 * 128),
        ({**LLAMA_70B, "head_dim": 64}, {}, 2 * 80 * 8 * 64 * 2),
        ({**LLAMA_70B, "num_key_value_heads": None}, {}, 2 * 80 * 64 * 128 * 2),
        ({**LLAMA_70B, "quantization_config": {"quant_algo": "FP8", "kv_cache_scheme": "FP8"}}, {}, 2 * 80 * 8 * 128),
        (DEEPSEEK_V3, {}, 61 * 576 * 2),
        (DEEPSEEK_V3, {"tp": 8}, 61 * 576 * 2),
    ],
)
def test_kv_bytes_per_token(config, settings, size):
    assert fit(config, **settings).kv_bytes_per_token == size


@pytest.mark.parametrize(
    ("stated", "attention_bits", "mlp_bits"),
    [
        ({"quant_method": "fp8", "modules_to_not_convert": ["lm_head", "gate"]}, 8, 8),
        ({"quant_method": "fp8", "ignored_layers": ["model.layers.*.self_attn"]}, 16, 8),
        ({"quant_method": "gptq", "bits": 4, "group_size": -1}, 4, 4),
        ({"quant_method": "awq", "bits": 4, "group_size": 32}, 4.625, 4.625),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 4.5, 4.5),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, 4.5, 4.5),
        ({"config_groups": {"a": FP8_LINEAR}, "ignore": ["re:.*self_attn.*"]}, 16, 8),
        ({"config_groups": {"a": FP8_LINEAR, "b": INT4_MLP}}, 8, 4.125),
    ],
)
def test_quantisation_configs(stated, attention_bits, mlp_bits):
    saved = fit(LLAMA_70B).weights.total - fit({**LLAMA_70B, "quantization_config": stated}).weights.total
    assert saved == pytest.approx((ATTENTION * (16 - attention_bits) + MLP * (16 - mlp_bits)) / 8, rel=0.003)


def test_the_flag_overrides_the_config():
    quantised = {**LLAMA_70B, "quantization_config": {"quant_method": "aqlm"}}
    assert fit(quantised, "none").weights == fit(LLAMA_70B).weights
    assert fit(quantised, "int4").weights == fit(LLAMA_70B, "gptq").weights


def test_a_format_kept_beside_the_config_is_read(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_70B))
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    assert read_model(tmp_path).quantisation.name == "nvfp4"


def test_tied_embeddings_are_held_once():
    saved = fit(LLAMA_70B).weights.parameters - fit({**LLAMA_70B, "tie_word_embeddings": True}).weights.parameters
    assert saved == 128256 * 8192


@pytest.mark.parametrize(
    ("outer", "inner", "tied"), [(True, True, True), (True, None, True), (True, False, False), (False, True, False)]
)
def test_embeddings_behind_an_image_encoder_are_tied_only_if_nothing_denies_it(outer, inner, tied):
    text = {name: value for name, value in LLAMA_70B.items() if name != "tie_word_embeddings"}
    text |= {} if inner is None else {"tie_word_embeddings": inner}
    config = {"model_type": "llava", "tie_word_embeddings": outer, "text_config": text}
    assert model_of(Document(config, "config.json")).shape.tied is tied


def test_an_image_encoder_that_merges_patches():
    """Qwen3-VL-8B's, in which transformers counts 576 million parameters."""
    vision = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "spatial_merge_size": 2}
    config = {
        "model_type": "qwen3_vl",
        "text_config": {**LLAMA_70B, "model_type": "qwen3_vl_text", "hidden_size": 4096},
        "vision_config": {**vision, "deepstack_visual_indexes": [8, 16, 24]},
    }
    assert model_of(Document(config, "config.json")).shape.vision_parameters == pytest.approx(576e6, rel=0.01)


@pytest.mark.parametrize("pattern", [4, "LLLG"])
def test_a_pattern_of_windows(pattern):
    config = {**MIXTRAL, "num_hidden_layers": 8, "sliding_window": 1024, "sliding_window_pattern": pattern}
    assert [n for n, each in enumerate(fit(config).caches) if each.window] == [0, 1, 2, 4, 5, 6]


def test_a_window_raises_concurrency_but_not_the_logged_tokens():
    full, windowed = (
        fit(MIXTRAL, tp=2, max_batched_tokens=1024),
        fit({**MIXTRAL, "sliding_window": 1024}, tp=2, max_batched_tokens=1024),
    )
    assert windowed.tokens == full.tokens
    assert windowed.concurrency / full.concurrency == Fraction(512, 129)


def test_the_ceiling_reads_only_the_active_experts():
    model = model_of(Document(MIXTRAL, "config.json"))
    assert float(ceiling(model, fit(MIXTRAL, tp=2))) == pytest.approx(3350 / 12.9, rel=0.02)


def test_the_last_stage_gets_no_extra_layer():
    shape = model_of(Document(DEEPSEEK_V3, "config.json")).shape
    assert [len(each) for each in stages(shape, 4)] == [15, 15, 16, 15]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "mamba"}, '"mamba" is not one that Bulkhead knows'),
        ({"model_type": "llava", "text_config": {"model_type": "jamba"}}, "text_config.model_type.*jamba"),
        ({"model_type": None}, "model_type: is missing"),
        ({"layer_types": ["linear_attention"]}, "linear_attention"),
        ({"hidden_size": None}, "hidden_size: this field is required"),
        ({"hidden_size": "wide"}, "hidden_size.*not a number"),
        ({"num_hidden_layers": 10**9}, "limit of 1024"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "--quantization"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["re:("]}}, "regular expression"),
    ],
)
def test_what_is_not_understood_is_refused(change, message):
    with pytest.raises(BulkheadError, match=message):
        fit({**LLAMA_70B, **change})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--gpu", "H100", "--tp", 3), "Use one of 1, 2, 4, 8, 16"),
        (("--gpu", "A100"), "any of A100-40 SXM4, A100-80 SXM4"),
        (("--gpu-memory-utilization", 95), "at most 1"),
        (("--max-model-len", 0), "like 8192 or 32K"),
        (("--config", "meta-llama/Llama-3.1-8B"), "download its config.json"),
        (("--kv-cache-dtype", "int3"), "fp8"),
    ],
)
def test_bad_flags(flags, message):
    with pytest.raises(BulkheadError, match=message):
        run(*flags)


def test_fit_depends_on_context_and_concurrency():
    def fits(*flags):
        return run("--gpu", "h100", "--tp", 2, "--gpu-memory-utilization", "95%", *flags, "-o", "json")["fits"]

    assert fits("--max-model-len", "8K", "--concurrency", 4)
    assert not fits("--max-model-len", 8192, "--concurrency", 5)
    assert not fits()
    assert "It fits with --tp 4" in run("--gpu", "H100")
    assert "vLLM refuses" in run("--gpu", "B200", "--tp", 8, "--max-model-len", 200_000)


def test_ranking_lists_what_fits_with_own_cards(tmp_path):
    found = run("--max-model-len", 8192, "--cards", EXAMPLES / "cards.csv", "--html", tmp_path / "p.html", "-o", "json")
    options = [(each["gpu"], each["tp"]) for each in found["options"]]
    assert (found["gpu"], found["tp"]) == options[0] == ("B200", 1)
    assert ("H100-NVL", 2) in options
    assert ("H100", 1) not in options
    assert [tp for _, tp in options] == sorted(tp for _, tp in options)
    assert "<svg" in (tmp_path / "p.html").read_text()


def test_ranking_says_when_nothing_fits():
    found = run("--concurrency", 10_000, "-o", "json")
    assert (found["fits"], found["options"]) == (False, [])
