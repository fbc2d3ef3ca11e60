"""What a page is made of. All text is plain; whoever renders it escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from bulkhead.capacity.sizing.steps import Step

Point = tuple[float, float]


@dataclass(frozen=True)
class Heading:
    """The title of a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """Running text."""

    text: str
    lead: str = ""
    """A few words that name a paragraph which should stand out."""


@dataclass(frozen=True)
class Figures:
    """The headline numbers, as (label, value)."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Steps:
    """The arithmetic behind a result, one step a row."""

    steps: Sequence[Step]


@dataclass(frozen=True)
class Table:
    """Rows of cells that are already formatted."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = ""
    """One letter a column, `l` or `r`. Columns past its end are aligned right, the first column left."""
    strong: frozenset[int] = frozenset()
    """Rows to stress, by index: a total, or the choice that won."""

    def is_right(self, column: int) -> bool:
        return self.align[column] == "r" if column < len(self.align) else column > 0


@dataclass(frozen=True)
class Line:
    """A named series of points on a plot."""

    name: str
    points: Sequence[Point]
    marks: bool = False
    """Dot each point, for measurements."""
    joined: bool = True
    colour: int | None = None
    """An index into the palette. By default each series takes the next."""


@dataclass(frozen=True)
class Band:
    """One layer of a stack, with a value for each interval or bar."""

    name: str
    values: Sequence[float]
    colour: int | None = None


@dataclass(frozen=True)
class Threshold:
    """A dashed, named line at this y, or at this x if vertical."""

    name: str
    value: float
    vertical: bool = False


@dataclass(frozen=True)
class Plot:
    """Lines over stacked areas. A band's nth value holds from `edges[n]` to `edges[n + 1]`."""

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line] = ()
    thresholds: Sequence[Threshold] = ()
    edges: Sequence[float] = ()
    bands: Sequence[Band] = ()
    log_y: bool = False
    x_origin: datetime | None = None
    """If given, x is hours since this instant, and the axis shows dates."""


@dataclass(frozen=True)
class Bars:
    """Stacked horizontal bars, one for each label."""

    title: str
    x_label: str
    labels: Sequence[str]
    bands: Sequence[Band]


@dataclass(frozen=True)
class Slot:
    """A box on a schedule. `lane` and `height` count lanes, and may be fractions of one."""

    name: str
    start: float
    end: float
    lane: float
    height: float
    group: str
    colour: int
    detail: str = ""


@dataclass(frozen=True)
class Schedule:
    """A Gantt chart: slots laid out in time, across named lanes."""

    title: str
    x_label: str
    lanes: Sequence[str]
    slots: Sequence[Slot]
    x_origin: datetime | None = None


Drawing = Plot | Bars | Schedule
Block = Heading | Paragraph | Figures | Steps | Table | Drawing


@dataclass(frozen=True)
class Page:
    """A command's result for people, to print in a terminal or write as HTML."""

    title: str
    summary: str
    """The answer, in a sentence."""
    blocks: Sequence[Block]
    warnings: Sequence[str] = ()
