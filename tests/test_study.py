"""`study`, against a plain Python loop."""

import shutil
from itertools import product

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import occsweep
import slow
from support import SAMPLES

OBJECT = SAMPLES / "gfx942.hsaco"
KERNELS = st.lists(
    st.fixed_dictionaries(
        {
            "target": st.sampled_from(["gfx942", "gfx942", "gfx1100", "gfx1100-w64"]),
            "wg_size": st.sampled_from([64, 256, 320, 1024]),
            "vgprs": st.integers(1, 300),
            "sgprs": st.integers(1, 108),
            "lds": st.integers(0, 70000),
        }
    ),
    min_size=1,
    max_size=12,
)
VARY = st.fixed_dictionaries(
    {},
    optional={
        "lds_pool": st.just([32768, 131072]),
        "vgpr_file": st.just([1536, 2048]),
        "barriers": st.just([2, 16]),
    },
)


def resident(target, kernel):
    inputs = {key: kernel[key] for key in ("wg_size", "vgprs", "sgprs", "lds")}
    return slow.occupancy(target, **inputs)["resident_occupancy"]


@settings(max_examples=60)
@given(KERNELS, VARY, st.sampled_from([None, "gfx950"]))
def test_a_study_equals_python(kernels, vary, moved):
    expected, each_kernel = {}, []
    for name in {moved or kernel["target"] for kernel in kernels}:
        own = [kernel for kernel in kernels if (moved or kernel["target"]) == name]
        before = [resident(occsweep.target(kernel["target"]), kernel) for kernel in own]
        for facts in product(*vary.values()):
            chip = occsweep.what_if(name, "x", **dict(zip(vary, facts, strict=True)))
            after = [resident(chip, kernel) for kernel in own]
            each_kernel += [(name, *facts, *pair) for pair in zip(after, before, strict=True)]
            expected[name, *facts] = {
                "kernels": len(own),
                "mean_resident_occupancy": sum(after) / len(own),
                "gained": sum(map(int.__gt__, after, before)),
                "lost": sum(map(int.__lt__, after, before)),
                "unlaunchable": after.count(0),
                "baseline_resident_occupancy": sum(before) / len(own),
                "unknown": None,
            }
    table = pa.Table.from_pylist(kernels)
    rows = occsweep.study(table, target=moved, vary=vary).to_pylist()
    assert {tuple(map(row.pop, ["target", *vary])): row for row in rows} == expected
    rows = occsweep.study(table, target=moved, vary=vary, per_kernel=True)
    rows = rows.select(["target", *vary, "resident_occupancy", "baseline_resident_occupancy"])
    assert sorted(tuple(row.values()) for row in rows.to_pylist()) == sorted(each_kernel)


def figures(*sources, **options):
    rows = occsweep.study(*sources, per_kernel=True, **options).to_pylist()
    return {row["kernel"]: row["resident_occupancy"] for row in rows}


@pytest.mark.parametrize("saved", [None, "csv", "parquet"])
def test_padding_for_the_old_chip_is_taken_off(cli, tmp_path, saved):
    # `tile` has 128 threads and 8252 bytes of LDS, for which clang padded it to 97 VGPRs.
    source = OBJECT
    if saved:
        source = tmp_path / f"kernels.{saved}"
        cli("inspect", OBJECT, "-o", source)
    assert figures(source)["tile"] == 4
    assert figures(source, target="gfx950")["tile"] == 8
    assert figures(source, target="gfx950", padded=True)["tile"] == 4
    assert figures(source, target="gfx950")["accumulators"] == 3
    assert figures(source, target="gfx1100")["accumulators"] == 0  # which has no AGPRs


def test_which_kernels_are_studied(tmp_path):
    for name in ("gfx942.hsaco", "gfx908.hsaco", "gfx1100-w64-cu.hsaco"):
        shutil.copy(SAMPLES / name, tmp_path)

    def counts(**options):
        table = occsweep.study(tmp_path, **options)
        return dict(zip(table["target"].to_pylist(), table["kernels"].to_pylist(), strict=True))

    assert counts() == {"gfx1100-w64-cu": 5, "gfx908": 6, "gfx942": 6}
    assert counts(target="gfx950,gfx942") == {"gfx950": 6, "gfx942": 6}
    assert counts(target="gfx950") == {"gfx950": 17}
    assert counts(target="gfx1201", built_for="gfx1100") == {"gfx1201-w64-cu": 5}
    with pytest.raises(ValueError, match="no kernel was built for gfx90a, only for gfx1100-w64-cu"):
        counts(built_for="MI250X")


def test_a_source_that_names_no_target():
    log = SAMPLES / "gfx942.log"
    assert figures(log, target="gfx942", wg_size=256)["many_vgprs"] == 5
    assert figures(log, target="gfx908", built_for="gfx942", wg_size=256)["many_vgprs"] == 2
    with pytest.raises(ValueError, match="does not name its target"):
        occsweep.study(log)
    table = b"Regs;LDS\n96;16k\n"
    (row,) = occsweep.study(table, target="gfx942", column={"vgprs": "Regs"}).to_pylist()
    assert (row["mean_resident_occupancy"], row["unknown"]) == (5, "wg_size")


def test_a_release_changes_only_the_compilers_figure():
    kernel = pa.table({"wg_size": [64], "vgprs": [8], "sgprs": [99], "lds": [0]})
    table = occsweep.study(kernel, target="gfx90a", vary={"llvm": [22, 24]})
    assert table["mean_occupancy"].to_pylist() == [8, 6]
    assert table["mean_resident_occupancy"].to_pylist() == [6, 6]


def test_the_command(cli, tmp_path):
    run = cli("study", OBJECT, "--vary", "vgpr_file=512,1024")
    assert "the registers that they use" in run.err
    assert "--padded keeps it" in run.err
    assert [line.split()[:8] for line in run.out.splitlines()[1:]] == [
        ["gfx942", "512", "6", "0", "0", "0", "5.67", "-"],
        ["gfx942", "1024", "6", "2", "0", "0", "7.00", "+24%"],
    ]
    (tmp_path / "spec.toml").write_text("[vary]\nvgpr_file = [512, 1024]\n")
    assert cli("study", OBJECT, tmp_path / "spec.toml").out == run.out
    (tmp_path / "spec.toml").write_text("lds = 8\n")
    assert "lds is for sweeps" in cli("study", OBJECT, tmp_path / "spec.toml").err


def test_refusals(cli, tmp_path):
    assert "is impossible" in cli("study", OBJECT, "--vary", "vgpr_file=256").err
    table = tmp_path / "in.csv"
    table.write_text("target,vgprs\n")
    assert "no kernels to study" in cli("study", table).err
    assert "never overwritten" in cli("study", table, "-o", table).err
    assert "one or two facts in --vary" in cli("study", OBJECT, "-o", tmp_path / "x.png").err


def test_a_file_of_a_profiles_folder_is_never_overwritten(cli, tmp_path):
    (tmp_path / "7_kernel_trace.csv").write_text("Kernel_Name,Workgroup_Size,VGPR_Count\nk,64,8\n")
    (tmp_path / "7_agent_info.csv").write_text("Node_Id,Name\n1,gfx908\n")
    for path in sorted(tmp_path.iterdir()):
        assert "never overwritten" in cli("study", tmp_path, "-o", path).err
    assert cli("study", tmp_path, "-o", tmp_path / "findings.csv").status == 0
    assert "gfx908,1,10," in (tmp_path / "findings.csv").read_text()
