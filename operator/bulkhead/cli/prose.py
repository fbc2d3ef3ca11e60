"""Lines that wrap under their own first word in a terminal, and stay whole in a pipe, for grep."""

import re

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text


def hanging(console: Console, lead: Text | str, text: Text | str, indent: int | None = None) -> None:
    """With `indent`, the lines after the first begin in that column. A word, such as a node's name, is never split."""
    lead, text = Text.assemble(lead), Text.assemble(text)
    margin = " " * (lead.cell_len if indent is None else indent)
    for number, paragraph in enumerate(text.split()):
        start = Text(margin) if number else lead
        breaks, begin, used = [], 0, start.cell_len
        for word in re.finditer(r"\S+", paragraph.plain) if console.is_terminal else ():
            if word.start() > begin and used + cell_len(paragraph.plain[begin : word.end()]) > console.width:
                breaks.append(begin := word.start())
                used = len(margin)
        for row, line in enumerate(paragraph.divide(breaks)):
            (whole := Text.assemble(margin if row else start, line)).rstrip()
            console.print(whole, soft_wrap=True)
