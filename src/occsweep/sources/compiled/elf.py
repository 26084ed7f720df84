"""ELF files: AMDGPU code objects (AMDGPUUsage, "ELF Code Object") and their hosts."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile

from occsweep import facts
from occsweep.facts import Target
from occsweep.sources.compiled.choice import Choice, features_in, processor_in, target_in_mode
from occsweep.sources.compiled.record import (
    SGPR_BLOCK,
    Descriptor,
    Found,
    combine,
    kernel_entries,
    vgpr_block,
    without_arguments,
)
from occsweep.sources.window import Window

MAGIC = b"\x7fELF"
MAX_METADATA = 256 << 20

_OSABI_AMDHSA = 64
_NT_AMDGPU_METADATA = 32
# LDS size, scratch size, compute_pgm_rsrc3, compute_pgm_rsrc1 and kernel code properties.
_DESCRIPTOR = struct.Struct("<II36xII4xH6x")
_SYMBOL = struct.Struct("<I2xHQ8x")  # the name, section and value of an Elf64_Sym
_TRITON = re.compile(rb"(?:^|\0)triton\0")
# Each feature's bits in e_flags, and the values of those bits that state a setting.
_FEATURES_V3 = {0x200: {0x200: ":sramecc+"}, 0x100: {0x100: ":xnack+"}}
_FEATURES = {
    0xC00: {0x800: ":sramecc-", 0xC00: ":sramecc+"},
    0x300: {0x200: ":xnack-", 0x300: ":xnack+"},
}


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
        self.is_device = self._elf["e_machine"] == "EM_AMDGPU"
        if self.is_device and not (count and self._elf["e_shentsize"]):
            raise ValueError("the code object has no section headers")
        table = window.part(
            self._elf["e_shoff"], count * self._elf["e_shentsize"], "the section table"
        )
        self._table_end = self._elf["e_shoff"] + table.size if table.size else 0

    @cached_property
    def _sections(self) -> list[Any]:
        with _parsing("ELF section table"):
            return list(self._elf.iter_sections()) if self._table_end else []

    @property
    def size(self) -> int:
        """How far it reaches into the window, which may go on past it."""
        stored = (section for section in self._sections if section["sh_type"] != "SHT_NOBITS")
        ends = [section["sh_offset"] + section["sh_size"] for section in stored]
        return max(self._table_end, *(end for end in ends if end <= self._window.size), 1)

    def named(self, name: str) -> list[Any]:
        """The sections of this name. Most hosts have none, and thousands of others to parse."""
        if not self._table_end or name.encode() not in self._section_names:
            return []
        return [section for section in self._sections if section.name == name]

    @cached_property
    def _section_names(self) -> bytes:
        with _parsing("ELF section table"):
            return self._content(self._elf.get_section(self._elf.get_shstrndx())).read()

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

    def kernels(self, choice: Choice) -> list[Found]:
        system, abi = self._window.exactly(7, 2, "the ELF header")
        flags = self._elf["e_flags"]
        layout = _FEATURES if abi + 2 > 3 else _FEATURES_V3
        features = "".join(settings.get(flags & bits, "") for bits, settings in layout.items())
        processor = facts.processor_of_elf_machine(flags & 0xFF)
        if processor and not choice.takes(processor + features):
            return []
        if system != _OSABI_AMDHSA or self._elf.elfclass != 64:
            raise ValueError("this AMDGPU code object is not for amdhsa, so has no descriptors")
        if not 3 <= abi + 2 <= 6:
            raise ValueError(f"code object version {abi + 2} is not supported, only 3 to 6")

        entries: dict[str, Any] = {}
        stated = None
        for metadata in self._metadata():
            entries |= kernel_entries(metadata)
            stated = metadata.get("amdhsa.target", stated)
        if not isinstance(stated, str | None):
            raise ValueError("corrupt AMDGPU metadata: amdhsa.target is not text")
        if not (stated or processor):
            raise ValueError(f"its ELF flags name an unknown processor, {flags & 0xFF:#x}")
        target_id = processor_in(stated or processor or "") + features
        if not processor and not choice.takes(target_id):
            return []

        descriptors = self._descriptors()
        if missing := entries.keys() - descriptors.keys():
            raise ValueError(f"the metadata names {min(missing)}, which has no kernel descriptor")
        entries |= {name: {} for name in descriptors if name not in entries}
        found = [
            combine(name, _descriptor(descriptors[name], target_id, choice.gpu), entry)
            for name, entry in entries.items()
        ]
        strings = self.named(".debug_str") if len(found) == 1 else []
        if any(self._content(section).find(_TRITON) is not None for section in strings):
            return [replace(found[0], has_dynamic_lds=True)]  # as all of Triton's LDS is
        return found

    def _metadata(self) -> list[Any]:
        documents = []
        for section in self._of_type("SHT_NOTE"):
            if section["sh_size"] > MAX_METADATA:
                raise ValueError(f"the metadata is over the limit of {MAX_METADATA >> 20} MiB")
            with _parsing("AMDGPU metadata"):
                documents += [
                    # Tensile's tuning notes have integer keys. Arguments are most of the bulk.
                    msgpack.unpackb(
                        note["n_descdata"], strict_map_key=False, object_hook=without_arguments
                    )
                    for note in section.iter_notes()
                    if note["n_name"] == "AMDGPU" and note["n_type"] == _NT_AMDGPU_METADATA
                ]
        return documents

    def _descriptors(self) -> dict[str, bytes]:
        """Each kernel's descriptor, by its symbol without `.kd`."""
        descriptors = {}
        for table in self._of_type("SHT_DYNSYM", "SHT_SYMTAB"):
            # Unpacked here, because pyelftools takes far longer over each symbol.
            names = self._content(self._section(table["sh_link"], "a symbol table's names")).read()
            symbols = self._content(table).read()
            whole = symbols[: len(symbols) - len(symbols) % _SYMBOL.size]
            for start, index, value in _SYMBOL.iter_unpack(whole):
                end = names.find(b"\0", start)
                if index == 0 or not names.endswith(b".kd", start, end):
                    continue
                name = names[start : end - 3].decode(errors="replace")
                if name not in descriptors:
                    section = self._section(index, name)
                    # In an unlinked object a symbol's value is already relative to its section.
                    base = 0 if self._elf["e_type"] == "ET_REL" else section["sh_addr"]
                    content = self._content(section)
                    descriptors[name] = content.exactly(value - base, _DESCRIPTOR.size, name)
        return descriptors

    def _section(self, index: int, what: str) -> Any:
        if index >= len(self._sections):
            raise ValueError(f"corrupt: no section holds {what}")
        return self._sections[index]


def _descriptor(data: bytes, target_id: str, gpu: Target | None) -> Descriptor:
    lds, scratch, rsrc3, rsrc1, properties = _DESCRIPTOR.unpack(data)
    target = target_in_mode(target_id, bool(properties >> 10 & 1), bool(rsrc1 >> 29 & 1), gpu)
    return Descriptor(
        target=target,
        built_for=processor_in(target_id),
        features=features_in(target_id),
        vgprs=((rsrc1 & 0x3F) + 1) * vgpr_block(target),
        accum_offset=((rsrc3 & 0x3F) + 1) * 4 if target.agprs == "unified" else None,
        sgprs=((rsrc1 >> 6 & 0xF) + 1) * SGPR_BLOCK if target.sgpr_file else None,
        lds=lds,
        scratch=scratch,
    )
