"""Drawings as inline SVG. They are built as an element tree, so text is escaped by construction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from xml.etree.ElementTree import Element, SubElement, tostring

from bulkhead.capacity.pages import axes
from bulkhead.capacity.pages.blocks import Bars, Drawing, Plot, Point, Schedule
from bulkhead.capacity.sizing.steps import show

# Okabe and Ito's colours, which colour-blind readers can tell apart, then two neutrals.
PALETTE = ("#0072b2", "#56b4e9", "#009e73", "#e69f00", "#cc79a7", "#d55e00", "#f0e442", "#b4bac2", "#39424e")
BLUE, SKY, GREEN, ORANGE, PINK, RED, YELLOW, GREY, INK = range(len(PALETTE))
_DEFAULT_ORDER = (BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY, YELLOW, INK)

_WIDTH, _TOP, _RIGHT, _BOTTOM = 920, 14, 40, 48
_LETTER = 6.8
"""About the width of a character, in pixels."""


@dataclass(frozen=True)
class Drawn:
    svg: str
    legend: Sequence[tuple[str, str]]
    """Each series' name and colour."""


def draw(drawing: Drawing) -> Drawn:
    match drawing:
        case Plot():
            canvas = _plot(drawing)
        case Bars():
            canvas = _bars(drawing)
        case Schedule():
            canvas = _schedule(drawing)
    canvas.root.set("aria-label", drawing.title)
    return Drawn(tostring(canvas.root, encoding="unicode"), list(canvas.colours.items()))


def _add(parent: Element, tag: str, text: str | None = None, **attributes: str | float) -> Element:
    element = SubElement(parent, tag)
    element.text = text
    for name, value in attributes.items():
        element.set(name.rstrip("_").replace("_", "-"), value if isinstance(value, str) else f"{value:.1f}")
    return element


def _clip(text: str, pixels: float) -> str:
    room = int(pixels / _LETTER)
    return text if len(text) <= room else text[: room - 1] + "…" if room > 3 else ""


class _Canvas:
    """A frame with its x axis drawn."""

    def __init__(self, x_axis: axes.Axis, x_label: str, left: float, height: float) -> None:
        self.x_axis, self.left, self.right, self.bottom = x_axis, left, _WIDTH - _RIGHT, _TOP + height
        self.root = Element("svg", viewBox=f"0 0 {_WIDTH} {self.bottom + _BOTTOM:.0f}", role="img")
        self.colours: dict[str, str] = {}
        for value, label in x_axis.ticks:
            self.add("line", x1=self.x(value), x2=self.x(value), y1=_TOP, y2=self.bottom + 4, class_="grid")
            self.add("text", label, x=self.x(value), y=self.bottom + 18, text_anchor="middle")
        self.add("text", x_label, x=(left + self.right) / 2, y=self.bottom + 40, text_anchor="middle")

    def add(self, tag: str, text: str | None = None, **attributes: str | float) -> Element:
        return _add(self.root, tag, text, **attributes)

    def x(self, value: float) -> float:
        return self.left + self.x_axis.share(value) * (self.right - self.left)

    def colour(self, name: str, index: int | None = None) -> str:
        following = _DEFAULT_ORDER[len(self.colours) % len(_DEFAULT_ORDER)]
        return self.colours.setdefault(name, PALETTE[following if index is None else index])

    def row_label(self, label: str, middle: float) -> None:
        _add(
            self.add("text", _clip(label, self.left - 8), x=self.left - 8, y=middle + 4, text_anchor="end"),
            "title",
            label,
        )


def _x_axis(high: float, origin: datetime | None, *, round_up: bool) -> axes.Axis:
    return axes.dates(origin, high) if origin else axes.linear(high, round_up=round_up)


def _margin(labels: Iterable[str]) -> float:
    return 16 + _LETTER * min(max(map(len, labels), default=4), 36)


