"""The sections of the report's page on who used the GPUs: teams, their groups, models and workloads."""

from collections.abc import Iterator

from bulkhead.capacity.pages import svg
from bulkhead.capacity.pages.blocks import Band, Bars, Block, Heading, Paragraph, Table
from bulkhead.capacity.report.cells import cost, hours, in_currency, share, table, worth
from bulkhead.capacity.report.ledger import USES, Amount, group, total
from bulkhead.capacity.report.review import Review
from bulkhead.capacity.sizing.money import unit_price
from bulkhead.capacity.sizing.steps import percent, show

_MOST_ROWS = 40
_USE_COLOURS = dict(zip(USES, (svg.BLUE, svg.SKY, svg.GREEN, svg.YELLOW), strict=True))
_VERDICTS = {True: "Met", False: "Missed", None: "Too close to tell"}


def teams(review: Review) -> Iterator[Block]:
    held = review.ledger.held
    if not held:
        return
    amounts, parts = group(held, lambda key: key.team), group(held, lambda key: (key.team, key.use))
    split = {use: [parts.get((team, use), Amount()) for team in amounts] for use in USES}
    uses = [use for use in USES if total(split[use]).gpu_hours]
    bands = [
        Band(u.capitalize(), [amount.gpu_hours for amount in split[u][:_MOST_ROWS]], _USE_COLOURS[u]) for u in uses
    ]
    busy = {team: percent(review.utilisation[team]) for team in amounts if team in review.utilisation}
    yield Heading("By team")
    yield Bars("GPU-hours that each team's pods held", "GPU-hours", list(amounts)[:_MOST_ROWS], bands)
    rows = [
        ((team, *[busy.get(team, "-")] * bool(busy), *(hours(split[use][n]) for use in uses)), amount)
        for n, (team, amount) in enumerate(amounts.items())
    ]
    columns = ("Team", *["Busy"] * bool(busy), *(use.capitalize() for use in uses))
    yield table(review, columns, rows, "l", [hours(total(split[use])) for use in uses])
    if busy:
        yield Paragraph("Teams pay for the GPUs that they held. Busy is how much of that time DCGM saw them working.")
    unheld = review.ledger.paid - total(held.values())
    if review.options.charge_out:
        yield from _charges(review, unheld)
    elif unheld.gpu_hours > 0.005:
        priced = f" ({worth(unheld, review)})" if review.priced and unheld.cost else ""
        yield Paragraph(
            f"No pod held the other {hours(unheld)} GPU-hours{priced}, so they are charged to no team. "
            "To share them out, pass --charge-out."
        )


def _charges(review: Review, unheld: Amount) -> Iterator[Block]:
    held, cell = group(review.ledger.held, lambda key: key.team), cost if review.priced else hours
    charged = group(review.charged, lambda key: key.team)
    yield Heading("Charged to each team")
    yield Paragraph(
        f"No pod held {worth(unheld, review)} of the total. A pool's empty hours are shared among the teams that it is "
        "for, by their hours in it. Reserves and unused commitments are shared among all."
    )
    rows = [((team, cell(held[team]), cell(amount - held[team])), amount) for team, amount in charged.items()]
    columns = ("Team", in_currency("Own use", review), in_currency("Share of the rest", review))
    yield table(review, columns, rows, "l", [cell(total(held.values())), cell(unheld)])


def groups(review: Review) -> Iterator[Block]:
    if label := review.options.group_by:
        whole = total(review.charged.values())
        rows = [
            ((value or "(none)", ", ".join(members), share(amount, whole)), amount)
            for value, (members, amount) in review.by_group.items()
        ]
        yield Heading(f"By {label}" + ", with the shares charged out" * review.options.charge_out)
        yield table(review, (label, "Teams", "Share of hours"), rows, "ll")


def models(review: Review) -> Iterator[Block]:
    if not review.models:
        return
    columns = ["Model", "Team", "Prompt tokens (M)", "Generated (M)", "p99 first token (s)", "GPU-hours"]
    if review.priced:
        columns += [in_currency(heading, review) for heading in ("Cost", "Per M tokens", "Per M generated")]
    rows = [
        (
            model.name,
            model.team or "-",
            show(model.prompt_tokens / 1e6, 1),
            show(model.generated_tokens / 1e6, 1),
            f"≤ {show(model.ttft_p99_seconds, 3)}" if model.ttft_p99_seconds else "-",
            hours(model.amount) if model.amount else "-",
            cost(model.amount),
            unit_price(model.cost_per_million(model.prompt_tokens + model.generated_tokens)),
            unit_price(model.cost_per_million(model.generated_tokens)),
        )[: len(columns)]
        for model in review.models
    ]
    yield Heading("By model" + ", with the shares charged out" * review.options.charge_out)
    yield Table(columns, rows, "ll")
    attained = [
        (
            model.name,
            model.team or "-",
            str(result.objective),
            _VERDICTS[result.met],
            show(result.within_seconds, 3),
            percent(result.share, 2),
        )
        for model in review.models
        for result in model.attainment
    ]
    if attained:
        yield Heading("SLO attainment")
        yield Table(("Model", "Team", "Objective", "Result", "Counted within (s)", "Of requests"), attained, "llll")


def workloads(review: Review) -> Iterator[Block]:
    held = review.ledger.held
    rows = list(group(held, lambda key: (key.workload or "(bare pods)", key.team, key.pool, key.use)).items())
    if len(rest := rows[_MOST_ROWS:]) > 1:
        names = (f"{len(rest):,} more, listed in the CSV", "", "", "")
        rows[_MOST_ROWS:] = [(names, total(amount for _, amount in rest))]
    if rows:
        yield Heading("By workload")
        yield table(review, ("Workload", "Team", "Pool", "Use"), rows, "llll")
