"""The `; Kernel info:` comments of LLVM's AMDGPUAsmPrinter, pasted without their assembly."""

import re
from collections.abc import Iterable, Iterator

from occsweep.facts import Target
from occsweep.sources.compiled.logs import printed_kernel
from occsweep.sources.compiled.record import Found

# Text that is copied from a web page may have no-break spaces.
MARKER = re.compile(rb"Kernel\W{1,2}info:[^;]{1,100};\W{1,9}(?:codeLenInByte|\w*Num[SV]gprs)")

_FIELDS = {
    "NumSgprs": "sgprs_before_20",
    "TotalNumSgprs": "sgprs",
    "NumVgprs": "vgprs",
    "NumAgprs": "agprs",
    "ScratchSize": "scratch",
    "LDSByteSize": "lds",
    "NumSGPRsForWavesPerEU": "padded_sgprs",
    "NumVGPRsForWavesPerEU": "padded_vgprs",
    "Occupancy": "reported_occupancy",
}
_FIELD = re.compile(rf";\s*({'|'.join(_FIELDS)}):\s*(\S+)")
_HEADING = re.compile(r"(Kernel|Function)\sinfo:")
_NAME = re.compile(r"(?:\.size\s|; -- Begin function)\s*([\w.$]+)")


def read_kernel_info(lines: Iterable[str], target: Target) -> Iterator[Found]:
    """A block does not name its kernel, but the lines above it may."""
    blocks: list[dict[str, str]] = []
    fields: dict[str, str] = {}
    name = ""
    for line in lines:
        if heading := _HEADING.search(line):
            fields, name = {"kernel": name}, ""
            if heading[1] == "Kernel":
                blocks.append(fields)
        elif field := _FIELD.search(line):
            fields.setdefault(_FIELDS[field[1]], field[2])
        elif named := _NAME.search(line):
            name = named[1]
    return (printed_kernel(block, target) for block in blocks)
