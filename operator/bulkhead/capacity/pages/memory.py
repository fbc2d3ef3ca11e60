"""A model's fit on one card or on all, as a page and as JSON."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from bulkhead.capacity.pages.blocks import Band, Bars, Block, Figures, Heading, Page, Steps, Table
from bulkhead.capacity.pages.svg import BLUE, GREEN, GREY, ORANGE, PINK
from bulkhead.capacity.sizing.memory.config import Model
from bulkhead.capacity.sizing.memory.explain import layout, unmeasured, verdict, where, work_out
from bulkhead.capacity.sizing.memory.fit import GIB, Fit, ceiling, gib, rank
from bulkhead.capacity.sizing.steps import show

Answer = tuple[Page, dict[str, object]]


def as_json(model: Model, fit: Fit) -> dict[str, object]:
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
        ("Weights", BLUE, [each.weights.total for each in shown]),
        ("Activations", ORANGE, [each.activations for each in shown]),
        ("Outside PyTorch, and graphs", PINK, [each.outside_torch + each.graphs for each in shown]),
        ("KV cache", GREEN, [max(each.cache, 0) for each in shown]),
        ("Outside the budget", GREY, [max(each.card.usable - each.budget + min(each.cache, 0), 0) for each in shown]),
    )
    bands = [Band(name, [size / GIB for size in sizes], colour) for name, colour, sizes in parts]
    return Bars("Where each GPU's memory goes", "GiB", [where(each) for each in shown], bands)


def _answer(model: Model, fit: Fit, summary: str, after: Sequence[Block], extra: dict[str, object]) -> Answer:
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


def _advice(model: Model, fit: Fit) -> str:
    """The verdict, and the width that would do where only memory is short."""
    if fit.fits or fit.faults:
        return verdict(fit)
    wider = next((each.settings for each in rank(model, [fit.card], fit.settings) if each.fits), None)
    if not wider:
        return f"{verdict(fit)} Try a larger card, fp8 or less context."
    experts = " --enable-expert-parallel" if wider.expert_parallel else ""
    return f"{verdict(fit)} It fits with --tp {wider.tp}{experts}."


def one_card(model: Model, fit: Fit) -> Answer:
    return _answer(model, fit, _advice(model, fit), [_bars([fit])], {})


def disaggregated(model: Model, prefill: Fit, decode: Fit) -> Answer:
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


def every_card(model: Model, ranked: Sequence[Fit]) -> Answer:
    fitting = [each for each in ranked if each.fits]
    narrowest = {each.card.name: each for each in reversed(fitting)}
    # A group wider than a node is offered only where the card needs it.
    fitting = [each for each in fitting if each.settings.tp <= 8 or narrowest[each.card.name] is each]
    if not fitting:
        nearest = max(ranked, key=lambda each: (each.concurrency, each.cache))
        advice = "" if nearest.faults else " No card and width does better. Try --pp, fp8 or less context."
        return _answer(model, nearest, verdict(nearest) + advice, [_bars([nearest])], {"options": []})
    rows = [
        (
            each.card.name,
            layout(each),
            show(Fraction(each.weights.total, GIB), 1),
            show(each.tokens),
            show(int(each.concurrency)),
            show(int(ceiling(model, each))),
        )
        for each in fitting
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
        replace(
            _bars([each for each in fitting if narrowest[each.card.name] is each]), title="Each card at its narrowest"
        ),
    ]
    return _answer(
        model, fitting[0], verdict(fitting[0]), after, {"options": [as_json(model, each) for each in fitting]}
    )
