"""A model's fit on one card or on all, as a page and as JSON."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from bulkhead.capacity.pages.blocks import Band, Bars, Block, Figures, Heading, Page, Steps, Table
from bulkhead.capacity.pages.svg import BLUE, GREEN, GREY, ORANGE, PINK
from bulkhead.capacity.sizing.memory.config import Checkpoint
from bulkhead.capacity.sizing.memory.explain import layout, unmeasured, verdict, where, work_out
from bulkhead.capacity.sizing.memory.fit import GIB, Fit, ceiling, gib, rank
from bulkhead.capacity.sizing.steps import show

Answer = tuple[Page, dict[str, object]]


def as_json(model: Checkpoint, fit: Fit) -> dict[str, object]:
    return {
        "gpu": fit.card.name,
        "tp": fit.settings.tp,
        "dp": fit.settings.dp,
        "expertParallel": fit.settings.expert_parallel,
        "gpus": fit.gpus,
        "vllmVersion": "{}.{}".format(*fit.settings.release.version),
        "fits": fit.fits,
        "faults": list(fit.faults),
        "measured": not unmeasured(model, fit),
        "weightsGiB": round(fit.weights.total / GIB, 2),
        "kvCacheGiB": round(max(fit.cache, 0) / GIB, 2),
        "kvBytesPerToken": fit.kv_bytes_per_token,
        "kvCacheTokens": fit.tokens,
        "maxConcurrency": int(fit.concurrency * 100) / 100,
        "tokensPerSecondCeiling": int(ceiling(model, fit)),
    }


def _bars(shown: Sequence[Fit]) -> Bars:
    parts = (
        ("Weights", BLUE, [fit.weights.total for fit in shown]),
        ("Activations", ORANGE, [fit.activations for fit in shown]),
        ("Outside PyTorch, and graphs", PINK, [fit.outside_torch + fit.graphs for fit in shown]),
        ("KV cache", GREEN, [max(fit.cache, 0) for fit in shown]),
        ("Outside the budget", GREY, [max(fit.card.usable - fit.budget + min(fit.cache, 0), 0) for fit in shown]),
    )
    bands = [Band(name, [size / GIB for size in sizes], colour) for name, colour, sizes in parts]
    return Bars("Where each GPU's memory goes", "GiB", [where(fit) for fit in shown], bands)


def _answer(model: Checkpoint, fit: Fit, summary: str, after: Sequence[Block], extra: dict[str, object]) -> Answer:
    working = work_out(model, fit)
    figures = Figures(
        [
            ("Weights per GPU", gib(fit.weights.total)),
            ("KV cache per GPU", gib(max(fit.cache, 0))),
            ("Cache tokens", show(fit.tokens)),
            ("Requests at once", show(int(fit.concurrency))),
        ]
    )
    blocks = [figures, Heading(f"On {where(fit)}"), Steps(working.steps), *after]
    return Page("GPU memory", summary, blocks, working.warnings), {**as_json(model, fit), **extra, **working.as_json()}


def _advice(model: Checkpoint, fit: Fit) -> str:
    """The verdict, and the width that would do where only memory is short."""
    if fit.fits or fit.faults:
        return verdict(fit)
    wider = next((other.settings for other in rank(model, [fit.card], fit.settings) if other.fits), None)
    if not wider:
        return f"{verdict(fit)} Try a larger card, fp8 or less context."
    experts = " --enable-expert-parallel" if wider.expert_parallel else ""
    return f"{verdict(fit)} It fits with --tp {wider.tp}{experts}."


def one_card(model: Checkpoint, fit: Fit) -> Answer:
    return _answer(model, fit, _advice(model, fit), [_bars([fit])], {})


def disaggregated(model: Checkpoint, prefill: Fit, decode: Fit) -> Answer:
    """Prefill and decode as two workloads, each with the whole model. The top level of the JSON is decode's."""
    first, second = work_out(model, prefill), work_out(model, decode)
    blocks: list[Block] = [
        Heading(f"Prefill on {where(prefill)}"),
        Steps(first.steps),
        Heading(f"Decode on {where(decode)}"),
        Steps(second.steps),
        replace(_bars([prefill, decode]), labels=["Prefill", "Decode"]),
    ]
    for message in first.warnings:
        second.warn(message)
    second.warn("the buffers of the KV connector are not counted. They come out of what the budget leaves.")
    summary = f"Prefill: {_advice(model, prefill).replace('--tp', '--prefill-tp')}\nDecode: {_advice(model, decode)}"
    both = {"fits": prefill.fits and decode.fits, "prefill": as_json(model, prefill), "decode": as_json(model, decode)}
    return Page("GPU memory", summary, blocks, second.warnings), {**as_json(model, decode), **both, **second.as_json()}


def every_card(model: Checkpoint, ranked: Sequence[Fit]) -> Answer:
    fitting = [fit for fit in ranked if fit.fits]
    narrowest = {fit.card.name: fit for fit in reversed(fitting)}
    # A group wider than a node is offered only where the card needs it.
    fitting = [fit for fit in fitting if fit.settings.tp <= 8 or narrowest[fit.card.name] is fit]
    if not fitting:
        nearest = max(ranked, key=lambda fit: (fit.concurrency, fit.cache))
        advice = "" if nearest.faults else " No card and width does better. Try --pp, fp8 or less context."
        return _answer(model, nearest, verdict(nearest) + advice, [_bars([nearest])], {"options": []})
    rows = [
        (
            fit.card.name,
            layout(fit),
            show(Fraction(fit.weights.total, GIB), 1),
            show(fit.tokens),
            show(int(fit.concurrency)),
            show(int(ceiling(model, fit))),
        )
        for fit in fitting
    ]
    table = Table(
        ("Card", "Layout", "Weights GiB", "Cache tokens", "Requests", "Ceiling tokens/s"),
        rows,
        "ll",
        strong=frozenset({0}),
    )
    after: list[Block] = [
        Heading("What fits, fewest GPUs first"),
        table,
        replace(_bars([fit for fit in fitting if narrowest[fit.card.name] is fit]), title="Each card at its narrowest"),
    ]
    return _answer(model, fitting[0], verdict(fitting[0]), after, {"options": [as_json(model, fit) for fit in fitting]})
