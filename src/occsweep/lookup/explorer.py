"""The explorer: the files of the folder `page` and the kernel's tables, as one HTML page."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from occsweep.facts import Target
from occsweep.lookup.explorer_tables import explorer_tables

_SOURCES = Path(__file__).with_name("page")
_STYLE = re.compile(r'<link rel="stylesheet" href="(.+?)">')
_SCRIPT = re.compile(r'<script src="(.+?)"></script>')
_TABLES = '<script id="tables" type="application/json">'


def explorer(chosen: Sequence[Target]) -> str:
    page = _source("explorer.html")
    page = _STYLE.sub(lambda link: f"<style>\n{_source(link[1])}</style>", page)
    page = _SCRIPT.sub(lambda script: f"<script>\n{_source(script[1])}</script>", page)
    # No text in the tables can end their element once "<" is an escape.
    data = json.dumps(explorer_tables(chosen), separators=(",", ":")).replace("<", "\\u003c")
    return page.replace(_TABLES, _TABLES + data)


def _source(name: str) -> str:
    return (_SOURCES / name).read_text(encoding="utf-8")
