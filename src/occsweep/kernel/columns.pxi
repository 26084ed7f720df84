# The index of each column, checked by name against the records in columns.py.

cdef enum:
    WG_SIZE, WG_MIN, VGPRS, AGPRS, SGPRS, LDS, WAVES_PER_EU_MIN, WAVES_PER_EU_MAX, INPUT_COUNT

cdef enum:
    OCCUPANCY, OCCUPANCY_MIN, OCCUPANCY_WG_LDS, OCCUPANCY_VGPRS, OCCUPANCY_SGPRS, LIMITED_BY
    NEXT_VGPRS, NEXT_SGPRS, NEXT_LDS, NEXT_WG_SIZE, WORKGROUPS, RESIDENT_OCCUPANCY, LAUNCHABLE
    OCCUPANCY_WG_LDS_MIN, LLVM_NEXT_LDS, LLVM_NEXT_WG_SIZE, BEST_WG_SIZE, SPARE_VGPRS, SPARE_LDS
    RESIDENT_OCCUPANCY_MAX, BLOCKED_BY, RESIDENT_WAVES, CHIP_WORKGROUPS
    TARGET_WAVES_MIN, TARGET_WAVES_MAX, REQUEST_HONORED, FINAL_OCCUPANCY, REQUEST_MET, OUTPUT_COUNT

cdef dict INPUT_INDEX = {
    "wg_size": WG_SIZE,
    "wg_min": WG_MIN,
    "vgprs": VGPRS,
    "agprs": AGPRS,
    "sgprs": SGPRS,
    "lds": LDS,
    "waves_per_eu_min": WAVES_PER_EU_MIN,
    "waves_per_eu_max": WAVES_PER_EU_MAX,
}
cdef dict OUTPUT_INDEX = {
    "occupancy": OCCUPANCY,
    "occupancy_min": OCCUPANCY_MIN,
    "occupancy_wg_lds": OCCUPANCY_WG_LDS,
    "occupancy_vgprs": OCCUPANCY_VGPRS,
    "occupancy_sgprs": OCCUPANCY_SGPRS,
    "limited_by": LIMITED_BY,
    "next_vgprs": NEXT_VGPRS,
    "next_sgprs": NEXT_SGPRS,
    "next_lds": NEXT_LDS,
    "next_wg_size": NEXT_WG_SIZE,
    "workgroups": WORKGROUPS,
    "resident_occupancy": RESIDENT_OCCUPANCY,
    "launchable": LAUNCHABLE,
    "occupancy_wg_lds_min": OCCUPANCY_WG_LDS_MIN,
    "llvm_next_lds": LLVM_NEXT_LDS,
    "llvm_next_wg_size": LLVM_NEXT_WG_SIZE,
    "best_wg_size": BEST_WG_SIZE,
    "spare_vgprs": SPARE_VGPRS,
    "spare_lds": SPARE_LDS,
    "resident_occupancy_max": RESIDENT_OCCUPANCY_MAX,
    "blocked_by": BLOCKED_BY,
    "resident_waves": RESIDENT_WAVES,
    "chip_workgroups": CHIP_WORKGROUPS,
    "target_waves_min": TARGET_WAVES_MIN,
    "target_waves_max": TARGET_WAVES_MAX,
    "request_honored": REQUEST_HONORED,
    "final_occupancy": FINAL_OCCUPANCY,
    "request_met": REQUEST_MET,
}
assert INPUT_INDEX == {name: index for index, name in enumerate(INPUTS)}
assert OUTPUT_INDEX == {name: index for index, name in enumerate(OUTPUTS)}
assert (INPUT_COUNT, OUTPUT_COUNT) == (len(INPUTS), len(OUTPUTS))

cdef tuple INPUT_NAMES = tuple(INPUTS)
cdef tuple OUTPUT_RECORDS = tuple(OUTPUTS.values())


cdef inline int lowest_value(int column) noexcept nogil:
    return 1 if column == WG_SIZE or column == WG_MIN else 0


assert all([lowest_value(INPUT_INDEX[name]) == INPUTS[name].lowest for name in INPUTS])
