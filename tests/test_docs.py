import re

import pytest

from pages import BLOCK, PAGES, run_page
from support import ROOT

WITH_EXAMPLES = [
    page for page in PAGES if re.search("(?<!-->\n)```(console|pycon)", page.read_text())
]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(page, live=False)


def prose(page):
    return BLOCK.sub("", page.read_text())


def leads_somewhere(path, anchor):
    """Whether the file exists, with a heading to which GitHub gives that anchor."""
    if not anchor or not path.exists():
        return path.exists()
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_links_and_their_anchors():
    broken = [
        (page.name, file, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
        if not leads_somewhere(page.parent / (file or page.name), anchor)
    ]
    assert broken == []


def test_pages_that_the_code_names():
    broken = [
        (path.name, file, anchor)
        for folder in ("src", "sweep", "examples", "benchmarks", "tests")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".pyx", ".pxi", ".h", ".js", ".toml", ".sh")
        for file, anchor in re.findall(r"(?<!/)(docs/\w+\.md)#?([\w-]*)", path.read_text("utf-8"))
        if not leads_somewhere(ROOT / file, anchor)
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    contents = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert [p for p in PAGES[1:] if f"({p.relative_to(ROOT).as_posix()})" not in contents] == []
