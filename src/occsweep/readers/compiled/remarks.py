"""The output of -Rpass-analysis=kernel-resource-usage, amid the rest of a build log."""

import re
from collections.abc import Callable, Iterable, Iterator

from occsweep.facts import Target
from occsweep.readers.compiled.record import Found, count

MARKER = re.compile(rb"remark: [^\n]{0,230}Function Name: |Function Name: [^\n]{0,200}\[-Rpass")

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_FIELDS = {
    "Function Name": "kernel",
    "SGPRs": "sgprs",
    "TotalSGPRs": "sgprs",
    "VGPRs": "vgprs",
    "AGPRs": "agprs",
    "ScratchSize [bytes/lane]": "scratch",
    "Occupancy [waves/SIMD]": "reported_occupancy",
    "SGPRs Spill": "sgpr_spills",
    "VGPRs Spill": "vgpr_spills",
    "LDS Size [bytes/block]": "lds",
}
# Clang puts the source location before "remark:", and llc after it.
_REMARK = re.compile(rf"remark: +(\S*: +)?({'|'.join(map(re.escape, _FIELDS))}): (.*)")


def read_remarks(
    lines: Iterable[str], target: Target, report: Callable[[ValueError], object]
) -> Iterator[Found]:
    # By source location, since the jobs of a parallel build interleave their lines.
    pending: dict[str, dict[str, str]] = {}
    for number, line in enumerate(lines, 1):
        match = "remark:" in line and _REMARK.search(line := _COLOUR.sub("", line))
        if not match:
            continue
        place = match[1] or "".join(line[: match.start()].split()[-1:])
        key, value = _FIELDS[match[2]], match[3].split(" [-Rpass")[0].strip()
        fields = pending.pop(place, {})
        try:
            if key == "kernel":
                pending[place] = {key: value}
                _check_ended(fields)
            elif key in fields:
                raise ValueError(f"line {number}: the remarks of two kernels are mixed up")
            elif key == "lds" and fields:  # the last line, which only kernels have
                yield _found(fields | {key: value}, target)
            elif fields:
                pending[place] = fields | {key: value}
        except ValueError as error:
            report(error)
    for fields in pending.values():
        _check_ended(fields)


def _check_ended(fields: dict[str, str]) -> None:
    # Before LLVM 19, device functions have remarks too, with an occupancy of 0.
    if fields and fields.get("reported_occupancy") != "0":
        raise ValueError(f"the remarks for {fields['kernel']} are cut off or mixed with others")


def _found(fields: dict[str, str], target: Target) -> Found:
    name = fields.pop("kernel")
    if not {"vgprs", "sgprs"} <= fields.keys():
        raise ValueError(f"the remarks for {name} lack its register counts")
    if not all(value.isdigit() for value in fields.values()):
        raise ValueError(
            f"the remarks give formulas for {name}, as it calls external functions;"
            " inspect its code object"
        )
    numbers = {key: count(int(value[:30]), f"{key} of {name}") for key, value in fields.items()}
    return Found(
        kernel=name,
        target=target.base or target.name,
        vgprs=numbers["vgprs"],
        agprs=numbers.get("agprs", 0),
        sgprs=numbers["sgprs"],
        lds=numbers["lds"],
        scratch=numbers.get("scratch"),
        vgpr_spills=numbers.get("vgpr_spills"),
        sgpr_spills=numbers.get("sgpr_spills"),
        reported_occupancy=numbers.get("reported_occupancy"),
    )
