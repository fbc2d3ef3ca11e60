"""llama.cpp's server from conda-forge on loopback, with Hugging Face's SmolLM2-135M-Instruct (Apache-2.0)."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import gguf
import platformdirs
import requests
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download

from bulkhead.sandbox import programs
from bulkhead.sandbox.processes import LOOPBACK, free_port
from e2e.harness import eventually

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _write_gguf(folder, path):
    config = json.loads((folder / "config.json").read_text())
    layers, heads, kv_heads = (
        config[f"num_{each}"] for each in ("hidden_layers", "attention_heads", "key_value_heads")
    )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)

    names, kinds = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers), gguf.GGMLQuantizationType
    with SafetensorsLocal(folder / "model.safetensors") as tensors:
        for name, stored in tensors.items():
            weights = gguf.dequantize(stored.mmap_bytes(), kinds.BF16).reshape(stored.shape)
            if rotated := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
                # llama.cpp rotates neighbouring dimensions, and transformers the two halves of a head.
                weights = weights.reshape(rotated, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
            kind = kinds.Q8_0 if weights.ndim == 2 else kinds.F32
            writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _model():
    """Converted once into the cache, from the publisher's own weights."""
    path = platformdirs.user_cache_path("bulkhead") / "models" / "smollm2-135m-instruct.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        wanted = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        _write_gguf(Path(snapshot_download(MODEL, allow_patterns=wanted)), part := path.with_suffix(f".{os.getpid()}"))
        part.replace(path)
    return path


class Server:
    """One replica. It keeps its port when it is started again."""

    def __init__(self, token):
        port, program = free_port(), programs.install("llama.cpp ==9222 cpu*") / "llama-server"
        self.url = f"http://{LOOPBACK}:{port}"
        flags = f"--host {LOOPBACK} --port {port} --threads 1 --parallel 4 --ctx-size 1024 --offline --api-key {token}"
        self._command = [program, "--model", _model(), *flags.split()]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        eventually(self._is_ready, "llama.cpp's start", timeout=180)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _is_ready(self):
        with contextlib.suppress(requests.RequestException):
            return requests.get(f"{self.url}/health", timeout=2).ok
