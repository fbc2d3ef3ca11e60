"""Pages stand alone, and keep users' text as text."""

from datetime import UTC, datetime
from html.parser import HTMLParser

import pytest

from bulkhead.capacity.pages import axes, html
from bulkhead.capacity.pages import blocks as b
from bulkhead.capacity.sizing.steps import Step
from bulkhead.cli.steps import print_page
from bulkhead.errors import BulkheadError

ODD = '<em id="x">R&D</em> [bold]\x1b[31m'


def page_of(text):
    band = b.Band(text, [1])
    blocks = [
        b.Heading(text),
        b.Paragraph(text),
        b.Figures([(text, text)]),
        b.Steps([Step(text, text, text)]),
        b.Table([text], [[text]]),
        b.Plot(text, text, text, [b.Line(text, [(0, 1)], marks=True)], [b.Threshold(text, 1)], [0, 1], [band]),
        b.Bars(text, text, [text], [band]),
        b.Schedule(text, text, [text], [b.Slot(text, 0, 1, 0, 1, text, 0, text)]),
    ]
    return b.Page(text, text, blocks, [text])


def tags(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, [name for name, _ in attributes]))
    parser.feed(html.render(page))
    return found


def test_text_adds_no_markup():
    assert tags(page_of(ODD)) == tags(page_of("plain"))


def test_a_page_loads_and_runs_nothing():
    assert not [tag for tag, names in tags(page_of("a")) if tag == "script" or {"src", "href"} & set(names)]


def test_the_terminal_gets_no_escapes(capsys):
    print_page(page_of(ODD))
    printed = capsys.readouterr().out
    assert "[bold]\\x1b[31m" in printed
    assert "\x1b" not in printed


def test_empty_drawings_are_drawn():
    empty = [
        b.Plot("a", "x", "y"),
        b.Plot("a", "x", "y", log_y=True),
        b.Bars("a", "x", [], []),
        b.Schedule("a", "x", [], []),
    ]
    assert html.render(b.Page("a", "b", empty)).count("<svg") == 4


def test_axes_mark_round_values():
    assert [label for _, label in axes.linear(764).ticks] == ["0", "200", "400", "600", "800"]
    assert [label for _, label in axes.logarithmic([0.2, 30]).ticks] == ["0.1", "1", "10", "100"]
    assert axes.dates(datetime(2027, 1, 4, 22, 30, tzinfo=UTC), 12).ticks[0] == (1.5, "05 Jan 00:00")


def test_a_folder_that_is_not_there(tmp_path):
    with pytest.raises(BulkheadError, match="cannot write"):
        html.write(page_of("a"), tmp_path / "missing" / "page.html")
