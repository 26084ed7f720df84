import csv
import hashlib
import json
import os
import random
import shutil
import struct
import subprocess
import warnings
import zlib

import pyarrow as pa
import pytest

import occsweep
from support import COMMAND, SAMPLES, read_csv

EXPECTED = read_csv(SAMPLES / "expected.csv")
TARGETS = sorted({row["target"] for row in EXPECTED})
BUNDLE = (SAMPLES / "bundle.hipfb").read_bytes()


def kernels(*paths, **options):
    rows = occsweep.inspect(*paths, **{"llvm": 23} | options).to_pylist()
    return {row["kernel"]: row for row in rows}


def figures(*paths):
    rows = occsweep.inspect(*paths, llvm=23).to_pylist()
    return sorted((r["target"], r["kernel"], r["wg_size"], r["lds"], r["occupancy"]) for r in rows)


def expected(*targets):
    return sorted(tuple(row.values()) for t in targets for row in EXPECTED if row["target"] == t)


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def compressed(version, method=1, data=BUNDLE, size=None):
    body = pa.compress(data, "zstd", asbytes=True) if method else zlib.compress(data)
    layout = {1: "<I", 2: "<II", 3: "<QQ"}[version]
    sizes = [16 + struct.calcsize(layout) + len(body), size or len(data)][version == 1 :]
    head = b"CCOB" + struct.pack("<HH", version, method) + struct.pack(layout, *sizes)
    return head + hashlib.md5(data).digest()[:8] + body


def host_elf(fatbin):
    """A minimal x86-64 object with a .hip_fatbin section."""
    names = b"\0.shstrtab\0.hip_fatbin\0"
    sections = [(0, 0, 0, 0), (1, 3, 256, len(names)), (11, 1, 256 + len(names), len(fatbin))]
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack(
        "<HHIQQQI6H", 1, 62, 1, 0, 0, 64, 0, 64, 0, 0, 64, 3, 1
    )
    table = b"".join(struct.pack("<II16xQQ24x", *section) for section in sections)
    return header + table + names + fatbin


@pytest.mark.parametrize("target", TARGETS)
def test_code_objects_and_assembly(target):
    binary, text = SAMPLES / f"{target}.hsaco", SAMPLES / f"{target}.s"
    assert figures(binary) == figures(text) == expected(target)
    assert occsweep.inspect(binary).drop_columns("file") == occsweep.inspect(text).drop_columns(
        "file"
    )


@pytest.mark.parametrize("name", ["bundle.hipfb", "bundle-compressed.hipfb"])
def test_bundles(name):
    assert figures(SAMPLES / name) == expected("gfx942", "gfx1100")


def test_many_bundles_of_every_kind_in_a_library(tmp_path):
    bundles = [
        compressed(1),
        BUNDLE,
        compressed(1, 0),
        compressed(2, 0),
        compressed(2),
        compressed(3),
    ]
    library = host_elf(b"".join(b + b"\0" * (4096 - len(b) % 4096) for b in bundles))
    assert figures(written(tmp_path / "no-suffix", library)) == expected(*["gfx942", "gfx1100"] * 6)

    members = [b"index", host_elf(BUNDLE), host_elf(b"")]
    archive = b"".join(
        b"%-48s%-10d`\n%s" % (b"m.o/", len(m), m) + b"\n" * (len(m) % 2) for m in members
    )
    assert figures(written(tmp_path / "lib.a", b"!<arch>\n" + archive)) == expected(
        "gfx942", "gfx1100"
    )


def test_unlinked_objects_and_formulas():
    # The figures that clang 14 and 22 printed for these.
    old = kernels(SAMPLES / "gfx1030-v3.obj")
    assert {row["target"] for row in old.values()} == {"gfx1030"}
    assert (old["copy"]["occupancy"], old["many_vgprs"]["occupancy"]) == (16, 10)
    for name in ("calls-v5.obj", "calls.s"):
        rows = kernels(SAMPLES / name, llvm=22)
        assert [(row["vgprs"], row["occupancy"]) for row in rows.values()] == [(71, 7), (71, 7)]


