"""`bulkhead size memory`. Its flags are vLLM's, so that a serving command can be pasted in."""

from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from bulkhead.capacity.pages.memory import every_card, one_card
from bulkhead.capacity.sizing.memory import cards, fit
from bulkhead.capacity.sizing.memory.config import read_model
from bulkhead.cli.output import Format, Output
from bulkhead.cli.parsers import option
from bulkhead.cli.steps import Html, present
from bulkhead.errors import BulkheadError
from bulkhead.files import values

app = typer.Typer()

_VLLM = "As in vLLM"
_MOST = 10**9


class Dtype(StrEnum):
    AUTO = "auto"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    HALF = "half"
    FLOAT32 = "float32"
    FLOAT = "float"


_CACHE_BYTES = {"auto": None, "fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1, "bfloat16": 2, "float16": 2}


def _utilisation(text: str) -> Fraction:
    try:
        share = values.percentage(text) if text.strip().endswith("%") else values.number(text)
    except values.BadValue as error:
        raise BulkheadError(f"--gpu-memory-utilization: {error}.") from None
    if not 0 < share <= 1:
        raise BulkheadError("--gpu-memory-utilization must be above 0 and at most 1, like 0.9 or 90%.")
    return share


def _tokens(text: str) -> int:
    """As in vLLM, 32k is 32,000 and 32K is 32,768."""
    scale = {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}.get(text[-1:], 1)
    tokens = values.number(text[:-1] if scale > 1 else text) * scale
    if tokens.denominator != 1 or not 1 <= tokens <= _MOST:
        raise values.BadValue(f"{values.quoted(text)} is not a number of tokens. Write it like 8192 or 32K")
    return int(tokens)


def _size(text: str, *names: str) -> typer.models.OptionInfo:
    made: typer.models.OptionInfo = typer.Option(
        *names, min=1, max=_MOST, metavar="N", help=text, rich_help_panel=_VLLM
    )
    return made


@app.command()
def memory(
    config: Annotated[Path, typer.Option(help="The model's Hugging Face config.json, or its folder.")],
    gpu: Annotated[str | None, typer.Option(help="A card, like H100 or A100-80. Without it, all are ranked.")] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=_MOST, metavar="N", help="Requests at full context that must fit at once.")
    ] = 1,
    own_cards: Annotated[
        Path | None, typer.Option("--cards", help="More cards: a CSV of name, memoryMiB and bandwidthGBps.")
    ] = None,
    tp: Annotated[
        int | None, _size("Tensor-parallel GPUs. With --gpu, 1 by default.", "--tp", "--tensor-parallel-size")
    ] = None,
    pp: Annotated[int, _size("Pipeline stages.", "--pp", "--pipeline-parallel-size")] = 1,
    max_model_len: Annotated[
        int | None,
        option("--max-model-len", _tokens, "N", "The context. By default, the model's longest.", rich_help_panel=_VLLM),
    ] = None,
    gpu_memory_utilization: Annotated[
        str, typer.Option(metavar="SHARE", help="The share of each card that vLLM takes.", rich_help_panel=_VLLM)
    ] = "0.9",
    quantization: Annotated[
        str | None,
        typer.Option(
            help="none, fp8, int8, int4, awq, gptq, nvfp4, mxfp4 or bitsandbytes. By default, the config's.",
            rich_help_panel=_VLLM,
        ),
    ] = None,
    kv_cache_dtype: Annotated[str, typer.Option(help="auto or fp8.", rich_help_panel=_VLLM)] = "auto",
    dtype: Annotated[
        Dtype,
        typer.Option(case_sensitive=False, metavar="TYPE", help="auto is 16-bit; or float32.", rich_help_panel=_VLLM),
    ] = Dtype.AUTO,
    max_num_seqs: Annotated[int | None, _size("By default, vLLM's for the card.")] = None,
    max_num_batched_tokens: Annotated[int | None, _size("By default, vLLM's for the card.")] = None,
    output: Output = Format.TEXT,
    html: Html = None,
) -> None:
    """Work out a model's weights and KV cache, and the cards that it fits on."""
    model = read_model(config, quantization)
    if not (context := max_model_len or model.shape.context):
        raise BulkheadError(f"{config} states no max_position_embeddings. Pass --max-model-len.")
    if kv_cache_dtype.lower() not in _CACHE_BYTES:
        raise BulkheadError(f"unknown --kv-cache-dtype {values.quoted(kv_cache_dtype)}. Use {', '.join(_CACHE_BYTES)}.")
    settings = fit.Settings(
        context=context,
        tp=tp or 1,
        pp=pp,
        utilisation=_utilisation(gpu_memory_utilization),
        concurrency=concurrency,
        dtype_bytes=4 if dtype in (Dtype.FLOAT32, Dtype.FLOAT) else 2,
        cache_bytes=_CACHE_BYTES[kv_cache_dtype.lower()],
        max_sequences=max_num_seqs,
        max_batched_tokens=max_num_batched_tokens,
    )
    known = cards.catalogue(own_cards)
    if gpu:
        page, data = one_card(model, fit.estimate(model, cards.find(known, gpu), settings))
    else:
        page, data = every_card(model, fit.rank(model, known, settings, [tp] if tp else fit.WIDTHS))
    present(page, output, html, data)
