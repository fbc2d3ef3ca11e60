"""Hybrid, sparse and expert-parallel models, and the releases of vLLM. Every shape here is model-written."""

import json
import re
from fractions import Fraction
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bulkhead.capacity.sizing.memory import cards
from bulkhead.capacity.sizing.memory.config import model_of, read_model
from bulkhead.capacity.sizing.memory.fit import GIB, VllmFlags, estimate
from bulkhead.capacity.sizing.memory.releases import release_for
from bulkhead.cli.size_memory import app
from bulkhead.errors import BulkheadError
from bulkhead.files.documents import Document, read_document

REPORTED = read_document(Path(__file__).with_name("reported_shapes.yaml")).data
SMALL = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
}
EXPERTS = {**SMALL, "model_type": "qwen3_moe", "num_experts": 16, "num_experts_per_tok": 2}
EXPERTS |= {"moe_intermediate_size": 1536}
BLOCKS = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128, "q_lora_rank": 512}
SPARSE = {**SMALL, **LATENT, "model_type": "deepseek_v32", "index_topk": 2048, "index_n_heads": 8}
SPARSE |= {"index_head_dim": 128}
GEMMA = {**SMALL, "model_type": "gemma4_text", "layer_types": ["sliding_attention", "full_attention"] * 2}
KDA = {"kda_layers": [1, 2, 3], "num_heads": 8, "head_dim": 128, "short_conv_kernel_size": 4}
INDEXED = {"sparse_index_dim": 128, "sparse_topk_blocks": 16, "sparse_block_size": 128}


def fit(config, card="H100", version=19, context=8192, **settings):
    model = model_of(Document(REPORTED[config] if isinstance(config, str) else config, "config.json"))
    return estimate(
        model, cards.find(cards.CARDS, card), VllmFlags(context, release=release_for((0, version)), **settings)
    )


@pytest.fixture
def run(tmp_path):
    def run(config, flags, output="json"):
        (tmp_path / "config.json").write_text(json.dumps(config))
        words = ["--config", str(tmp_path), *flags.split(), "-o", output]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        return json.loads(result.stdout) if output == "json" else result.stdout

    return run


