"""A model's fit on one card or on all, as a page and as JSON."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from bulkhead.capacity.pages.blocks import Band, Bars, Block, Figures, Heading, Page, Steps, Table
from bulkhead.capacity.pages.svg import BLUE, GREEN, GREY, ORANGE, PINK
from bulkhead.capacity.sizing.memory.config import Model
from bulkhead.capacity.sizing.memory.explain import fits, gib, too_long, verdict, where, work_out
from bulkhead.capacity.sizing.memory.fit import GIB, Fit, ceiling, rank
from bulkhead.capacity.sizing.steps import show

Answer = tuple[Page, dict[str, object]]


def as_json(model: Model, fit: Fit) -> dict[str, object]:
    return {
        "gpu": fit.card.name,
        "tp": fit.settings.tp,
        "gpus": fit.gpus,
        "fits": fits(model, fit),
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
        ("Outside PyTorch", PINK, [each.outside_torch for each in shown]),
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


def one_card(model: Model, fit: Fit) -> Answer:
    summary = verdict(model, fit)
    if not fit.fits and not too_long(model, fit):
        wider = next((each for each in rank(model, [fit.card], fit.settings) if each.fits), None)
        summary += f" It fits with --tp {wider.settings.tp}." if wider else " Try a larger card, fp8 or less context."
    return _answer(model, fit, summary, [_bars([fit])], {})


def every_card(model: Model, ranked: Sequence[Fit]) -> Answer:
    fitting = [each for each in ranked if fits(model, each)]
    narrowest = {each.card.name: each for each in reversed(fitting)}
    # A group wider than a node is offered only where the card needs it.
    fitting = [each for each in fitting if each.settings.tp <= 8 or narrowest[each.card.name] is each]
    if not fitting:
        nearest = max(ranked, key=lambda each: (each.concurrency, each.cache))
        advice = "" if too_long(model, nearest) else " No card and width does better. Try --pp, fp8 or less context."
        return _answer(model, nearest, verdict(model, nearest) + advice, [_bars([nearest])], {"options": []})
    rows = [
        (
            each.card.name,
            str(each.settings.tp),
            show(Fraction(each.weights.total, GIB), 1),
            show(each.tokens),
            show(int(each.concurrency)),
            show(int(ceiling(model, each))),
        )
        for each in fitting
    ]
    table = Table(
        ("Card", "TP", "Weights GiB", "Cache tokens", "Requests", "Ceiling tokens/s"), rows, strong=frozenset({0})
    )
    after: list[Block] = [
        Heading("What fits, fewest GPUs first"),
        table,
        replace(
            _bars([each for each in fitting if narrowest[each.card.name] is each]), title="Each card at its narrowest"
        ),
    ]
    return _answer(
        model, fitting[0], verdict(model, fitting[0]), after, {"options": [as_json(model, each) for each in fitting]}
    )
