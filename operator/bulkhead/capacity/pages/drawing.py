"""Draws a page's charts as inline SVG with Matplotlib. It is slow to import, so only `html.render` imports this."""

import io
import math
import re
import warnings
from collections.abc import Sequence
from datetime import datetime, timedelta

import matplotlib.style
from markupsafe import escape
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, NullFormatter

from bulkhead.capacity.pages.blocks import Bars, Drawing, Plot, Schedule
from bulkhead.capacity.pages.svg import PALETTE, colours
from bulkhead.capacity.sizing.steps import show

_WIDTH = 9.6
"""In inches, like every size that Matplotlib takes."""
_LETTERS = 120
"""About how many letters fit across a chart."""
_STYLE: dict[str, object] = {
    "svg.fonttype": "none",  # Text stays text, in the page's own font.
    "svg.hashsalt": "bulkhead",  # The same page gives the same bytes.
    "text.parse_math": False,  # Two dollar signs would start a formula.
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e2e6eb",
}


def draw(drawing: Drawing) -> str:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser picks the font, so none is missing.
        chart = _Chart(drawing)
        match drawing:
            case Plot():
                chart.plot(drawing)
            case Bars():
                chart.bars(drawing)
            case Schedule():
                chart.schedule(drawing)
        return chart.svg()


def _clip(text: str, letters: float) -> str:
    return text if len(text) <= letters else text[: int(letters) - 1] + "…" if letters > 3 else ""


class _Chart:
    """One Matplotlib figure, with the tooltips that its shapes get in the SVG."""

    def __init__(self, drawing: Drawing) -> None:
        self.figure = Figure((_WIDTH, 3.8), layout="constrained")
        self.axes: Axes = self.figure.add_subplot(xlabel=drawing.x_label)
        self.colours, self.title = colours(drawing), drawing.title
        self.tooltips: list[str] = []
        self.origin: datetime | None = None if isinstance(drawing, Bars) else drawing.x_origin
        if self.origin:
            self.axes.xaxis.set_major_locator(locator := AutoDateLocator())
            self.axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        else:
            self.axes.xaxis.set_major_formatter(lambda value, _: show(value, 6))

    def x(self, value: float) -> float:
        return float(date2num(self.origin + timedelta(hours=value))) if self.origin else value

    def tip(self, shape: Artist, text: str) -> None:
        shape.set_gid(f"tip-{len(self.tooltips)}")
        self.tooltips.append(text)

    def rows(self, labels: Sequence[str], pitch: float) -> None:
        """Row n spans y from n to n + 1, counted from the top. Where rows are thin, only some are named."""
        named = range(0, len(labels), int(0.16 // pitch) + 1)
        self.figure.set_figheight(0.7 + pitch * max(len(labels), 1))
        self.axes.set_yticks([row + 0.5 for row in named], [_clip(labels[row], 36) for row in named])
        self.axes.set_ylim(max(len(labels), 1), 0)
        self.axes.yaxis.grid(False)

    def plot(self, plot: Plot) -> None:
        axes, floor = self.axes, [0.0] * (len(plot.edges) - 1)
        edges = [self.x(edge) for edge in plot.edges]
        for band in (band for band in plot.bands if any(band.values)):
            top = [below + value for below, value in zip(floor, band.values, strict=True)]
            self.tip(axes.stairs(top, edges, baseline=floor, fill=True, color=self.colours[band.name]), band.name)
            floor = top
        for line in plot.lines:
            xs, ys, style = [self.x(x) for x, _ in line.points], [y for _, y in line.points], "o" * line.marks
            self.tip(axes.plot(xs, ys, style + "-" * line.joined, color=self.colours[line.name])[0], line.name)
        for number, mark in enumerate(sorted(plot.thresholds, key=lambda mark: not mark.vertical)):
            at = self.x(mark.value) if mark.vertical else mark.value
            (axes.axvline if mark.vertical else axes.axhline)(at, color=PALETTE[-1], linestyle="--", linewidth=1)
            is_left = not mark.vertical or at > sum(axes.get_xlim()) * 0.5
            axes.annotate(
                mark.name,
                (at, 0.94 - 0.07 * number) if mark.vertical else (1, at),
                (-4 if is_left else 4, 4),
                axes.get_xaxis_transform() if mark.vertical else axes.get_yaxis_transform(),
                "offset points",
                horizontalalignment="right" if is_left else "left",
                bbox={"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1},
            )
        axes.set(ylabel=plot.y_label, xmargin=0 if plot.bands else 0.03, ymargin=0.12)
        axes.set_xlim(left=self.x(0))
        if plot.log_y and axes.dataLim.y1 > 0:
            axes.set_yscale("log")
            axes.yaxis.set_minor_formatter(NullFormatter())
            axes.set_ylim(
                10 ** math.ceil(math.log10(axes.dataLim.minposy) - 1), 10 ** math.ceil(math.log10(axes.dataLim.y1))
            )
        else:  # From zero, since a cut axis exaggerates.
            axes.set_ylim(0, max(axes.dataLim.y1, 0) * 1.1 or 1)
            axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(lambda value, _: show(value, 6))

    def bars(self, bars: Bars) -> None:
        self.rows(bars.labels, 0.32)
        for row, label in enumerate(bars.labels):
            done = 0.0
            for band in (band for band in bars.bands if band.values[row]):
                bar = self.axes.barh(row + 0.5, band.values[row], 0.66, done, color=self.colours[band.name])
                self.tip(bar[0], f"{label}, {band.name}: {show(band.values[row])}")
                done += band.values[row]
        self.axes.set_xlim(0, max(self.axes.dataLim.x1, 0) * 1.03 or 1)

    def schedule(self, schedule: Schedule) -> None:
        self.rows(schedule.lanes, pitch := max(min(1, 6.5 / max(len(schedule.lanes), 1)), 0.04))
        end = max((slot.end for slot in schedule.slots), default=0) or 1
        self.axes.set_xlim(self.x(0), self.x(end))
        for slot in schedule.slots:
            left, width = self.x(slot.start), self.x(max(slot.end, slot.start + end / 500)) - self.x(slot.start)
            box = Rectangle((left, slot.lane), width, slot.height, fc=self.colours[slot.group], ec="white", lw=0.5)
            self.tip(self.axes.add_artist(box), f"{slot.name}: {slot.detail}" if slot.detail else slot.name)
            if slot.height * pitch >= 0.11 and (label := _clip(slot.name, _LETTERS * (slot.end - slot.start) / end)):
                self.axes.text(left, slot.lane + slot.height / 2, f"\u00a0{label}", va="center", size=8)

    def svg(self) -> str:
        self.figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
        inside = text.getvalue().partition("<svg")[2]
        # A page holds several charts, so the ids of their groups would repeat.
        inside = re.sub(
            r'<g id="tip-(\d+)">', lambda g: f"<g><title>{escape(self.tooltips[int(g[1])])}</title>", inside
        )
        return f'<svg role="img" aria-label="{escape(self.title)}"' + re.sub(r'<g id="\w+(?:\.\w+)?"', "<g", inside)
