"""A C header of lookup functions, filled from the kernel: it holds no model of its own.

At a fixed workgroup size, each output is the least of three step functions, one for each
resource. The header holds each function's steps, and its values for each size. The C that is the
same for all targets is in the folder `c`.
"""

import hashlib
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template
from typing import Any

from numpy.typing import NDArray

from occsweep.facts import MAX_VALUE, MAX_WG_SIZE, Target, Targets, by_shape, select
from occsweep.lookup.names import stems_by_spelling
from occsweep.spaces.grid import figures_on
from occsweep.spaces.steps import step_ends

_RESOURCES = ("vgprs", "sgprs", "lds")
_OUTPUTS = ("occupancy", "workgroups")
_PARAMETERS = "(int wg_size, int vgprs, int sgprs, int lds)"


def c_header(target: Targets = "all", *, llvm: int | None = None) -> str:
    """The text of a C header that looks occupancy up.

    Parameters
    ----------
    target, llvm
        As in `targets`.

    Examples
    --------
    >>> header = occsweep.c_header("MI300X")
    >>> "occsweep_find" in header, "occsweep_gfx942_workgroups" in header
    (True, True)
    """
    chosen = select(target, llvm)
    names = [_identifier(each) for each in chosen]
    if len(set(names)) < len(names):
        raise ValueError(f"two targets would share the C name {max(names, key=names.count)}")
    pieces = [_source("steps.h"), _source("target.h"), _source("names.h")]
    shapes: dict[Target, str] = {}
    for group in by_shape(chosen):
        bodies = {output: _body(group[0], output) for output in _OUTPUTS}
        shape = "occsweep_" + _digest(bodies)
        shapes |= dict.fromkeys(group, shape)
        pieces.append(_guarded(shape, shape, bodies))
        calls = {
            out: f"    return {shape}_{out}(wg_size, vgprs, sgprs, lds);\n" for out in _OUTPUTS
        }
        for each in group:
            name = _identifier(each)
            pieces.append(
                f"/* {each}, LLVM {each.llvm} */\n" + _guarded(f"{shape}_{name}", name, calls)
            )
    return "\n".join([*pieces, _finder(chosen, shapes)])


def _source(name: str) -> str:
    return (Path(__file__).with_name("c") / name).read_text(encoding="utf-8")


def _digest(content: object) -> str:
    """Things are named by content, so that headers written apart can be included together."""
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]


def _finder(chosen: Sequence[Target], shapes: dict[Target, str]) -> str:
    targets = [
        f'{{"{each}", {each.wave_size}, {shapes[each]}_occupancy, {shapes[each]}_workgroups}},'
        for each in chosen
    ]
    stems = {_squeezed(text): stem for text, stem in stems_by_spelling(chosen).items()}
    # In reverse, a what-if named "big-w64" is tried before "big" with a suffix.
    spellings = [f'{{"{text}", "{stems[text]}"}},' for text in sorted(stems, reverse=True)]
    digest = _digest([targets, spellings])
    return Template(_source("find.h")).substitute(
        digest=digest,
        DIGEST=digest.upper(),
        targets=textwrap.indent("\n".join(targets), " " * 8),
        spellings=textwrap.indent("\n".join(spellings), " " * 8),
    )


def _squeezed(spelling: str) -> str:
    """As `occsweep_after` takes it. names.h knows the brands, which a name may have or not."""
    return spelling.removeprefix("Radeon ").removeprefix("RX ").replace(" ", "").lower()


def _identifier(target: Target) -> str:
    return "occsweep_" + target.name.replace("-", "_")


def _guarded(guard: str, prefix: str, bodies: dict[str, str]) -> str:
    functions = (
        f"static inline int {prefix}_{k}{_PARAMETERS} {{\n{v}}}\n" for k, v in bodies.items()
    )
    return f"#ifndef {guard.upper()}\n#define {guard.upper()}\n{''.join(functions)}#endif\n"


def _body(target: Target, output: str) -> str:
    sizes = range(target.wave_size, MAX_WG_SIZE + 1, target.wave_size)
    tables, lookups = [], []
    for resource in _RESOURCES:
        ends = step_ends(target, resource, MAX_VALUE)
        values = figures_on(target, {"wg_size": sizes, resource: ends}, [output])[output]
        changes = [*(values[:, :-1] != values[:, 1:]).any(axis=0), True]
        ends, values = (
            [end for end, kept in zip(ends, changes, strict=True) if kept],
            values[:, changes],
        )
        if len(ends) == 1 and resource != "lds":
            continue  # this resource never limits
        row = "n"
        if resource != "lds" and (values == values.max(axis=0).clip(max=values[:, :1])).all():
            # The size only caps these values, and the table for LDS does that already.
            values, row = values.max(axis=0, keepdims=True), "0"
        tables += [
            f"static const int {resource}_ends[] = {_braces(ends)};",
            f"static const unsigned char by_{resource}[][{len(ends)}] = {_rows(values)};",
        ]
        step = f"occsweep_step({resource}_ends, {len(ends)}, {resource})"
        lookups.append(f"least = occsweep_least(least, by_{resource}[{row}][{step}]);")
    lines = [
        *tables,
        "int n, least = 255;",
        f"if (wg_size < 1 || wg_size > {MAX_WG_SIZE}) return 0;",
        "if (vgprs < 0 || sgprs < 0 || lds < 0) return 0;",
        f"n = (wg_size - 1) / {target.wave_size};",
        *lookups,
        "return least;",
    ]
    return textwrap.indent("\n".join(lines) + "\n", "    ")


def _braces(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"


def _rows(values: NDArray[Any]) -> str:
    return "{\n" + "".join(f"{_braces(row)},\n" for row in values) + "}"