class TestAgainstPublicReports:
    def test_a_hybrid_cache_gives_the_logged_tokens_and_concurrency(self):
        """vllm-project/vllm#40691 logs 290,864 tokens and 33.04x. It quotes no cache size, but one gives both."""
        paging = fit("qwen3.5-27b", context=32_768).paging
        sizes = [n for n in range(2000) if n // paging.groups * paging.block_tokens == 290_864]
        assert 33.04 in [round(n / paging.per_request, 2) for n in sizes]

    @pytest.mark.parametrize(("gib", "logged"), [(5.98, 567_978), (6.01, 569_878)])
    def test_a_hybrid_cache_with_prefix_caching(self, gib, logged):
        """noonghunna/club-3090#612 and #652."""
        paging = fit("qwen3.6-35b-a3b", version=24, context=131_072, cache_bytes=1, prefix_caching=True).paging
        assert gib * GIB / paging.block_bytes / paging.per_request * 131_072 == pytest.approx(logged, rel=0.003)

    @pytest.mark.parametrize(("name", "logged"), [("qwen3.5-27b", 1568), ("nemotron-3-nano", 4176)])
    def test_the_block_that_matches_a_recurrent_state(self, name, logged):
        assert fit(name, cache_bytes=1).paging.block_tokens == logged

    def test_the_weights_of_gemma_4(self):
        assert fit("gemma-4-31b").weights.total / GIB == pytest.approx(58.99, rel=0.005)

    def test_sparse_attention(self):
        """vllm-project/recipes#893: 25.94 GiB of cache, too little for the whole context, at about 430 kB a token."""
        found = fit("glm-5.2-fp8", "H200", 28, 2**20, tp=8, cache_bytes=1)
        assert 8 * found.kv_bytes_per_token == pytest.approx(59_763_793_920 / 138_615, rel=0.002)
        assert 0.8 * 25.94 < found.cache / GIB < 25.94
        assert not found.fits

    @pytest.mark.parametrize(("layout", "logged"), [({"tp": 8}, 20.43), ({"dp": 8}, 156.9 / 8)])
    def test_compressed_attention_with_expert_parallelism(self, layout, logged):
        """vllm-project/vllm#51454."""
        flags = {"expert_parallel": True, "utilisation": Fraction(95, 100), "max_sequences": 256}
        found = fit("deepseek-v4-flash", "B200", 25, 2**20, **flags, **layout)
        assert float(found.rank_concurrency) == pytest.approx(logged, rel=0.035)

    @pytest.mark.parametrize(
        ("name", "billions"), [("qwen3.5-27b", 27), ("nemotron-3-nano", 31.6), ("deepseek-v4-flash", 284)]
    )
    def test_parameters(self, name, billions):
        assert fit(name).weights.parameters / 1e9 == pytest.approx(billions, rel=0.005)


@pytest.mark.parametrize(
    ("config", "settings", "per_token", "states"),
    [
        ({**SMALL, "model_type": "qwen3_next"}, {}, 2048, 3),
        ({**SMALL, "model_type": "nemotron_h", "hybrid_override_pattern": "M-M*"}, {"tp": 2}, 1024, 2),
        ({**SMALL, "model_type": "nemotron_h", "layers_block_type": ["mamba", "attention"]}, {}, 2048, 1),
        ({**SMALL, **LATENT, "model_type": "kimi_linear", "linear_attn_config": KDA}, {}, 1152, 3),
        (SPARSE, {"tp": 8}, 4 * (1152 + 132), 0),
        (SPARSE, {"cache_bytes": 1}, 4 * (656 + 132), 0),
        ({**SPARSE, "index_topk_pattern": "FSSF"}, {}, 4 * 1152 + 2 * 132, 0),
        (GEMMA, {}, 2 * 2048 + 2 * 8192, 0),
        ({**GEMMA, "num_kv_shared_layers": 2}, {}, 2048 + 8192, 0),
        ({**SMALL, "model_type": "minimax_m3", "sparse_attention_config": INDEXED}, {}, 4 * (2048 + 256), 0),
        (
            {
                **SMALL,
                "model_type": "mimo_v2_flash",
                "sliding_window": 128,
                "hybrid_layer_pattern": [0, 1, 1, 1],
                "swa_num_key_value_heads": 8,
                "v_head_dim": 64,
            },
            {},
            (4 + 3 * 8) * 192 * 2,
            0,
        ),
        (
            {
                **SMALL,
                "model_type": "nemotron-nas",
                "block_configs": [{"attention": {"n_heads_in_group": 16}, "ffn": {"ffn_mult": 1.5}}]
                + 3 * [{"attention": {"no_op": True}, "ffn": {"no_op": True}}],
            },
            {},
            1024,
            0,
        ),
    ],
)
def test_what_each_architecture_caches(config, settings, per_token, states):
    found = fit(config, **settings)
    assert (found.kv_bytes_per_token, sum(bool(each.state) for each in found.caches)) == (per_token, states)


@pytest.mark.parametrize(
    ("config", "flags", "fault"),
    [
        (EXPERTS | BLOCKS, "--tp 8", "192 wide.*block of 128. Pass --enable-expert-parallel"),
        (EXPERTS | BLOCKS, "--tp 2 --dp 4", "192 wide"),
        (EXPERTS | BLOCKS, "--tp 4", None),
        (EXPERTS | BLOCKS, "--tp 8 --enable-expert-parallel", None),
        (EXPERTS | BLOCKS, "--tp 8 --vllm-version latest", None),
        (EXPERTS, "--tp 8", None),
        (SMALL | BLOCKS, "--tp 32 --vllm-version latest", "192 wide.*Use a smaller --tp"),
        (SMALL, "--tp 32 --quantization awq", "192 wide"),
        (SMALL, "--gpu-memory-utilization 0.995", "Lower --gpu-memory-utilization to 0.98"),
        (REPORTED["deepseek-v4-flash"], "--tp 8 --vllm-version 0.19", "vLLM 0.19 cannot load this model"),
        (REPORTED["deepseek-v4-flash"], "--tp 8", None),
        (REPORTED["qwen3.5-27b"], "--max-model-len 8K --vllm-version 0.27", r"--max-num-seqs \d+ or less"),
        (REPORTED["qwen3.5-27b"], "--max-model-len 8K --vllm-version 0.27 --max-num-seqs 256", None),
    ],
)
def test_a_layout_that_vllm_cannot_start_is_no_fit(run, config, flags, fault):
    found = run(config, f"--gpu H100 {flags}")
    assert found["fits"] is (fault is None)
    assert [bool(re.search(fault, each)) for each in found["faults"]] == ([True] if fault else [])


def test_the_ranking_turns_on_expert_parallelism_where_it_is_needed(run):
    options = {each["tp"]: each["expertParallel"] for each in run(EXPERTS | BLOCKS, "")["options"]}
    assert options == {1: False, 2: False, 4: False, 8: True}


def test_data_parallel_ranks_share_the_experts_and_copy_the_rest():
    alone = fit(EXPERTS)
    for found in (fit(EXPERTS, dp=4), fit(EXPERTS, dp=4, expert_parallel=True)):
        assert (found.gpus, found.weights.dense) == (4, alone.weights.dense)
        assert found.weights.routed == alone.weights.routed / 4
        assert found.concurrency == 4 * int(found.rank_concurrency)
    assert fit(EXPERTS, dp=3, expert_parallel=True).weights.routed == alone.weights.routed * 6 / 16
    assert fit(SMALL, dp=4).tokens == fit(SMALL).tokens


def test_releases_differ_in_their_budget_and_in_where_graphs_count(run):
    old, new, latest = (fit(SMALL, version=each) for each in (19, 21, 35))
    assert (old.graphs, new.budget) == (0, int(new.card.usable * 0.92))
    assert new.cache == old.cache + new.budget - old.budget - new.graphs < old.cache + new.budget - old.budget
    assert new.budget < latest.budget < latest.card.usable - GIB
    found = run(SMALL, "--gpu H100 --vllm-version v0.24.1")
    assert found["vllmVersion"] == "0.21"
    assert "0.24 is taken to be like vLLM 0.21" in found["warnings"][0]


def test_an_estimate_with_no_log_behind_it_says_so(run):
    found = run(SMALL, "--gpu H100")
    assert (found["measured"], found["warnings"], found["vllmVersion"]) == (True, [], "0.19")
    for card in ("GB200", "B300", "MI325X", "RTX-PRO-6000"):
        found = run(SPARSE, f"--gpu {card}")
        assert (found["fits"], found["measured"]) == (True, False)
        assert f"no measured start-up log is behind this estimate for deepseek_v32; {card}." in found["warnings"][0]


def test_prefill_and_decode_must_both_fit(run):
    config, flags = REPORTED["gemma-4-31b"], "--gpu L40S --max-model-len 8K --tp 4 --concurrency 8"
    found = run(config, f"{flags} --prefill-tp 2")
    assert (found["fits"], found["prefill"]["gpus"], found["decode"]["gpus"]) == (True, 2, 4)
    found = run(config, f"{flags} --prefill-tp 1")
    assert (found["fits"], found["prefill"]["fits"], found["decode"]["fits"]) == (False, False, True)
    assert "It fits with --prefill-tp 2" in run(config, f"{flags} --prefill-tp 1", "text")


def test_mixed_precision_beside_a_renamed_config(tmp_path):
    formats = {"self_attn.q_proj": "FP8", "mlp.experts": "W4A16_NVFP4"}
    layers = {f"model.layers.{n}.{name}": {"quant_algo": each} for n in range(4) for name, each in formats.items()}
    stated = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    (tmp_path / "a_config.json").write_text(json.dumps(EXPERTS))
    (tmp_path / "a_hf_quant_config.json").write_text(json.dumps(stated))
    found, plain = estimate(read_model(tmp_path / "a_config.json"), cards.CARDS[0], VllmFlags(8192)), fit(EXPERTS)
    assert found.weights.routed == pytest.approx(plain.weights.routed * 4.5 / 16, rel=0.02)
    assert plain.weights.dense - found.weights.dense == 4 * 2048 * 40 * 128


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        (SMALL, "--enable-expert-parallel", "has no experts"),
        (SMALL, "--vllm-version 0.8", "from 0.19 on"),
        (SMALL, "--prefill-tp 2", "Pass --gpu"),
        ({**SMALL, "layer_types": ["full_attention"]}, "", "lists 1 layers"),
        ({**SMALL, "model_type": "nemotron_h", "hybrid_override_pattern": "MX"}, "", 'how "x" layers cache'),
        ({**SMALL, "model_type": "qwen3_next"}, "--gpu H100 --tp 32", "32 recurrent heads in 16 groups"),
    ],
)
def test_what_is_refused(run, config, flags, message):
    with pytest.raises(BulkheadError, match=message):
        run(config, flags)
