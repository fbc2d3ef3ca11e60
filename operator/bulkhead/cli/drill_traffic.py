"""The flags of `bulkhead drill --url`."""

from fractions import Fraction
from functools import partial
from typing import Annotated, Any

import typer

from bulkhead.capacity.sizing.inference.slo import Metric, Objective, parse_objective
from bulkhead.capacity.sizing.inference.tokens import parse_mix
from bulkhead.cli.parsers import option
from bulkhead.drill.slo import Slo, TrafficTest
from bulkhead.drill.traffic import MOST_QPS, TOKEN_VARIABLE, Load, LoadGenerator, endpoint
from bulkhead.errors import BulkheadError
from bulkhead.files import values

_PANEL = "With traffic"
_MOST_TOKENS = 131_072


def _qps(text: str) -> Fraction:
    if not Fraction(1, 10) <= (rate := values.number(text)) <= MOST_QPS:
        raise values.BadValue(f"the drill sends from 0.1 to {MOST_QPS} requests a second")
    return rate


def _share(text: str) -> Fraction:
    if not 0 <= (share := values.percentage(text)) < 1:
        raise values.BadValue("give a share from 0% to below 100%")
    return share


def _hold(text: str) -> Fraction:
    if not 1 <= (seconds := values.duration(text)) <= 300:
        raise values.BadValue("give a time from 1s to 5m")
    return seconds


def _lengths(text: str) -> tuple[int, int]:
    tokens_in, tokens_out = (int(part or 0) for part in parse_mix(text))
    if not all(1 <= tokens <= _MOST_TOKENS for tokens in (tokens_in, tokens_out)):
        raise values.BadValue(f"each length is from 1 to {_MOST_TOKENS:,}")
    return tokens_in, tokens_out


_option = partial(option, rich_help_panel=_PANEL)
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        help=f"An OpenAI-compatible endpoint to load throughout. Its token goes in {TOKEN_VARIABLE}.",
        rich_help_panel=_PANEL,
    ),
]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="The model to ask for.", rich_help_panel=_PANEL)]
Qps = Annotated[Fraction | None, _option("--qps", _qps, "N", f"Requests a second, at most {MOST_QPS}.")]
Ttft = Annotated[
    list[Objective] | None,
    _option("--ttft", partial(parse_objective, Metric.TTFT), "p99=500ms", "SLO for the first token. Repeatable."),
]
MaxErrors = Annotated[
    Fraction | None, _option("--max-errors", _share, "PERCENT", "The requests that may fail.", show_default="1%")
]
Tokens = Annotated[Any, _option("--tokens", _lengths, "IN/OUT", "Each request's lengths.", show_default="200/50")]
Hold = Annotated[
    Fraction | None,
    _option(
        "--hold", _hold, "TIME", "How long to measure before the drill, and under each strain.", show_default="30s"
    ),
]


def traffic_test(
    url: str | None,
    model: str | None,
    qps: Fraction | None,
    ttft: list[Objective] | None,
    max_errors: Fraction | None,
    tokens: tuple[int, int] | None,
    hold: Fraction | None,
) -> TrafficTest | None:
    if not any((url, model, qps, ttft, max_errors is not None, tokens, hold)):
        return None
    if not (url and model and qps and ttft):
        raise BulkheadError(
            "traffic needs --url, --model, --qps and --ttft, like "
            "--url http://localhost:8000/v1 --model chat --qps 5 --ttft p99=500ms."
        )
    tokens_in, tokens_out = tokens or (200, 50)
    # Time for the slowest first token that is allowed, and for the rest at ten tokens a second.
    timeout = min(30 + float(max(limit.seconds for limit in ttft)) + tokens_out / 10, 600)
    load = Load(endpoint(url), model, float(qps), tokens_in, tokens_out, round(timeout))
    slo = Slo(ttft, Fraction(1, 100) if max_errors is None else max_errors)
    return TrafficTest(LoadGenerator(load), slo, float(hold or 30))
