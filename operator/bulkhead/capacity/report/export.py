"""The review for programs and spreadsheets. Its field and column names are public."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from bulkhead.api.base import format_time
from bulkhead.capacity.report.ledger import USES, Amount, Category, group
from bulkhead.capacity.report.loans import Loan
from bulkhead.capacity.report.prometheus import moment
from bulkhead.capacity.report.review import Review

_COLUMNS = (
    *("section", "pool", "class", "product", "category", "team", "workload", "gpuHours", "cost"),
    *("borrow", "gpus", "requestedBy", "approvedBy", "start", "end", "reason", "reclaimSeconds", "message"),
)


def _time(milliseconds: int | None) -> str | None:
    return None if milliseconds is None else format_time(moment(milliseconds))


def _amount(amount: Amount, review: Review) -> dict[str, float | None]:
    cost = round(amount.cost, 4) if review.priced and amount.cost is not None else None
    return {"gpuHours": round(amount.gpu_hours, 6), "cost": cost}


def _loan(loan: Loan) -> dict[str, Any]:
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
    }


def as_json(review: Review) -> dict[str, Any]:
    ledger, metered = review.ledger, review.metered
    in_pool = group(ledger.pools, lambda key: (key.pool, key.pool_class, Category.of(key)))
    by_team = group(ledger.held, lambda key: (key.team, key.use))
    return {
        "from": _time(review.period.start),
        "to": _time(review.period.end),
        "accountedHours": round(metered.hours, 6),
        "estimatedHours": round(metered.estimated_hours, 6),
        "gaps": [{"from": _time(start), "to": _time(end)} for start, end in metered.gaps],
        **_amount(ledger.bill, review),
        "categories": {each.value: _amount(ledger.spent_on(each), review) for each in Category},
        "recoveredByLending": _amount(ledger.recovered, review),
        "pools": [
            {
                "pool": pool,
                "class": kind,
                **_amount(amount, review),
                "categories": {
                    each.value: _amount(in_pool.get((pool, kind, each), Amount()), review) for each in Category
                },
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
            for (team, workload, pool, use), amount in group(
                ledger.held, lambda key: (key.team, key.workload, key.pool, key.use)
            ).items()
        ],
        "borrows": [_loan(loan) for loan in review.loans],
        "findings": [{"kind": f.kind.value, "subject": f.subject, "message": f.message} for f in review.findings],
        "warnings": list(review.warnings),
    }


def _rows(review: Review) -> Iterator[dict[str, Any]]:
    ledger, period = review.ledger, {"start": _time(review.period.start), "end": _time(review.period.end)}
    pools = group(ledger.pools, lambda key: (key.pool, key.pool_class, key.product, Category.of(key).value))
    for names, amount in sorted(pools.items()):
        yield dict(zip(_COLUMNS, ("pool", *names), strict=False)) | _amount(amount, review) | period
    for team, amount in group(ledger.held, lambda key: key.team).items():
        yield {"section": "team", "team": team} | _amount(amount, review) | period
    for key, amount in sorted(ledger.held.items()):
        named = {
            "pool": key.pool,
            "product": key.product,
            "category": key.use,
            "team": key.team,
            "workload": key.workload,
        }
        yield {"section": "workload"} | named | _amount(amount, review) | period
    yield from ({"section": "borrow"} | _loan(loan) for loan in review.loans)
    yield from ({"section": "finding", "category": f.kind.value, "message": f.message} for f in review.findings)
    yield from ({"section": "warning", "message": each} for each in review.warnings)


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula. An apostrophe keeps it text."""
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".")
    if isinstance(value, str):
        text = "".join(each if each.isprintable() else " " for each in value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return value


def as_csv(review: Review) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in _rows(review))
    return text.getvalue()
