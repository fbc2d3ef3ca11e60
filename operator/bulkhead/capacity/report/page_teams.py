"""The sections of the report's page on who used the GPUs: teams, their groups, models and workloads."""

from collections.abc import Iterator

from bulkhead.capacity.pages import svg
from bulkhead.capacity.pages.blocks import Band, Bars, Block, Heading, Paragraph, Table
from bulkhead.capacity.report.cells import cost, hours, in_currency, price, share, table, worth
from bulkhead.capacity.report.ledger import USES, Amount, group, total
from bulkhead.capacity.report.review import Review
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
    bands = [Band(u.capitalize(), [each.gpu_hours for each in split[u][:_MOST_ROWS]], _USE_COLOURS[u]) for u in uses]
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
    rows = [((team, cell(held[team]), cell(each - held[team])), each) for team, each in charged.items()]
    columns = ("Team", in_currency("Own use", review), in_currency("Share of the rest", review))
    yield table(review, columns, rows, "l", [cell(total(held.values())), cell(unheld)])


def groups(review: Review) -> Iterator[Block]:
    if label := review.options.group_by:
        whole = total(review.charged.values())
        rows = [
            ((value or "(none)", ", ".join(members), share(each, whole)), each)
            for value, (members, each) in review.by_group.items()
        ]
        yield Heading(f"By {label}" + ", with the shares charged out" * review.options.charge_out)
        yield table(review, (label, "Teams", "Share of hours"), rows, "ll")


def models(review: Review) -> Iterator[Block]:
    if not review.models:
        return
    columns = ["Model", "Team", "Prompt tokens (M)", "Generated (M)", "p99 first token (s)", "GPU-hours"]
    if review.priced:
        columns += [in_currency(each, review) for each in ("Cost", "Per M tokens", "Per M generated")]
    rows = [
        (
            each.name,
            each.team or "-",
            show(each.prompt_tokens / 1e6, 1),
            show(each.generated_tokens / 1e6, 1),
            f"≤ {show(each.ttft_p99_seconds, 3)}" if each.ttft_p99_seconds else "-",
            hours(each.amount) if each.amount else "-",
            cost(each.amount),
            price(each.cost_per_million(each.prompt_tokens + each.generated_tokens)),
            price(each.cost_per_million(each.generated_tokens)),
        )[: len(columns)]
        for each in review.models
    ]
    yield Heading("By model" + ", with the shares charged out" * review.options.charge_out)
    yield Table(columns, rows, "ll")
    attained = [
        (
            model.name,
            model.team or "-",
            str(each.objective),
            _VERDICTS[each.met],
            show(each.within_seconds, 3),
            percent(each.share, 2),
        )
        for model in review.models
        for each in model.attainment
    ]
    if attained:
        yield Heading("SLO attainment")
        yield Table(("Model", "Team", "Objective", "Result", "Counted within (s)", "Of requests"), attained, "llll")


def workloads(review: Review) -> Iterator[Block]:
    held = review.ledger.held
    rows = list(group(held, lambda key: (key.workload or "(bare pods)", key.team, key.pool, key.use)).items())
    if len(rest := rows[_MOST_ROWS:]) > 1:
        rows[_MOST_ROWS:] = [((f"{len(rest):,} more, listed in the CSV", "", "", ""), total(each for _, each in rest))]
    if rows:
        yield Heading("By workload")
        yield table(review, ("Workload", "Team", "Pool", "Use"), rows, "llll")
