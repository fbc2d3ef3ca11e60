"""Pages stand alone, and keep users' text as text."""

import re
import subprocess
import sys
from datetime import UTC, datetime
from html.parser import HTMLParser

import pytest

from bulkhead.capacity.pages import blocks as b
from bulkhead.capacity.pages import html
from bulkhead.capacity.sizing.steps import Step
from bulkhead.cli.steps import print_page
from bulkhead.errors import BulkheadError

ODD = '<em id="x">R&D</em> $a^$ 模型 [bold]\x1b[31m'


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


def labels(drawing):
    return re.findall(r"<text[^>]*>([^<]+)", html.render(b.Page("a", "b", [drawing])))


def test_axes_mark_round_values_and_dates():
    assert {"0", "2,000", "8,000"} <= set(labels(b.Plot("a", "x", "y", [b.Line("l", [(0, 7000), (1, 7640)])])))
    assert {"0.1", "1", "10", "100"} <= set(
        labels(b.Plot("a", "x", "y", [b.Line("l", [(0, 0.2), (1, 30)])], log_y=True))
    )
    start = datetime(2027, 1, 4, 22, 30, tzinfo=UTC)
    assert "Jan-05" in labels(b.Plot("a", "x", "y", [b.Line("l", [(0, 1), (12, 1)])], x_origin=start))


def test_a_chart_keeps_text_and_tooltips():
    assert "$1 to $2" in labels(b.Bars("a", "$1 to $2", [], []))
    assert "<title>chat, Idle: 7</title>" in html.render(
        b.Page("a", "b", [b.Bars("a", "x", ["chat"], [b.Band("Idle", [7])])])
    )


def test_no_command_imports_matplotlib_to_start():
    code = "import sys; from bulkhead.cli.main import build; build(); sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_folder_that_is_not_there(tmp_path):
    with pytest.raises(BulkheadError, match="cannot write"):
        html.write(page_of("a"), tmp_path / "missing" / "page.html")
