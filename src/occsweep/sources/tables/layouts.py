"""What a table's header tells of the profiler that wrote it, and so of its skews.

The sources are rocprofiler-sdk's generateCSV.cpp and data_views.sql, rocprofiler's tool.cpp and
file.cpp, and rocprof-compute's utils.py.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from occsweep.sources.tables.header import is_profilers, normal

# Only rocprof v1 has these. rocprof-compute renames some, and keeps `obj`.
_V1 = {"wgr", "grd", "fbar", "obj"}


class Layout(NamedTuple):
    # The VGPR and Accum columns are a profiler's reading of the kernel descriptor.
    has_descriptor_vgprs: bool
    has_descriptor_sgprs: bool
    has_accum: bool
    # rocprof v1 before `arch_vgpr`, whose one count is always the descriptor's field times 4.
    is_old_v1: bool
    # rocprof-compute filled Accum_VGPR with 0 where rocprofv3 gave none. Its header for rocprofv3
    # can be the very one of rocprofv2, so both get the doubts of the former.
    accum_may_be_filler: bool
    lds_is_rounded: bool
    lds_may_be_static: bool
    # The table is of a run, so a target's name does not imply its default wave size.
    is_profile: bool
    # rocprof-compute's Wave_Size is the GPU's default under rocprofv3, and not the kernel's.
    wave32_may_be_filler: bool


def layout_of(header: Sequence[str], used: Mapping[str, Sequence[int]]) -> Layout:
    names = set(map(normal, header))
    name = {key: normal(header[indices[0]]) for key, indices in used.items()}
    vgprs, agprs, lds = (name.get(key, "") for key in ("vgprs", "agprs", "lds"))
    is_v1, is_rocpd = bool(names & _V1), "guid" in names
    # People name their own columns "VGPR" and "LDS" too.
    is_descriptor = is_profilers("vgprs", vgprs) and (vgprs != "vgpr" or is_v1)
    is_descriptor &= not agprs or is_profilers("agprs", agprs)
    is_allocated = lds in ("lds_block_size", "lds_per_workgroup") and not is_rocpd
    return Layout(
        has_descriptor_vgprs=is_descriptor,
        has_descriptor_sgprs=is_profilers("sgprs", name.get("sgprs", "")),
        has_accum=bool(agprs),
        is_old_v1=is_descriptor and vgprs == "vgpr" and not agprs,
        accum_may_be_filler=agprs == "accum_vgpr" and not is_v1 and not is_rocpd,
        lds_is_rounded=is_allocated or (is_v1 and lds == "lds"),
        lds_may_be_static=is_allocated and not is_v1,
        is_profile=is_descriptor or is_profilers("lds", lds),
        wave32_may_be_filler=lds == "lds_per_workgroup" and "kernel_id" in names,
    )
