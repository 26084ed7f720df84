"""The output of -Rpass-analysis=kernel-resource-usage, amid the rest of a build log."""

import re
from collections.abc import Iterable, Iterator

from occsweep.facts import Target
from occsweep.kernel import kernel_for
from occsweep.sources.compiled.record import Found, Report, WrongTarget, count

MARKER = re.compile(
    rb"(?:remark|:\d+:\d+): (?:\x1b\[[0-9;]*m| ){0,20}"
    rb"(?:Function Name: [\w.$]|Occupancy \[waves/SIMD\]: \d)"
)

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_FIELDS = {
    "Function Name": "kernel",
    "SGPRs": "sgprs_before_20",
    "TotalSGPRs": "sgprs",
    "VGPRs": "vgprs",
    "AGPRs": "agprs",
    "ScratchSize [bytes/lane]": "scratch",
    "Occupancy [waves/SIMD]": "reported_occupancy",
    "SGPRs Spill": "sgpr_spills",
    "VGPRs Spill": "vgpr_spills",
    "LDS Size [bytes/block]": "lds",
}
_REMARK = re.compile(rf":\s+({'|'.join(map(re.escape, _FIELDS))}): (.*)")
_LINE_AND_COLUMN = re.compile(r":\d+:\d+$")


def _place(prefix: str) -> str | None:
    """The source location in what stands before a remark's text; None if the line is no remark.

    Clang writes `FILE:L:C: remark:`, llc and --save-temps `remark: FILE:L:C:`, and the linker only
    `FILE:L:C:`. A build system may put anything before those, such as a time in brackets.
    """
    if "remark" not in prefix and not _LINE_AND_COLUMN.search(prefix):
        return None
    word = re.split(r"[\s\]]", prefix.removesuffix(": remark"))[-1]
    return word.lstrip("0123456789:.")  # nothing is left of a time


def read_remarks(lines: Iterable[str], target: Target, report: Report) -> Iterator[Found]:
    # By source location, since the jobs of a parallel build interleave their lines.
    pending: dict[str, dict[str, str]] = {}
    for number, line in enumerate(lines, 1):
        match = _REMARK.search(line := _COLOUR.sub("", line))
        place = _place(line[: match.start()]) if match else None
        if match is None or place is None:
            continue
        key, value = _FIELDS[match[1]], match[2].split(" [-Rpass")[0].strip()
        fields = pending.pop(place, {})
        try:
            if key == "kernel":
                pending[place] = {key: value}
                _check_ended(fields)
            elif key in fields:
                raise ValueError(f"line {number}: the remarks of two kernels are mixed up")
            elif key == "lds" and not fields:
                raise ValueError(f"line {number}: a kernel's first remarks are cut off or mixed up")
            elif key == "lds":  # the last line, which only kernels have
                yield printed_kernel(fields | {key: value}, target)
            elif fields:
                pending[place] = fields | {key: value}
        except WrongTarget:
            raise
        except ValueError as error:
            report(error)
    for fields in pending.values():
        try:
            _check_ended(fields)
        except ValueError as error:
            report(error)


def _check_ended(fields: dict[str, str]) -> None:
    # Before LLVM 19, device functions have remarks too, with an occupancy of 0.
    if fields and fields.get("reported_occupancy") != "0":
        raise ValueError(f"the remarks for {fields['kernel']} are cut off or mixed with others")


def printed_kernel(fields: dict[str, str], target: Target) -> Found:
    """A kernel from the counts that the compiler printed for it."""
    name = fields.pop("kernel")
    shown = name or "a kernel"
    before_llvm_20 = "sgprs_before_20" in fields
    if before_llvm_20:
        fields["sgprs"] = fields.pop("sgprs_before_20")
    if not {"vgprs", "sgprs", "lds"} <= fields.keys():
        raise ValueError(f"the lines for {shown} are cut off, and lack its registers or LDS")
    if not all(value.isdecimal() for value in fields.values()):
        raise ValueError(
            f"the compiler gives formulas for {shown}, as it calls external functions;"
            " inspect its code object"
        )
    numbers = {key: count(int(value[:30]), f"{key} of {shown}") for key, value in fields.items()}
    # The AGPRs stand between the VGPRs and the scratch size, on just the targets that have them.
    if "agprs" in numbers and target.agprs == "none":
        raise WrongTarget(target, f"it counts the AGPRs of {shown}, and {target} has none")
    if "agprs" not in numbers and "scratch" in numbers and target.agprs != "none":
        raise WrongTarget(target, f"it does not count the AGPRs of {shown}, and {target} has them")
    used = kernel_for(target).total_vgprs(numbers["vgprs"], numbers.get("agprs", 0))
    found = Found(
        kernel=name,
        target=target.base or target.name,
        built_for=target.processor,
        vgprs=numbers["vgprs"],
        agprs=numbers.get("agprs", 0),
        sgprs=numbers["sgprs"],
        used_vgprs=count(used, f"the VGPR total of {shown}"),
        used_sgprs=numbers["sgprs"],
        lds=numbers["lds"],
        scratch=numbers.get("scratch"),
        vgpr_spills=numbers.get("vgpr_spills"),
        sgpr_spills=numbers.get("sgpr_spills"),
        reported_occupancy=numbers.get("reported_occupancy"),
        before_llvm_20=before_llvm_20,
    )
    if {"padded_vgprs", "padded_sgprs"} <= numbers.keys():
        return found.padded_to(target, numbers["padded_vgprs"], numbers["padded_sgprs"])
    return found
