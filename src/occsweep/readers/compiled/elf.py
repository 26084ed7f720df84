"""ELF files: AMDGPU code objects (AMDGPUUsage, "ELF Code Object") and their hosts."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile

from occsweep.readers.compiled.record import (
    SGPR_BLOCK,
    Descriptor,
    Found,
    combine,
    kernel_entries,
    target_in_mode,
    vgpr_block,
)
from occsweep.readers.compiled.window import Window

MAGIC = b"\x7fELF"
MAX_METADATA = 256 << 20

_OSABI_AMDHSA = 64
_NT_AMDGPU_METADATA = 32
# LDS size, scratch size, compute_pgm_rsrc1 and kernel code properties.
_DESCRIPTOR = struct.Struct("<II40xI4xH6x")
_TRITON = re.compile(rb"(?:^|\0)triton\0")

# EF_AMDGPU_MACH from 0x20 on. Only version 3 needs it: later metadata names the target.
_MACHINE_NAMES = (
    "600 601 700 701 702 703 704 - 801 802 803 810 900 902 904 906 908 909 90c 1010 1011 1012"
    " 1030 1031 1032 1033 602 705 805 1035 1034 90a 940 1100 1013 1150 1103 1036 1101 1102"
    " 1200 1250 1151 941 942 - 1201"
)
_MACHINES = dict(enumerate(_MACHINE_NAMES.split(), 0x20))


@contextmanager
def _parsing(what: str) -> Iterator[None]:
    # Given corrupt input, pyelftools and msgpack raise errors of almost any type.
    try:
        yield
    except Exception as error:
        raise ValueError(f"cut off or corrupt {what}: {error or type(error).__name__}") from None


class Elf:
    def __init__(self, window: Window) -> None:
        self._window = window
        with _parsing("ELF header"):
            self._elf = ELFFile(window)
            count = self._elf.num_sections()
        if not count or not self._elf["e_shentsize"]:
            raise ValueError("the ELF file has no section headers")
        window.part(self._elf["e_shoff"], count * self._elf["e_shentsize"], "the section table")
        with _parsing("ELF section table"):
            self._sections = list(self._elf.iter_sections())
        self.is_device = self._elf["e_machine"] == "EM_AMDGPU"

    def contents(self, name: str) -> list[Window]:
        return [self._content(section) for section in self._sections if section.name == name]

    def _content(self, section: Any) -> Window:
        return self._window.part(
            section["sh_offset"], section["sh_size"], f"section {section.name}"
        )

    def _of_type(self, *types: str) -> list[Any]:
        sections = [section for section in self._sections if section["sh_type"] in types]
        # Overlapping sections could otherwise make a small file slow to read.
        if sum(self._content(section).size for section in sections) > self._window.size:
            raise ValueError("corrupt ELF section table: sections overlap")
        return sections

    def kernels(self) -> list[Found]:
        system, abi = self._window.exactly(7, 2, "the ELF header")
        if system != _OSABI_AMDHSA:
            raise ValueError("this AMDGPU code object is not for amdhsa, so has no descriptors")
        if not 3 <= abi + 2 <= 6:
            raise ValueError(f"code object version {abi + 2} is not supported, only 3 to 6")
        name = f"gfx{_MACHINES.get(self._elf['e_flags'] & 0xFF, '-')}"
        entries: dict[str, Any] = {}
        for metadata in self._metadata():
            entries |= kernel_entries(metadata)
            name = metadata.get("amdhsa.target", name)
        if not isinstance(name, str):
            raise ValueError("corrupt AMDGPU metadata: amdhsa.target is not text")
        symbols = self._descriptor_symbols(len(entries)) if entries else {}
        if missing := entries.keys() - symbols.keys():
            raise ValueError(f"the metadata names {min(missing)}, which has no kernel descriptor")
        found = [combine(k, self._descriptor(symbols[k], name), v) for k, v in entries.items()]
        if len(found) == 1 and any(
            s.find(_TRITON) is not None for s in self.contents(".debug_str")
        ):
            return [replace(found[0], from_triton=True)]
        return found

    def _metadata(self) -> list[Any]:
        documents = []
        for section in self._of_type("SHT_NOTE"):
            if section["sh_size"] > MAX_METADATA:
                raise ValueError(f"the metadata is over the limit of {MAX_METADATA >> 20} MiB")
            with _parsing("AMDGPU metadata"):
                documents += [
                    msgpack.unpackb(note["n_descdata"], object_hook=_without_arguments)
                    for note in section.iter_notes()
                    if note["n_name"] == "AMDGPU" and note["n_type"] == _NT_AMDGPU_METADATA
                ]
        if not documents:
            raise ValueError("the code object has no AMDGPU metadata note")
        return documents

    def _descriptor_symbols(self, wanted: int) -> dict[str, Any]:
        symbols: dict[str, Any] = {}
        # .dynsym is the shorter table, and where it exists it usually has them all.
        for table in [*self._of_type("SHT_DYNSYM"), *self._of_type("SHT_SYMTAB")]:
            with _parsing("ELF symbol table"):
                symbols |= {s.name[:-3]: s for s in table.iter_symbols() if s.name.endswith(".kd")}
            if len(symbols) >= wanted:
                break
        return symbols

    def _descriptor(self, symbol: Any, target_name: str) -> Descriptor:
        if symbol["st_shndx"] not in range(len(self._sections)):
            raise ValueError(f"the symbol {symbol.name} lies in no section")
        section = self._sections[symbol["st_shndx"]]
        # In an unlinked object a symbol's value is already relative to its section.
        base = 0 if self._elf["e_type"] == "ET_REL" else section["sh_addr"]
        data = self._content(section).exactly(
            symbol["st_value"] - base, _DESCRIPTOR.size, symbol.name
        )
        lds, scratch, rsrc1, properties = _DESCRIPTOR.unpack(data)
        target = target_in_mode(target_name, bool(properties >> 10 & 1), bool(rsrc1 >> 29 & 1))
        vgprs = ((rsrc1 & 0x3F) + 1) * vgpr_block(target)
        sgprs = ((rsrc1 >> 6 & 0xF) + 1) * SGPR_BLOCK if target.sgpr_file else None
        return Descriptor(target, vgprs, sgprs, lds, scratch)


def _without_arguments(mapping: dict[str, Any]) -> dict[str, Any]:
    # They are most of the metadata, and of no use here.
    mapping.pop(".args", None)
    return mapping