def test_the_descriptor_outranks_the_metadata():
    rows = kernels(SAMPLES / "gfx942.hsaco")
    assert [rows["capped"][key] for key in ("vgprs", "occupancy", "padded")] == [97, 4, True]
    assert rows["copy"]["padded"] is False


def test_agprs_count_once():
    row = kernels(SAMPLES / "gfx942.hsaco")["accumulators"]
    assert (row["vgprs"], row["agprs"], row["occupancy"]) == (8, 128, 3)


def test_a_bound_is_not_the_launch_size(cli):
    row = kernels(SAMPLES / "calls.s")["calls_in"]
    assert (row["wg_min"], row["wg_size"], row["wg_size_source"]) == (1, 256, "bound")
    assert "residency is for N threads" in cli("inspect", SAMPLES / "calls.s").out
    row = kernels(SAMPLES / "calls.s", wg_size=128, dynamic_lds=16384)["calls_in"]
    assert [row[key] for key in ("wg_min", "wg_size_source", "lds", "workgroups")] == [
        128,
        "launch",
        16384,
        4,
    ]
    with pytest.warns(UserWarning, match="compiled for at most 256 threads, not 512"):
        kernels(SAMPLES / "calls.s", wg_size=512)


TENSILE = """\
/* .amdhsa_kernel in_a_comment
   .end_amdhsa_kernel */
.amdgcn_target "amdgcn-amd-amdhsa--{target}"
.set vgprValuC, 0x20
.set vgprValuC, vgprValuC + 2 * 8 | 2  // 50
lds_bytes = 1 << 14
.macro MAC
  .set inner, 7
.endm
.amdhsa_kernel {name}
  .amdhsa_next_free_vgpr {vgprs} // vgprs
  .amdhsa_next_free_sgpr 102 // sgprs
  .amdhsa_shared_vgpr_count 0
  .amdhsa_group_segment_fixed_size lds_bytes ; lds
.end_amdhsa_kernel
.set vgprValuC, 1
.amdgpu_metadata
---
custom.config: {{InternalSupportParams: {{KernArgsVersion: 2}}}}
amdhsa.kernels:
  - .name: other
    .symbol: {symbol}
    .args: [{{.name: A, .size: 8}}]
    .max_flat_workgroup_size:    256
    .sgpr_count:                 112
...
.end_amdgpu_metadata
"""


def tensile(path, name="Cijk", target="gfx942", vgprs="vgprValuC"):
    symbol = json.dumps(name.strip('"') + ".kd")
    return written(path, TENSILE.format(name=name, symbol=symbol, target=target, vgprs=vgprs))


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_hand_written_assembly(tmp_path, target):
    row = kernels(tensile(tmp_path / "k.txt", target=target))["Cijk"]
    assert [row[key] for key in ("vgprs", "lds", "sgprs", "launchable")] == [50, 16384, 108, True]


@pytest.mark.parametrize(
    ("vgprs", "message"),
    [
        ("inner", "set inside a macro"),
        (".amdgcn.next_free_vgpr", "not defined"),
        ("(" * 5000, "nested too deeply"),
        ("1/0", "malformed"),
        ("1 << 63 << 63", "overflows"),
        ("-1", "not a count"),
    ],
    ids=lambda text: text[:20],
)
def test_expressions_that_cannot_be_known(tmp_path, vgprs, message):
    with pytest.raises(ValueError, match=message):
        kernels(tensile(tmp_path / "k.s", vgprs=vgprs))


@pytest.mark.parametrize("target", TARGETS)
def test_remarks_keep_the_compilers_figure(target):
    rows = kernels(SAMPLES / f"{target}.log", target=target)
    printed = {kernel: waves for _, kernel, _, _, waves in expected(target)}
    assert {k: row["reported_occupancy"] for k, row in rows.items()} == printed
    assert {k: row["occupancy"] for k, row in rows.items()} == printed
    assert all(0 < row["resident_occupancy"] <= row["occupancy"] for row in rows.values())
    assert (
        kernels(SAMPLES / f"{target}.log", target=target, wg_size=256)["capped"][
            "resident_occupancy"
        ]
        <= printed["capped"]
    )


