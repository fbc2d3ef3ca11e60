"""A fit in words: its worked steps, its warnings and its verdict."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from bulkhead.capacity.sizing.memory import releases
from bulkhead.capacity.sizing.memory.blocks import Attention, Experts, Parallel, Recurrent
from bulkhead.capacity.sizing.memory.config import Checkpoint
from bulkhead.capacity.sizing.memory.families import MEASURED, REPORTED
from bulkhead.capacity.sizing.memory.fit import GIB, Fit, ceiling, gib, read_per_step
from bulkhead.capacity.sizing.memory.weights import weigh
from bulkhead.capacity.sizing.steps import Working, count, show

_MEASURED_FORMATS = {"fp8", "int8", "int4", "mxfp4"}
_MEASURED_TP = 4


def where(fit: Fit) -> str:
    return f"{fit.gpus} × {fit.card.name}"


def layout(fit: Fit) -> str:
    settings = fit.settings
    parts = (f"TP {settings.tp}", settings.pp > 1 and f"PP {settings.pp}", settings.dp > 1 and f"DP {settings.dp}")
    return " × ".join(part for part in parts if part) + (", expert-parallel" if settings.expert_parallel else "")


def unmeasured(model: Checkpoint, fit: Fit) -> list[str]:
    """What this estimate has that none of the measured start-ups had."""
    settings, formats = fit.settings, [stored for _, stored in model.quantisation.rules]
    found = (
        model.shape.kind not in MEASURED and model.shape.kind,
        *(f"{stored.name} weights" for stored in formats if stored.name not in _MEASURED_FORMATS),
        not fit.card.measured and fit.card.name,
        settings.release != releases.DEFAULT and str(settings.release),
        (settings.tp > _MEASURED_TP or settings.dp > 1 or settings.expert_parallel) and layout(fit),
    )
    return list(dict.fromkeys(trait for trait in found if trait))


def _traits(model: Checkpoint) -> Iterator[str]:
    shape = model.shape
    yield f"{shape.kind}, {shape.layers} layers"
    attention = shape.blocks(Attention)
    yield f"{attention[0].heads} heads, {attention[0].kv_heads} for KV" if attention else "latent attention"
    if routed := shape.blocks(Experts):
        yield f"{routed[0].active} of {routed[0].count} experts active"
    if windowed := sum(bool(block.window) for block in attention):
        yield f"{windowed} layers windowed"
    if recurrent := shape.blocks(Recurrent):
        yield f"{len(recurrent)} layers recurrent"
    if shape.vision_parameters:
        yield "an image encoder"


def _model_steps(model: Checkpoint, fit: Fit, working: Working) -> None:
    shape, settings = model.shape, fit.settings
    whole = weigh(shape, model.quantisation, settings.dtype_bytes, Parallel(), range(shape.layers))
    working.step("Model", ", ".join(_traits(model)), f"{show(Fraction(whole.parameters, 10**9))} billion parameters")
    working.step("Engine", "its defaults and arithmetic; change it with --vllm-version", str(settings.release))
    if settings.pp > 1:
        working.step("Fullest stage", f"of {settings.pp}", f"layers {fit.layers.start + 1} to {fit.layers.stop}")
    stored = model.quantisation.name or f"{8 * settings.dtype_bytes}-bit"
    budget = f"{gib(fit.card.usable)} × {show(settings.share, 4)}"
    if fit.budget < int(fit.card.usable * settings.share):
        budget = f"{gib(fit.card.usable)}, less the CUDA context and vLLM's margin"
    working.step("Budget per GPU", budget, gib(fit.budget))
    working.step(
        "Weights per GPU",
        f"{show(Fraction(fit.weights.parameters, 10**9))} billion at {layout(fit)} × "
        f"{show(Fraction(fit.weights.total, fit.weights.parameters), 3)} bytes ({stored}, with overhead)",
        gib(fit.weights.total),
    )


def _overhead_steps(model: Checkpoint, fit: Fit, working: Working) -> None:
    logits = f"{show(fit.sequences)} × {show(model.shape.vocabulary)} logits"
    working.step("Activations", f"peak of {show(fit.batched_tokens)} batched tokens, {logits}", gib(fit.activations))
    is_alone = fit.outside_torch == fit.settings.overheads.alone
    working.step("Outside PyTorch", f"measured at TP {'1' if is_alone else '2 and 4'}", gib(fit.outside_torch))
    if fit.graphs:
        working.step("CUDA graphs", f"for {count(len(fit.layers), 'layer')}", gib(fit.graphs))
    parts = filter(None, (fit.budget, fit.weights.total, fit.activations, fit.outside_torch, fit.graphs))
    working.step("KV cache per GPU", " − ".join(show(Fraction(part, GIB)) for part in parts), gib(fit.cache))


def _cache_steps(fit: Fit, working: Working) -> None:
    settings, paging = fit.settings, fit.paging
    sizes = Counter(cache.per_token for cache in fit.caches if cache.per_token and not cache.packed)
    formula = " + ".join(f"{count(layers, 'layer')} × {show(size)}" for size, layers in sizes.items())
    working.step("KV per token", formula, f"{show(fit.kv_bytes_per_token)} bytes")
    if states := [cache.state for cache in fit.caches if cache.state]:
        working.step(
            "State per request", f"{count(len(states), 'layer')} × {show(states[0])}", f"{show(sum(states))} bytes"
        )
    working.step("Cache blocks", f"{gib(max(fit.cache, 0))} / {show(paging.block_bytes)} bytes", show(fit.blocks))
    working.step(
        "Blocks per request",
        f"{show(settings.context)} tokens in blocks of {show(paging.block_tokens)}"
        + (f", over {paging.groups} groups of layers" if paging.groups > 1 else "")
        + (", with windowed layers keeping less" if any(cache.window for cache in fit.caches) else ""),
        show(paging.per_request),
    )
    working.step("Cache tokens", f"as {settings.release} logs them", show(fit.tokens))
    ratio = f"{show(fit.blocks)} / {show(paging.per_request)}"
    working.step(
        "Requests at once",
        f"{settings.dp} ranks × floor({ratio})" if settings.dp > 1 else ratio,
        f"{show(fit.concurrency)} (wanted: {show(settings.concurrency)})",
    )


def _speed_steps(model: Checkpoint, fit: Fit, working: Working) -> None:
    bandwidth, wanted = f"{show(fit.card.bandwidth_gbps)} GB/s", fit.settings.concurrency
    for name, requests, context in (
        ("one short request", 1, 0),
        (f"{show(wanted)} at full context", wanted, fit.settings.context),
    ):
        read = f"{show(read_per_step(model, fit, requests, context) / 10**9)} GB read a step"
        working.step(
            f"Ceiling, {name}",
            f"{f'{show(requests)} × ' if requests > 1 else ''}{bandwidth} / {read}",
            f"{show(ceiling(model, fit, requests, context), 0)} tokens/s",
        )


def work_out(model: Checkpoint, fit: Fit) -> Working:
    working = Working(warnings=list(model.assumptions))
    _model_steps(model, fit, working)
    _overhead_steps(model, fit, working)
    _cache_steps(fit, working)
    if missing := unmeasured(model, fit):
        kind = model.shape.kind
        partly = f" Public logs of {kind} confirm only parts of the arithmetic." if kind in REPORTED else ""
        working.warn(
            f"no measured start-up log is behind this estimate for {'; '.join(missing)}. It follows vLLM's source, "
            f"with overheads from {releases.DEFAULT} on H100.{partly} Confirm it with one real start-up."
        )
    if not fit.fits:
        return working
    _speed_steps(model, fit, working)
    if fit.cache < 2 * GIB or fit.cache * (1 - fit.settings.concurrency / fit.concurrency) < GIB // 2:
        working.warn("the fit is within the estimate's error of about 0.5 GiB. Confirm it with one real start-up.")
    if (left := fit.card.usable - fit.budget) < 2 * GIB and not fit.settings.release.graphs_in_budget:
        working.warn(
            f"only {gib(left)} is left outside the budget for the CUDA context and graphs, so vLLM may run out of "
            "memory as it warms up. Lower --gpu-memory-utilization."
        )
    if fit.gpus > 8:
        working.warn(
            f"{fit.gpus} GPUs usually span nodes. Set nodes.fabricLabel and podsPerReplica in the reservation."
        )
    return working


def verdict(fit: Fit) -> str:
    place = where(fit) + (" with --enable-expert-parallel" if fit.settings.expert_parallel else "")
    if fit.faults:
        return f"Does not fit on {place}: {fit.faults[0]}"
    if fit.cache <= 0:
        return f"Does not fit on {place}: each GPU is {gib(-fit.cache)} short before any cache."
    cache = f"{show(fit.tokens)} tokens of cache" + (" on each rank" if fit.settings.dp > 1 else "")
    holds = f"{cache} hold {count(int(fit.concurrency), 'request')} of {show(fit.settings.context)} tokens"
    if fit.fits:
        return f"Fits on {place}: {holds}."
    return f"Does not fit on {place}: {holds}, not {show(fit.settings.concurrency)}."
