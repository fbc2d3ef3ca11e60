import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_that_a_message_or_a_comment_names_exists():
    sources = [*ROOT.glob("operator/**/*.py"), *ROOT.glob("charts/**/*.yaml"), *ROOT.glob("e2e/**/*.py")]
    named = {page for source in sources for page in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text())}
    assert named
    assert [page for page in sorted(named) if not (ROOT / page).exists()] == []