def test_a_noisy_parallel_coloured_log_on_stdin(tmp_path):
    lines = (SAMPLES / "gfx942.log").read_text().replace("TotalSGPRs", "SGPRs").splitlines()
    first = [
        f"12:00:{n} \x1b[1m{line}".replace("remark: ", "\x1b[0;34mremark: \x1b[0m")
        for n, line in enumerate(lines)
    ]
    second = [line.replace("kernels.cl", "b.cl").replace("Name: ", "Name: b_") for line in lines]
    log = "".join(f"{a}\r\n[ 5%] caf\xe9\n{b}\n" for a, b in zip(first, second, strict=True))
    command = [*COMMAND, "inspect", "--target=gfx942", "-o", tmp_path / "out.json"]
    subprocess.run(command, input=log.encode("latin-1"), check=True)
    found = {
        row["kernel"]: row["occupancy"] for row in json.loads((tmp_path / "out.json").read_text())
    }
    assert found == {prefix + row[1]: row[4] for row in expected("gfx942") for prefix in ("", "b_")}


def test_remarks_with_formulas_spoil_only_their_kernel():
    problems = []
    assert list(kernels(SAMPLES / "calls.log", target="gfx90a", on_error=problems.append)) == [
        "calls_in"
    ]
    assert "formulas for calls_out" in str(*problems)


def test_a_triton_cache(tmp_path):
    entry = tmp_path / "HASH"
    entry.mkdir()
    shutil.copy(SAMPLES / "calls-v5.obj", entry / "k.hsaco")
    text = written(entry / "k.amdgcn", (SAMPLES / "calls.s").read_text() + '\t.asciz\t"triton"\n')
    written(entry / "__grp__k.json", "{}")
    launch = written(
        entry / "k.json", json.dumps({"shared": 32768, "num_warps": 2, "warp_size": 64})
    )
    for path in (tmp_path, text, launch):
        rows = occsweep.inspect(path).select(["wg_min", "wg_size", "lds", "occupancy"]).to_pylist()
        assert rows == [{"wg_min": 128, "wg_size": 128, "lds": 32768, "occupancy": 1}] * 2
    written(launch, '{"shared": 327')
    with pytest.raises(ValueError, match=r"k\.json beside it is cut off"):
        occsweep.inspect(tmp_path)
    launch.unlink()
    with pytest.warns(UserWarning, match="is not counted"):
        occsweep.inspect(text)
    assert occsweep.inspect(text, dynamic_lds=5)["lds"].to_pylist() == [5, 5]


def test_folders_are_walked(tmp_path):
    (tmp_path / "deep").mkdir()
    shutil.copy(SAMPLES / "gfx908.hsaco", tmp_path / "deep" / "lib.so.1")
    (tmp_path / "lib.so").symlink_to(tmp_path / "deep" / "lib.so.1")
    (tmp_path / "loop").symlink_to(tmp_path)
    shutil.copy(SAMPLES / "kernels.cl", tmp_path)
    shutil.copy(SAMPLES / "gfx942.log", tmp_path)
    with pytest.warns(UserWarning, match="give `target=`"):
        assert figures(tmp_path) == expected("gfx908")


def test_a_what_if_target_stands_in_for_its_base():
    rows = kernels(
        SAMPLES / "gfx942.hsaco",
        target=occsweep.what_if("gfx942", "wide", vgpr_file=768),
        llvm=None,
    )
    assert (rows["many_vgprs"]["target"], rows["many_vgprs"]["occupancy"]) == ("wide", 8)


def test_the_table_and_the_gate(cli):
    run = cli("inspect", SAMPLES / "gfx942.hsaco", "--min-occupancy", 3)
    first = run.out.splitlines()[1]
    assert run.status == 0
    assert first.endswith("accumulators")
    assert "VGPRs <= 128" in first
    run = cli("inspect", SAMPLES / "gfx942.hsaco", "--min-occupancy", 4)
    assert run.status == 1
    assert "below 4 for 1 of 6 kernels" in run.err