def _plot(plot: Plot) -> _Canvas:
    floors = [[0.0] * max(len(plot.edges) - 1, 0)]
    for band in plot.bands:
        floors.append([below + value for below, value in zip(floors[-1], band.values, strict=True)])
    points = [point for line in plot.lines for point in line.points]
    xs = [*plot.edges, *(x for x, _ in points), *(each.value for each in plot.thresholds if each.vertical)]
    ys = [*floors[-1], *(y for _, y in points), *(each.value for each in plot.thresholds if not each.vertical)]
    y_axis = axes.logarithmic(ys) if plot.log_y else axes.linear(max(ys, default=0) * 1.04)
    x_axis = _x_axis(max(xs, default=0), plot.x_origin, round_up=not plot.bands)
    canvas = _Canvas(x_axis, plot.x_label, 24 + _margin(label for _, label in y_axis.ticks), 300)

    def y(value: float) -> float:
        return canvas.bottom - y_axis.share(value) * (canvas.bottom - _TOP)

    def path(points: Iterable[Point]) -> str:
        return " ".join(f"{canvas.x(across):.1f},{y(up):.1f}" for across, up in points)

    def stairs(values: Sequence[float]) -> list[Point]:
        return [(plot.edges[n + side], value) for n, value in enumerate(values) for side in (0, 1)]

    for value, label in y_axis.ticks:
        canvas.add("line", x1=canvas.left - 4, x2=canvas.right, y1=y(value), y2=y(value), class_="grid")
        canvas.add("text", label, x=canvas.left - 8, y=y(value) + 4, text_anchor="end")
    middle = (_TOP + canvas.bottom) / 2
    canvas.add("text", plot.y_label, transform=f"translate(14 {middle:.0f}) rotate(-90)", text_anchor="middle")
    for band, below, above in zip(plot.bands, floors, floors[1:], strict=False):
        outline = path([*stairs(above), *reversed(stairs(below))])
        _add(canvas.add("polygon", points=outline, fill=canvas.colour(band.name, band.colour)), "title", band.name)
    for line in plot.lines:
        colour = canvas.colour(line.name, line.colour)
        if line.joined:
            canvas.add("polyline", points=path(line.points), stroke=colour, class_="line")
        for across, up in line.points if line.marks else ():
            dot = canvas.add("circle", cx=canvas.x(across), cy=y(up), r=4, fill=colour)
            _add(dot, "title", f"{line.name}: {show(across)}, {show(up)}")
    line_of_text = _TOP
    for each in plot.thresholds:
        if each.vertical:
            line_of_text += 14
            at = canvas.x(each.value)
            side, anchor = (-6, "end") if x_axis.share(each.value) > 0.6 else (6, "start")
            canvas.add("line", x1=at, x2=at, y1=_TOP, y2=canvas.bottom, class_="threshold")
            canvas.add("text", each.name, x=at + side, y=line_of_text, text_anchor=anchor, class_="note")
        else:
            at = y(each.value)
            canvas.add("line", x1=canvas.left, x2=canvas.right, y1=at, y2=at, class_="threshold")
            canvas.add("text", each.name, x=canvas.right - 4, y=at - 6, text_anchor="end", class_="note")
    return canvas


def _bars(bars: Bars) -> _Canvas:
    pitch = 30
    longest = max((sum(values) for values in zip(*(band.values for band in bars.bands), strict=True)), default=0)
    canvas = _Canvas(axes.linear(longest), bars.x_label, _margin(bars.labels), pitch * len(bars.labels))
    for row, label in enumerate(bars.labels):
        canvas.row_label(label, _TOP + (row + 0.5) * pitch)
        done = 0.0
        for band in bars.bands:
            start, done = canvas.x(done), done + band.values[row]
            colour = canvas.colour(band.name, band.colour)
            top, width = _TOP + row * pitch + 5, canvas.x(done) - start
            bar = canvas.add("rect", x=start, y=top, width=width, height=pitch - 10, fill=colour)
            _add(bar, "title", f"{label}, {band.name}: {show(band.values[row])}")
    return canvas


def _schedule(schedule: Schedule) -> _Canvas:
    lanes = max(len(schedule.lanes), 1)
    pitch = max(min(96, 640 / lanes), 4)
    x_axis = _x_axis(max((slot.end for slot in schedule.slots), default=0), schedule.x_origin, round_up=False)
    canvas = _Canvas(x_axis, schedule.x_label, _margin(schedule.lanes), pitch * lanes)
    for row, label in list(enumerate(schedule.lanes))[:: int(15 // pitch) + 1]:
        canvas.row_label(label, _TOP + (row + 0.5) * pitch)
        canvas.add("line", x1=canvas.left, x2=canvas.right, y1=_TOP + row * pitch, y2=_TOP + row * pitch, class_="grid")
    for slot in schedule.slots:
        left, top, height = canvas.x(slot.start), _TOP + slot.lane * pitch, slot.height * pitch
        width, colour = max(canvas.x(slot.end) - left, 1), canvas.colour(slot.group, slot.colour)
        box = canvas.add("rect", x=left, y=top, width=width, height=height, fill=colour, class_="slot")
        _add(box, "title", f"{slot.name}: {slot.detail}" if slot.detail else slot.name)
        if height >= 11 and (label := _clip(slot.name, width - 6)):
            canvas.add("text", label, x=left + 4, y=top + height / 2 + 4, class_="inside")
    return canvas
