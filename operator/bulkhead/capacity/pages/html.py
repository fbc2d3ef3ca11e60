"""A page as one HTML file that can be mailed: styles and drawings are inline, and it loads and runs nothing."""

from pathlib import Path

from bulkhead.capacity.pages.blocks import Page
from bulkhead.capacity.pages.svg import colours
from bulkhead.errors import BulkheadError


def render(page: Page) -> str:
    # Not at the top: these are slow to import, and the operator's image prints pages without them.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from bulkhead.capacity.pages.drawing import draw

    environment = Environment(
        loader=PackageLoader("bulkhead.capacity.pages", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    blocks = [(type(block).__name__, block) for block in page.blocks]
    return environment.get_template("page.html.j2").render(page=page, blocks=blocks, draw=draw, colours=colours)


def write(page: Page, path: Path) -> None:
    text = render(page)
    try:
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise BulkheadError(
            f"cannot write {path}: {error.strerror}. Name a file in a folder that you can write to."
        ) from None