BAD = {
    "empty": (b"", "is empty"),
    "foreign": (b"%PDF-1.7\0", "not a code object"),
    "cut object": ((SAMPLES / "gfx942.hsaco").read_bytes()[:5000], "cut off"),
    "cut bundle": (BUNDLE[:3000], "cut off"),
    "cut compressed": (compressed(3)[:900], "cut off"),
    "cut assembly": ((SAMPLES / "gfx942.s").read_bytes()[:9000], "cut off"),
    "cut log": ((SAMPLES / "gfx942.log").read_bytes()[:500], "cut off"),
    "endless entries": (BUNDLE[:24] + b"\xff" * 8 + BUNDLE[32:], "entries"),
    "bomb": (compressed(3, size=1 << 60), "over the limit of 4 GiB"),
    "short": (compressed(3, size=1 << 30), "decompresses to"),
    "wrong hash": (compressed(3)[:24] + bytes(8) + compressed(3)[32:], "hash"),
    "not a bundle": (compressed(2, data=bytes(1 << 22)), "not an offload bundle"),
    "host only": (host_elf(b""), "holds no AMDGPU kernels"),
    "deep metadata": (
        b'.amdgcn_target "gfx942"\n.amdgpu_metadata\n' + b"- " * 99999 + b"\n.end_amdgpu_metadata",
        "nested",
    ),
    "missing": (None, "No such file"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_named_and_the_rest_reported(cli, tmp_path, case):
    content, cause = BAD[case]
    path = tmp_path / "input" if content is None else written(tmp_path / "input", content)
    run = cli("inspect", path, SAMPLES / "gfx908.hsaco", "--target=gfx942")
    assert (run.status, run.err.count("\n")) == (1, 1)
    assert run.err.startswith(f"occsweep: error: {path}: ")
    assert cause in run.err
    assert "accumulators" in run.out


def test_the_input_is_never_overwritten(cli, tmp_path):
    path = written(tmp_path / "kernels.csv", BUNDLE)
    for source in (path, tmp_path):
        assert "never overwritten" in cli("inspect", source, "-o", path).err
    assert path.read_bytes() == BUNDLE


def test_names_stay_text(cli, tmp_path):
    name = "=cmd(1)\x1b[2J"
    path = tensile(tmp_path / "k.s", name=f'"{name}"')
    assert list(kernels(path)) == [name]
    assert "=cmd(1)\\x1b[2J" in cli("inspect", path).out
    cli("inspect", path, "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        assert next(csv.DictReader(file))["kernel"] == "'=cmd(1)\\x1b[2J"


@pytest.mark.parametrize(
    "name",
    [
        "gfx942.hsaco",
        "gfx1030-v3.obj",
        "bundle.hipfb",
        "bundle-compressed.hipfb",
        "calls.s",
        "gfx908.log",
    ],
)
def test_mutations_never_escape(tmp_path, name):
    original, rng = (SAMPLES / name).read_bytes(), random.Random(name)
    outcomes = set()
    for _ in range(int(os.environ.get("OCCSWEEP_MUTATIONS", "250"))):
        data = bytearray(original)
        for _ in range(rng.choice([1, 1, 3, 20])):
            # Headers lie at both ends.
            at = rng.choice([rng.randrange(300), rng.randrange(len(data)), -9 - rng.randrange(900)])
            patch = rng.choice([rng.randbytes(1), b"\0", b"\xff" * 4, b"\xff" * 7 + b"\x7f"])
            data[at : at + len(patch)] = patch
        data = data[: rng.randrange(len(data))] if rng.random() < 0.1 else data
        problems = []
        path = written(tmp_path / "mutant", bytes(data))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            table = occsweep.inspect(path, target="gfx908", on_error=problems.append)
        assert problems or len(table)
        assert all(str(problem).startswith(str(path)) for problem in problems)
        outcomes.add(bool(problems))
    assert True in outcomes
