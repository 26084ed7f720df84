"""Runs the examples in a Markdown page, and checks the output that the page shows."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT, SAMPLES

PAGES = [ROOT / "README.md", ROOT / "tables" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
# A block after the comment <!-- live --> needs clang, Triton or Kernel Tuner.
BLOCK = re.compile(r"(?ms)^(<!-- live -->\n)?```(\w+)(?: (\S+))?\n(.*?)^```$")


def run_page(page, live):
    """Run the page's blocks in the current folder. Returns how many there were."""
    for folder in ("sweep", "tables", "examples"):
        Path(folder).symlink_to(ROOT / folder)
    for sample in SAMPLES.iterdir():
        Path(sample.name).symlink_to(sample)
    names, count = {}, 0
    for is_live, kind, file_name, text in BLOCK.findall(page.read_text()):
        # `sh` blocks hold the make and pip commands, which CI itself runs.
        assert kind in ("console", "pycon", "sh", "text") or file_name, f"a {kind} block is not run"
        if file_name:
            Path(file_name).write_text(text)
        elif kind == "console" and bool(is_live) == live:
            run_commands(text)
            count += 1
        elif kind == "pycon" and bool(is_live) == live:
            test = doctest.DocTestParser().get_doctest(text, names, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            names, count = test.globs, count + 1
    return count


def run_commands(text):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for session in re.split(r"(?m)^\$ ", text)[1:]:
        command, shown = re.split(r"(?<!\\)\n", session, maxsplit=1)
        done = subprocess.run(
            command,
            shell=True,
            env=env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert (done.returncode != 0) == ("error:" in shown), done.stdout
        shown = re.sub(r"in [\d.]+ s, [\d.]+ [kM]B", "in ...", shown)
        assert doctest.OutputChecker().check_output(shown, done.stdout, FLAGS), done.stdout
