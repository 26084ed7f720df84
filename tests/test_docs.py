import re

import pytest

from pages import PAGES, run_page
from support import ROOT

WITH_EXAMPLES = [
    page for page in PAGES if re.search("(?<!-->\n)```(console|pycon)", page.read_text())
]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(page, live=False)


def test_links():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)
