"""What makes an input value valid, and the words for why one is not, or cannot launch."""

from numbers import Number
from typing import Any, TypeVar

from occsweep.errors import BadType, BadValue, place
from occsweep.facts import MAX_REGISTER_CLASS, MAX_VALUE, MAX_WG_SIZE, Target
from occsweep.kernel.columns import INPUTS

T = TypeVar("T")


def named_inputs(*values: T | None) -> dict[str, T]:
    """The inputs that are not None, by name. `values` has them all, in the order of INPUTS."""
    return {name: value for name, value in zip(INPUTS, values, strict=True) if value is not None}


def lowest(column: str) -> int:
    return INPUTS[column].lowest if column in INPUTS else 0


def check_value(column: str, value: Any, row: int | None = None) -> int:
    """`value` as an int, if it is a valid input."""
    if isinstance(value, bool | complex) or not isinstance(value, Number):
        raise BadType(f"{place(column, row)}: {value!r} is not a number")
    number: Any = value
    if number != number:
        problem = "is not a whole number; use None to leave a value out"
    elif number < 0:
        problem = "is negative"
    # Comparing an int keeps a narrow float from rounding the limit.
    elif number == float("inf") or int(number) > MAX_VALUE:
        problem = f"is above {MAX_VALUE}"
    elif number != int(number):
        problem = "is not a whole number"
    elif number < lowest(column):
        problem = "is no workgroup size; the least is 1"
    else:
        return int(number)
    raise BadValue(column, row, f"{value} {problem}")


def reversed_range(wg_min: int, wg_size: int | None, row: int | None = None) -> BadValue:
    top = f"{MAX_WG_SIZE}, the top when wg_size is left out" if wg_size is None else wg_size
    return BadValue("wg_min", row, f"{wg_min} is above wg_size ({top}), so the range is reversed")


def why_blocked(target: Target, blocked_by: str) -> str:
    """The column `blocked_by` as a phrase, with the hardware's limits."""
    hardware = target.hardware
    has_agprs = hardware.agprs != "none"
    vgprs = f"more than {hardware.vgpr_addressable} VGPRs"
    if has_agprs and hardware.vgpr_addressable > MAX_REGISTER_CLASS:
        vgprs += f" in all, or than {MAX_REGISTER_CLASS} beside AGPRs"
    phrases = {
        "wg_size": f"more than {MAX_WG_SIZE} threads in a workgroup",
        "vgprs": vgprs,
        "agprs": f"more than {MAX_REGISTER_CLASS} AGPRs" if has_agprs else f"{target} has no AGPRs",
        "sgprs": f"more than {hardware.max_sgprs} SGPRs",
        "lds": f"more than {hardware.lds_per_workgroup} bytes of LDS",
        "no_room": f"a {target.unit} has no room for the waves and registers of a whole workgroup",
    }
    return "; ".join(phrases[name] for name in blocked_by.split("+"))
