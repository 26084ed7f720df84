"""Record one LLVM release's answers: python -m oracle.record RELEASE DIR [RANDOM_ROWS]."""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import occsweep
from oracle.backend import Llvm, Subtarget

HUGE = 2**31 - 1


def subjects(release):
    """Every target, and some with dynamic VGPRs or without the trap handler."""
    yield from occsweep.targets(llvm=release)
    for name in ("gfx600", "gfx700", "gfx802", "gfx900", "gfx90a", "gfx1100"):
        yield occsweep.target(name, trap_handler=False, llvm=release)
    for each in occsweep.targets(llvm=release):
        if each.processor in ("gfx1200", "gfx1250", "gfx1310"):
            for block in (16, 32):
                yield occsweep.target(each, dynamic_vgpr_block_size=block)


def subtarget(llvm, target):
    features = [f"+wavefrontsize{target.wave_size}"]
    features += ["+cumode"] * target.cu_mode + ["-trap-handler"] * (not target.trap_handler)
    return Subtarget(llvm, target.processor, ",".join(features), target.dynamic_vgpr_block_size)


def around(values, lowest):
    return np.unique(np.clip(np.add.outer(values, [-1, 0, 1]), lowest, HUGE))


def inputs(target, random_rows):
    """Each axis on all its boundaries with the others slack, then random mixtures."""
    slots, pool, granule = target.max_waves * target.simds, target.lds_pool, target.lds_granule
    shares = pool // np.arange(1, slots + 2)
    edges = {
        "wg_size": around([*range(0, (slots + 3) * target.wave_size, target.wave_size), HUGE], 1),
        "vgprs": around([*range(0, target.vgpr_file + 33, target.vgpr_granule), HUGE], -1),
        "sgprs": around([*range(0, 132, 4), 256, 384, 400, 800, HUGE], -1),
        "lds": around([0, *shares // granule * granule, target.lds_per_workgroup, HUGE], 0),
    }
    slack = {"wg_size": target.wave_size, "vgprs": -1, "sgprs": -1, "lds": 0}
    pieces = [
        {key: values if key == axis else np.full(len(values), slack[key]) for key in slack}
        for axis, values in edges.items()
    ]
    rng = np.random.default_rng(2026)
    tops = {"wg_size": 1024, "vgprs": target.vgpr_addressable, "sgprs": 108, "lds": pool}
    mixed = {}
    for key, top in tops.items():
        # Cubing favours small values, where no single resource hides the others.
        anywhere = (rng.random(random_rows) ** (1 if key == "wg_size" else 3) * top).astype(int) + 1
        choices = [rng.choice(edges[key], random_rows), slack[key], anywhere, anywhere]
        mixed[key] = np.choose(rng.integers(0, 4, random_rows), choices)
    rows = {key: np.concatenate([piece[key] for piece in [*pieces, mixed]]) for key in slack}
    rows["wg_min"] = rows["wg_size"].copy()
    ranged = slice(-(random_rows // 2), None)
    rows["wg_min"][ranged] = rng.integers(1, np.minimum(rows["wg_size"][ranged], 1100) + 1)
    return rows


def occupancy_rows(gpu, target, random_rows):
    rows = inputs(target, random_rows)
    answers = gpu.evaluate(
        rows["wg_min"], rows["wg_size"], rows["vgprs"], rows["sgprs"], rows["lds"]
    )
    for hint in ("next_lds", "next_wg_size"):
        answers[f"llvm_{hint}"] = answers.pop(hint)
    return {key: pa.array(v, pa.int32(), mask=v < 0) for key, v in (rows | answers).items()}


def limit_rows(gpu, target, _):
    levels = range(target.max_waves, 0, -1)
    block = target.dynamic_vgpr_block_size
    return {
        "occupancy": list(levels),
        "min_vgprs": [gpu.isa("getMinNumVGPRs", n, block) for n in levels],
        "max_vgprs": [gpu.isa("getMaxNumVGPRs", n, block) for n in levels],
        "min_sgprs": [gpu.isa("getMinNumSGPRs", n) for n in levels],
        "max_sgprs": [gpu.isa("getMaxNumSGPRs", n, True) for n in levels],
    }


def request_rows(gpu, target, _):
    rng = np.random.default_rng(2026)
    rows = []
    for _ in range(100):
        wg_size = int(rng.choice([64, 128, 256, 320, 512, 1024]))
        wg_min = int(rng.choice([1, wg_size]))
        lds = int(rng.random() ** 4 * target.lds_per_workgroup)
        least, most = (int(n) for n in rng.integers(0, target.max_waves + 2, 2))
        most = None if rng.random() < 0.3 else most
        request = str(least) if most is None else f"{least},{most}"
        rows.append(
            (wg_min, wg_size, lds, least, most, *gpu.waves_per_eu(request, (wg_min, wg_size), lds))
        )
    names = "wg_min wg_size lds waves_per_eu_min waves_per_eu_max target_waves_min target_waves_max"
    return dict(zip(names.split(), zip(*rows, strict=True), strict=True))


def record(release, folder, random_rows=800):
    llvm = Llvm(release)
    llvm.address = cache(llvm.address)
    gpus = [(subtarget(llvm, target), target) for target in subjects(release)]
    for kind, rows_of in (
        ("rows", occupancy_rows),
        ("limits", limit_rows),
        ("requests", request_rows),
    ):
        tables = []
        for gpu, target in gpus:
            table = pa.table(rows_of(gpu, target, random_rows))
            tables.append(table.append_column("target", pa.repeat(target.name, len(table))))
        pq.write_table(
            pa.concat_tables(tables),
            Path(folder) / f"llvm{release}-{kind}.parquet",
            compression="zstd",
            compression_level=19 if random_rows < 1000 else 1,
            use_dictionary=["target"],
            max_rows_per_page=1 << 20,
        )


if __name__ == "__main__":
    record(int(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
