"""A fit in words: its worked steps, its warnings and its verdict."""

from fractions import Fraction

from bulkhead.capacity.sizing.memory.config import Model
from bulkhead.capacity.sizing.memory.fit import BLOCK, GIB, Fit, ceiling, read_per_step
from bulkhead.capacity.sizing.memory.weights import weigh
from bulkhead.capacity.sizing.steps import Working, count, show

_GRAPHS = 2 * GIB
"""The most that CUDA graphs took in a measured start-up. They come out of what the budget leaves."""


def gib(size: int | Fraction) -> str:
    return f"{show(Fraction(size, GIB))} GiB"


def where(fit: Fit) -> str:
    return f"{fit.gpus} × {fit.card.name}"


def too_long(model: Model, fit: Fit) -> bool:
    return model.shape.context is not None and fit.settings.context > model.shape.context


def fits(model: Model, fit: Fit) -> bool:
    return fit.fits and not too_long(model, fit)


def _model_steps(model: Model, fit: Fit, working: Working) -> None:
    shape, settings = model.shape, fit.settings
    whole = weigh(shape, model.quantisation, settings.dtype_bytes, 1, range(shape.layers))
    traits = [
        f"{shape.kind}, {shape.layers} layers",
        "latent attention" if shape.latent else f"{shape.heads} heads, {shape.kv_heads} for KV",
        *([f"{shape.experts.active} of {shape.experts.count} experts active"] if shape.experts else []),
        *([f"{len(shape.windowed)} layers windowed"] if shape.windowed else []),
        *(["an image encoder"] if shape.vision_parameters else []),
    ]
    working.step("Model", ", ".join(traits), f"{show(Fraction(whole.parameters, 10**9))} billion parameters")
    if settings.pp > 1:
        working.step("Fullest stage", f"of {settings.pp}", f"layers {fit.layers.start + 1} to {fit.layers.stop}")
    stored = model.quantisation.name or f"{8 * settings.dtype_bytes}-bit"
    working.step("Budget per GPU", f"{gib(fit.card.usable)} × {show(settings.utilisation, 4)}", gib(fit.budget))
    working.step(
        "Weights per GPU",
        f"{show(Fraction(fit.weights.parameters, 10**9))} billion at TP {settings.tp} × "
        f"{show(Fraction(fit.weights.total, fit.weights.parameters), 3)} bytes ({stored}, with overhead)",
        gib(fit.weights.total),
    )


def _cache_steps(model: Model, fit: Fit, working: Working) -> None:
    shape, settings, layers = model.shape, fit.settings, len(fit.layers)
    working.step(
        "Activations",
        f"peak of {show(fit.batched_tokens)} batched tokens, {show(fit.sequences)} × {show(shape.vocabulary)} logits",
        gib(fit.activations),
    )
    working.step("Outside PyTorch", f"measured at TP {'1' if settings.tp == 1 else '2 and 4'}", gib(fit.outside_torch))
    parts = (fit.budget, fit.weights.total, fit.activations, fit.outside_torch)
    working.step("KV cache per GPU", " − ".join(show(Fraction(each, GIB)) for each in parts), gib(fit.cache))
    formula = f"2 × {layers} layers × {count(shape.kv_heads_at(settings.tp), 'KV head')} × {shape.head_dim}"
    if shape.latent:
        formula = f"{layers} layers × ({shape.latent.kv_rank} + {shape.latent.rope_dim})"
    working.step(
        "KV per token", f"{formula} × {count(fit.cache_bytes, 'byte')}", f"{show(fit.kv_bytes_per_token)} bytes"
    )
    padding = f" × {layers}/{fit.cache_layers} for padded layers" if fit.cache_layers != layers else ""
    working.step(
        "Cache tokens",
        f"{gib(max(fit.cache, 0))} / {show(fit.kv_bytes_per_token)}{padding}, in blocks of {BLOCK}",
        show(fit.tokens),
    )
    working.step(
        "Requests at once",
        f"{show(fit.tokens)} / {show(settings.context)} tokens"
        + (f", with windowed layers keeping less (window {show(shape.window or 0)})" if shape.windowed else ""),
        f"{show(fit.concurrency)} (wanted: {show(settings.concurrency)})",
    )


def _speed_steps(model: Model, fit: Fit, working: Working) -> None:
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


def work_out(model: Model, fit: Fit) -> Working:
    working = Working(warnings=list(model.assumptions))
    _model_steps(model, fit, working)
    _cache_steps(model, fit, working)
    if not fits(model, fit):
        return working
    _speed_steps(model, fit, working)
    if not fit.card.measured:
        working.warn(f"overheads were measured on H100 only, and are taken to be the same on {fit.card.name}.")
    if fit.cache < 2 * GIB or fit.cache * (1 - fit.settings.concurrency / fit.concurrency) < GIB // 2:
        working.warn("the fit is within the estimate's error of about 0.5 GiB. Confirm it with one real start-up.")
    if (left := fit.card.usable - fit.budget) < _GRAPHS:
        working.warn(
            f"only {gib(left)} is left outside the budget for the CUDA context and graphs, so vLLM may run out of "
            "memory as it warms up. Lower --gpu-memory-utilization."
        )
    if fit.gpus > 8:
        working.warn(
            f"{fit.gpus} GPUs usually span nodes. Set nodes.fabricLabel and podsPerReplica in the reservation."
        )
    return working


def verdict(model: Model, fit: Fit) -> str:
    context = f"{show(fit.settings.context)} tokens"
    if too_long(model, fit):
        return (
            f"Does not fit: vLLM refuses {context}, as the model's context is {show(model.shape.context or 0)}. "
            "Lower --max-model-len, or add rope_scaling to the config."
        )
    if fit.cache <= 0:
        return f"Does not fit on {where(fit)}: each GPU is {gib(-fit.cache)} short before any cache."
    holds = f"{show(fit.tokens)} tokens of cache hold {count(int(fit.concurrency), 'request')} of {context}"
    if fit.fits:
        return f"Fits on {where(fit)}: {holds}."
    return f"Does not fit on {where(fit)}: {holds}, not {show(fit.settings.concurrency)}."
