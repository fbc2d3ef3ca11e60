"""The colours of a page's charts."""

from bulkhead.capacity.pages.blocks import Bars, Drawing, Schedule

# Okabe and Ito's colours, which colour-blind readers can tell apart, then two neutrals.
PALETTE = ("#0072b2", "#56b4e9", "#009e73", "#e69f00", "#cc79a7", "#d55e00", "#f0e442", "#b4bac2", "#39424e")
BLUE, SKY, GREEN, ORANGE, PINK, RED, YELLOW, GREY, INK = range(len(PALETTE))
_DEFAULT_ORDER = (BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY, YELLOW, INK)


def colours(drawing: Drawing) -> dict[str, str]:
    """The colour of each series by name, in the order of the legend."""
    chosen: dict[str, int | None]
    if isinstance(drawing, Schedule):
        chosen = {slot.group: slot.colour for slot in drawing.slots}
    else:
        chosen = {band.name: band.colour for band in drawing.bands if any(band.values)}
        chosen |= {} if isinstance(drawing, Bars) else {line.name: line.colour for line in drawing.lines}
    return {
        name: PALETTE[_DEFAULT_ORDER[number % len(PALETTE)] if index is None else index]
        for number, (name, index) in enumerate(chosen.items())
    }
