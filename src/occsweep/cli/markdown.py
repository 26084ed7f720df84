"""Markdown for a comment on GitHub."""

import re
from collections.abc import Iterable, Sequence
from itertools import count

from occsweep.text import printable

# GitHub refuses a comment of over 65,536 characters. This leaves room for a job's own heading.
MAX_BYTES = 60_000
MAX_NAME = 300


def code(text: str) -> str:
    """Users' text as a code span in a table, where nothing is markup, a mention or a link."""
    text = printable(text)
    if len(text) > MAX_NAME:
        text = f"{text[: MAX_NAME // 2]} ... {text[-MAX_NAME // 2 :]}"
    runs = {len(run) for run in re.findall("`+", text)}
    fence = "`" * next(length for length in count(1) if length not in runs)
    # A table splits at | before code spans are seen, and one space is dropped inside each fence.
    padded = f" {text} " if runs or text != text.strip() else text
    return fence + padded.replace("|", r"\|") + fence


def table(header: Sequence[str], rows: Iterable[Sequence[str]], total: int) -> str:
    """As many of the `total` rows as fit in a comment, and a line that counts the others."""
    lines = [_line(header), _line(["---"] * len(header))]
    room = MAX_BYTES
    for shown, line in enumerate(map(_line, rows)):
        room -= len(line.encode()) + 1
        if room < 0:
            lines += ["", f"{total - shown:,} more rows do not fit in a comment."]
            break
        lines.append(line)
    return "\n".join(lines)


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
