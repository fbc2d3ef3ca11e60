"""The review for programs and spreadsheets. Its field and column names are public."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bulkhead.api.base import format_time
from bulkhead.capacity.report.ledger import USES, Amount, Category, group
from bulkhead.capacity.report.loans import PastLoan
from bulkhead.capacity.report.models import ServedModel
from bulkhead.capacity.report.prometheus import moment
from bulkhead.capacity.report.review import Review

_COLUMNS = (
    *("section", "pool", "class", "product", "category", "team", "workload", "gpuHours", "cost"),
    *("borrow", "gpus", "requestedBy", "approvedBy", "start", "end", "reason", "reclaimSeconds", "message"),
    *("currency", "group", "model", "promptTokens", "generatedTokens", "utilisation", "attainment"),
    *("lentGpuHours", "burstPool"),
)


def _time(milliseconds: int | None) -> str | None:
    return None if milliseconds is None else format_time(moment(milliseconds))


def _amount(amount: Amount, review: Review) -> dict[str, float | None]:
    cost = round(amount.cost, 4) if review.priced and amount.cost is not None else None
    return {"gpuHours": round(amount.gpu_hours, 6), "cost": cost}


def _loan(loan: PastLoan) -> dict[str, Any]:
    return {
        "team": loan.team,
        "borrow": loan.borrow,
        "pool": loan.reservation,
        "gpus": loan.gpus,
        "requestedBy": loan.requested_by,
        "approvedBy": loan.approved_by,
        "start": _time(loan.start),
        "end": _time(loan.end),
        "reason": loan.reason or None,
        "reclaimSeconds": loan.reclaim_seconds,
        "lentGpuHours": _rounded(loan.gpu_hours),
        "burstPool": loan.burst_pool or None,
    }


def _rounded(number: float | None, places: int = 6) -> float | None:
    return None if number is None else round(number, places)


def _idle(review: Review, pool: str | None = None) -> dict[str, Any]:
    off_peak, waste = review.ledger.idle(pool)
    return {"offPeakInsurance": _amount(off_peak, review), "waste": _amount(waste, review)}


def _totals(review: Review) -> dict[str, Any]:
    ledger = review.ledger
    parts = {"paid": ledger.paid, "unusedCommitments": ledger.unused, "commitmentsInGaps": ledger.uncounted}
    return {name: _amount(amount, review) for name, amount in parts.items()} | _idle(review)


def _model(model: ServedModel, review: Review) -> dict[str, Any]:
    return {
        "team": model.team,
        "model": model.name,
        "promptTokens": model.prompt_tokens,
        "generatedTokens": model.generated_tokens,
        **(_amount(model.amount, review) if model.amount else {"gpuHours": None, "cost": None}),
    }


def _model_in_full(model: ServedModel, review: Review) -> dict[str, Any]:
    return _model(model, review) | {
        "costPerMillionTokens": _rounded(model.cost_per_million(model.prompt_tokens + model.generated_tokens)),
        "costPerMillionGeneratedTokens": _rounded(model.cost_per_million(model.generated_tokens)),
        "ttftP99Seconds": model.ttft_p99_seconds,
        "objectives": [
            {
                "objective": result.objective.name,
                "seconds": float(result.objective.seconds),
                "countedWithinSeconds": result.within_seconds,
                "attainment": _rounded(result.share),
                "met": result.met,
            }
            for result in model.attainment
        ],
    }


def _charges(review: Review) -> list[dict[str, Any]]:
    charged = group(review.charged, lambda key: key.team) if review.options.charge_out else {}
    return [{"team": team, **_amount(amount, review)} for team, amount in charged.items()]


def as_json(review: Review) -> dict[str, Any]:
    ledger, metered = review.ledger, review.metered
    in_pool = group(ledger.pools, lambda key: (key.pool, key.pool_class, Category.of(key)))
    by_team = group(ledger.held, lambda key: (key.team, key.use))
    by_workload = group(ledger.held, lambda key: (key.team, key.workload, key.pool, key.use))
    return {
        "from": _time(review.period.start),
        "to": _time(review.period.end),
        "accountedHours": round(metered.hours, 6),
        "estimatedHours": round(metered.estimated_hours, 6),
        "gaps": [{"from": _time(start), "to": _time(end)} for start, end in metered.gaps],
        **_amount(ledger.bill, review),
        "currency": review.currency or None,
        **_totals(review),
        "categories": {kind.value: _amount(ledger.spent_on(kind), review) for kind in Category},
        "recoveredByLending": _amount(ledger.recovered(), review),
        "pools": [
            {
                "pool": pool,
                "class": kind,
                **_amount(amount, review),
                "categories": {
                    use.value: _amount(in_pool.get((pool, kind, use), Amount()), review) for use in Category
                },
                **_idle(review, pool),
                "recoveredByLending": _amount(ledger.recovered(pool), review),
            }
            for (pool, kind), amount in group(ledger.pools, lambda key: (key.pool, key.pool_class)).items()
        ],
        "teams": [
            {
                "team": team,
                **_amount(amount, review),
                "uses": {use: _amount(by_team.get((team, use), Amount()), review) for use in USES},
            }
            for team, amount in group(ledger.held, lambda key: key.team).items()
        ],
        "workloads": [
            {"team": team, "workload": workload, "pool": pool, "use": use, **_amount(amount, review)}
            for (team, workload, pool, use), amount in by_workload.items()
        ],
        "charges": _charges(review),
        "groups": [
            {"group": value or None, "teams": teams, **_amount(amount, review)}
            for value, (teams, amount) in review.by_group.items()
        ],
        "models": [_model_in_full(model, review) for model in review.models],
        "utilisation": [
            {"team": team, "utilisation": _rounded(review.utilisation[team])}
            for team in group(ledger.held, lambda key: key.team)
            if team in review.utilisation
        ],
        "borrows": [_loan(loan) for loan in review.loans],
        "findings": [{"kind": f.kind.value, "subject": f.subject, "message": f.message} for f in review.findings],
        "warnings": list(review.warnings),
    }


def _rows_of_period(review: Review) -> Iterator[dict[str, Any]]:
    ledger = review.ledger
    pools = group(ledger.pools, lambda key: (key.pool, key.pool_class, key.product, Category.of(key).value))
    for names, amount in sorted(pools.items()):
        yield dict(zip(_COLUMNS, ("pool", *names), strict=False)) | _amount(amount, review)
    for team, amount in group(ledger.held, lambda key: key.team).items():
        about = {"group": review.groups.get(team), "utilisation": review.utilisation.get(team)}
        yield {"section": "team", "team": team} | about | _amount(amount, review)
    for key, amount in sorted(ledger.held.items()):
        named = dict(zip(("pool", "product", "team", "workload", "category"), key, strict=True))
        yield {"section": "workload"} | named | _amount(amount, review)
    yield from ({"section": "total", "category": name} | sums for name, sums in _totals(review).items())
    yield from ({"section": "charge"} | charge for charge in _charges(review))
    for value, (_, amount) in review.by_group.items():
        yield {"section": "group", "group": value} | _amount(amount, review)
    for model in review.models:
        yield {"section": "model"} | _model(model, review)
        for result in model.attainment:
            named = {"team": model.team, "model": model.name, "category": str(result.objective)}
            yield {"section": "objective", "attainment": result.share} | named


def _rows(review: Review) -> Iterator[dict[str, Any]]:
    period = {"start": _time(review.period.start), "end": _time(review.period.end)}
    yield from (row | period for row in _rows_of_period(review))
    yield from ({"section": "borrow"} | _loan(loan) for loan in review.loans)
    yield from ({"section": "finding", "category": f.kind.value, "message": f.message} for f in review.findings)
    yield from ({"section": "warning", "message": message} for message in review.warnings)


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula. An apostrophe keeps it text."""
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".")
    if isinstance(value, str):
        text = "".join(letter if letter.isprintable() else " " for letter in value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return value


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def as_csv(review: Review) -> str:
    priced = {"currency": review.currency}
    return csv_text(_COLUMNS, (row if row.get("cost") is None else row | priced for row in _rows(review)))
