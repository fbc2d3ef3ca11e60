"""`bulkhead size memory`. Its flags are vLLM's, so that a serving command can be pasted in."""

from dataclasses import replace
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from bulkhead.capacity.pages.memory import disaggregated, every_card, one_card
from bulkhead.capacity.sizing.memory import cards, fit, releases
from bulkhead.capacity.sizing.memory.config import Checkpoint, read_model
from bulkhead.capacity.tables.table import Reading
from bulkhead.cli.output import Format, Output
from bulkhead.cli.parsers import option
from bulkhead.cli.size_tables import reads_table
from bulkhead.cli.steps import Html, present
from bulkhead.errors import BulkheadError
from bulkhead.files import values

app = typer.Typer()

_VLLM = "As in vLLM"
_PREFILL = "A separate prefill workload; the other flags then describe decode"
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


def _release(model: Checkpoint, asked: str | None) -> tuple[Checkpoint, releases.VllmRelease]:
    """The release to follow, and the model with a note where that is not the one asked for."""
    try:
        version = model.since if asked is None else releases.parse_version(asked)
    except values.BadValue as error:
        raise BulkheadError(f"--vllm-version: {error}.") from None
    release = releases.release_for(version)
    if release.version != version:
        note = f"vLLM {version[0]}.{version[1]} is taken to be like {release}, the last known release before it."
        model = replace(model, assumptions=(*model.assumptions, note))
    return model, release


def _size(text: str, *names: str, panel: str = _VLLM) -> typer.models.OptionInfo:
    made: typer.models.OptionInfo = typer.Option(
        *names, min=1, max=_MOST, metavar="N", help=text, rich_help_panel=panel
    )
    return made


@app.command()
@reads_table(cards.COLUMNS)
def memory(
    reading: Reading,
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
    dp: Annotated[int, _size("Data-parallel ranks of one replica.", "--dp", "--data-parallel-size")] = 1,
    expert_parallel: Annotated[
        bool,
        typer.Option(
            "--enable-expert-parallel", help="Give each GPU whole experts, not slices.", rich_help_panel=_VLLM
        ),
    ] = False,
    max_model_len: Annotated[
        int | None,
        option("--max-model-len", _tokens, "N", "The context. By default, the model's longest.", rich_help_panel=_VLLM),
    ] = None,
    gpu_memory_utilization: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE", help="The share of each card that vLLM takes. 0.9 in vLLM 0.19.", rich_help_panel=_VLLM
        ),
    ] = None,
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
    prefix_caching: Annotated[
        bool | None,
        typer.Option(
            "--enable-prefix-caching/--no-enable-prefix-caching",
            help="It changes only a hybrid model's cache.",
            rich_help_panel=_VLLM,
        ),
    ] = None,
    vllm_version: Annotated[
        str | None,
        typer.Option(
            metavar="VERSION", help="Like 0.27, or latest. By default 0.19, or the first known to load the model."
        ),
    ] = None,
    prefill_tp: Annotated[int | None, _size("Its tensor-parallel GPUs.", panel=_PREFILL)] = None,
    prefill_dp: Annotated[int | None, _size("Its data-parallel ranks.", panel=_PREFILL)] = None,
    prefill_concurrency: Annotated[
        int | None, _size("Prompts that it holds at once. 1 by default.", panel=_PREFILL)
    ] = None,
    output: Output = Format.TEXT,
    html: Html = None,
) -> None:
    """Work out a model's weights and KV cache, and the cards that it fits on."""
    model = read_model(config, quantization)
    if not (context := max_model_len or model.shape.context):
        raise BulkheadError(f"{config} states no max_position_embeddings. Pass --max-model-len.")
    if kv_cache_dtype.lower() not in _CACHE_BYTES:
        raise BulkheadError(f"unknown --kv-cache-dtype {values.quoted(kv_cache_dtype)}. Use {', '.join(_CACHE_BYTES)}.")
    model, release = _release(model, vllm_version)
    settings = fit.VllmFlags(
        context=context,
        tp=tp or 1,
        pp=pp,
        dp=dp,
        expert_parallel=expert_parallel,
        utilisation=None if gpu_memory_utilization is None else _utilisation(gpu_memory_utilization),
        concurrency=concurrency,
        dtype_bytes=4 if dtype in (Dtype.FLOAT32, Dtype.FLOAT) else 2,
        cache_bytes=_CACHE_BYTES[kv_cache_dtype.lower()],
        max_sequences=max_num_seqs,
        max_batched_tokens=max_num_batched_tokens,
        prefix_caching=prefix_caching,
        release=release,
    )
    warnings = list(model.assumptions)
    known = cards.catalogue(own_cards, reading, warnings.append)
    model = replace(model, assumptions=tuple(warnings))
    if prefill_tp or prefill_dp or prefill_concurrency:
        if not gpu:
            raise BulkheadError("a separate prefill workload is sized on one card. Pass --gpu.")
        card = cards.find(known, gpu)
        prefill = replace(settings, tp=prefill_tp or 1, dp=prefill_dp or 1, concurrency=prefill_concurrency or 1)
        page, data = disaggregated(model, fit.estimate(model, card, prefill), fit.estimate(model, card, settings))
    elif gpu:
        page, data = one_card(model, fit.estimate(model, cards.find(known, gpu), settings))
    else:
        page, data = every_card(model, fit.rank(model, known, settings, tp))
    present(page, output, html, data)
