"""A page as one HTML file that can be mailed: styles and drawings are inline, and it loads and runs nothing."""

from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from bulkhead.capacity.pages.blocks import Drawing, Page
from bulkhead.capacity.pages.svg import colours
from bulkhead.errors import BulkheadError


def _draw(drawing: Drawing) -> str | None:
    """None in the operator's image, which leaves Matplotlib out."""
    if not find_spec("matplotlib"):
        return None
    from bulkhead.capacity.pages.drawing import draw

    return draw(drawing)


def render(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader("bulkhead.capacity.pages", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    blocks = [(type(block).__name__, block) for block in page.blocks]
    return environment.get_template("page.html.j2").render(page=page, blocks=blocks, draw=_draw, colours=colours)


def write(page: Page, path: Path) -> None:
    text = render(page)
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise BulkheadError(
            f"cannot write {path}: {error.strerror}. Name a file in a folder that you can write to."
        ) from None
