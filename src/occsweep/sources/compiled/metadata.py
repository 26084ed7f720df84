"""Code object metadata as YAML: in assembly, or as llvm-readelf and llvm-readobj print notes."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from occsweep.sources.compiled.choice import Choice, features_in, processor_in, target_in_mode
from occsweep.sources.compiled.record import Compiled, Descriptor, combine, count, kernel_entries
from occsweep.sources.window import Marker

MAX_YAML_DEPTH = 32
MARKER = Marker((b"amdhsa.kernels:",), re.compile(rb"(?m)^\W*?amdhsa\.kernels:\s*\n\s*- +\."))

_START = re.compile(r"( *)amdhsa\.kernels:\s*$")
_COUNTS = (".vgpr_count", ".sgpr_count", ".group_segment_fixed_size", ".private_segment_fixed_size")


def parse_yaml(text: str) -> Any:
    """The first document, with each scalar as text. The C loader would recurse without a limit."""
    import yaml  # slow to import, and code objects do not need it

    levels: list[list[Any]] = [[]]  # the items so far of each open collection
    anchors: dict[str | None, Any] = {}
    names: list[str | None] = []
    try:
        for event in yaml.parse(text, yaml.CBaseLoader):
            if isinstance(event, yaml.ScalarEvent):
                levels[-1].append(event.value)
                anchors[event.anchor] = event.value
            elif isinstance(event, yaml.CollectionStartEvent):
                levels.append([])
                names.append(event.anchor)
                if len(names) > MAX_YAML_DEPTH:
                    raise ValueError(f"the metadata is nested more than {MAX_YAML_DEPTH} deep")
            elif isinstance(event, yaml.CollectionEndEvent):
                items: Any = levels.pop()
                if isinstance(event, yaml.MappingEndEvent):
                    items = dict(zip(items[::2], items[1::2], strict=True))
                levels[-1].append(items)
                anchors[names.pop()] = items
            elif isinstance(event, yaml.AliasEvent):
                levels[-1].append(anchors[event.anchor])
    except (yaml.YAMLError, KeyError, TypeError) as error:
        raise ValueError(f"the metadata is not YAML: {' '.join(str(error).split())}") from None
    return next(filter(None, levels[0]), None)


def read_metadata(lines: Iterable[str], choice: Choice) -> Iterator[Compiled]:
    """Each list of kernels in a text, with the lines and keys that follow it."""
    blocks: list[list[str]] = []
    indent = None
    for line in (each.replace("\xa0", " ").rstrip() for each in lines):
        if start := _START.match(line):
            indent = start[1]
            blocks.append([line])
        elif indent is not None and line.startswith((f"{indent} ", f"{indent}- ", f"{indent}amd")):
            blocks[-1].append(line)
        elif line:
            indent = None
    if not blocks:
        raise ValueError("remove the text before each line of the metadata")
    for block in blocks:
        yield from without_descriptors(parse_yaml("\n".join(block)), choice)


def without_descriptors(document: Any, choice: Choice, named: Any = None) -> Iterator[Compiled]:
    """Metadata has the counts that are used. Only the descriptor shows how they are padded."""
    entries = kernel_entries(document)
    named = named or document.get("amdhsa.target")
    if not named:
        default = choice.unnamed("the metadata")
        named = default.base or default.name
    elif not choice.takes(str(named)):
        return
    for name, entry in entries.items():
        if missing := [key for key in (*_COUNTS, ".wavefront_size") if key not in entry]:
            raise ValueError(f"the metadata of {name} is cut off, and lacks {missing[0]}")
        vgprs, sgprs, lds, scratch = (count(entry[key], f"{key} of {name}") for key in _COUNTS)
        usual = "0" if choice.gpu and choice.gpu.cu_mode else "1"
        wgp_mode = entry.get(".workgroup_processor_mode", usual) not in ("0", "false")
        target = target_in_mode(str(named), entry[".wavefront_size"] == "32", wgp_mode, choice.gpu)
        build = processor_in(str(named)), features_in(str(named))
        found = combine(name, Descriptor(target, *build, vgprs, None, sgprs, lds, scratch), entry)
        yield found._replace(padded=None, open_registers=True)
