"""Which configuration an entry of Triton's cache was compiled for.

The entry's hash covers the source, so any edit changes it. Its JSON has the compile options but no
`tl.constexpr` values, which show only as the sizes in the IR beside it.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

from occsweep.sources.compiled.triton_cache import launch_of

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_IR_SUFFIXES = (".source", ".ttir")  # the first is from before any optimisation
_RANGE = re.compile(rb"tt\.make_range \{end = (\d+)")
_ENTRY = re.compile(rb"tt\.func public .*")
_ARGUMENT = re.compile(rb"%[\w.]+: ([^\s,)]+)(?: \{([^{}]*)\})?")


class Config(NamedTuple):
    options: str
    tiles: tuple[bytes, ...]  # the end of each `tl.arange`, sorted, as edits may reorder them
    arguments: tuple[tuple[bytes, bytes], ...]  # each one's type and specialisation


def config_of(code: Path) -> Config | None:
    """The configuration of a file of kernels, or None if it is not in a cache of Triton's."""
    if not code.is_file() or launch_of(code) is None:
        return None
    fields = json.loads(code.with_suffix(".json").read_bytes())
    ir = next((p.read_bytes() for p in map(code.with_suffix, _IR_SUFFIXES) if p.is_file()), b"")
    entry = _ENTRY.search(ir)
    return Config(
        options=json.dumps([fields.get(name) for name in _OPTIONS]),
        tiles=tuple(sorted(_RANGE.findall(ir))),
        arguments=tuple(_ARGUMENT.findall(entry[0])) if entry else (),
    )
