"""Compressed files and archives."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import tempfile
import zipfile

import pyarrow as pa
import pytest

import occsweep
from compiled_files import BUNDLE, FIELD, assembly, expected, figures, host_elf, kernels, written
from occsweep.sources import archives
from support import SAMPLES

OBJECT = (SAMPLES / "gfx908.hsaco").read_bytes()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def deb(members):
    parts = {"debian-binary": b"2.0\n", "data.tar.xz": lzma.compress(tarred(members))}
    return b"!<arch>\n" + b"".join(
        b"%-48s%-10d`\n%s" % (name.encode(), len(part), part) + b"\n" * (len(part) % 2)
        for name, part in parts.items()
    )


CODECS = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
ARCHIVES = {"whl": zipped, "tar": tarred, "tgz": lambda m: gzip.compress(tarred(m)), "deb": deb}


@pytest.mark.parametrize("suffix", CODECS)
def test_a_compressed_file(tmp_path, suffix):
    library = host_elf(BUNDLE)
    in_two_parts = CODECS[suffix](library[:999]) + CODECS[suffix](library[999:])
    path = written(tmp_path / f"lib.so.{suffix}", in_two_parts)
    written(tmp_path / f"notes.{suffix}", CODECS[suffix](b"no code"))
    assert figures(path) == figures(tmp_path) == expected("gfx942", "gfx1100")
    assert set(occsweep.inspect(path)["file"].to_pylist()) == {str(path)}
    table = CODECS[suffix](b"target,vgprs\ngfx942,96\n")
    assert occsweep.annotate(table)["occupancy"].to_pylist() == [5]


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_an_archive_leaves_nothing_behind(tmp_path, monkeypatch, suffix):
    (scratch := tmp_path / "scratch").mkdir()
    (folder := tmp_path / "build").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    members = {
        "pkg/a.py": b"print()",
        "pkg/k.co.gz": gzip.compress(OBJECT),
        "../../up.so": host_elf(BUNDLE),
        f"{tmp_path}/absolute.zip": zipped({"a": b"", "b.co": OBJECT}),
    }
    path = written(folder / f"pkg.{suffix}", ARCHIVES[suffix](members))
    assert figures(path) == figures(folder) == expected("gfx908", "gfx908", "gfx942", "gfx1100")
    names = occsweep.inspect(folder)["file"].to_pylist()
    assert all(name.startswith(f"{path}/") for name in names)
    assert any(name.endswith("/pkg/k.co.gz") for name in names)
    assert sorted(tmp_path.rglob("*")) == [folder, path, scratch]


@pytest.mark.parametrize("name", ["heavy.zip", "heavy.fatbin.zst"])
def test_the_gate_sees_packed_code(cli, tmp_path, name):
    written(tmp_path / name, (FIELD / name).read_bytes())
    written(tmp_path / "good.s", assembly("gfx942"))
    assert kernels(tmp_path)["heavy"]["resident_occupancy"] == 1
    assert "below 2 for 1 of 2" in cli("inspect", tmp_path, "--min-occupancy", 2).err


def test_files_in_an_archive_keep_their_neighbours():
    launch = json.dumps({"shared": 32768, "num_warps": 4, "warp_size": 64}).encode()
    cache = zipped({"c/k.amdgcn": assembly("gfx942"), "c/k.json": launch})
    assert kernels(cache)["k"]["resident_occupancy"] == 2
    trace = b"Kernel_Name,Workgroup_Size,VGPR_Count\nk,256,128\n"
    run = tarred({"r/7_kernel_trace.csv": trace, "r/7_agent_info.csv": b"Node_Id,Name\n1,gfx908\n"})
    assert occsweep.profile(run)["resident_occupancy"].to_pylist() == [2]


@pytest.mark.parametrize("suffix", ["whl", "tar", "tgz", "deb"])
@pytest.mark.parametrize("end", [700, 1024, 3000])
def test_an_archive_that_is_cut_off_is_an_error(tmp_path, suffix, end):
    whole = ARCHIVES[suffix]({"a.txt": b"text", "k.co": OBJECT, "b.so": host_elf(BUNDLE)})
    written(tmp_path / "good.co", OBJECT)
    written(tmp_path / "cut", whole[:end])
    with pytest.raises(ValueError, match=r"cut: (cannot unpack|cut off)"):
        figures(tmp_path)


def test_a_bad_member_is_named_and_the_rest_read():
    problems = []
    archive = zipped({"cut.co": OBJECT[:3000], "k.co": OBJECT})
    assert len(occsweep.inspect(archive, on_error=problems.append)) == 6
    assert [str(each).partition(": ")[0] for each in problems] == ["<bytes>/cut.co"]


def test_the_limits(monkeypatch):
    content = OBJECT
    for _ in range(archives.MAX_DEPTH):
        content = gzip.compress(content)
    assert figures(content) == expected("gfx908")
    with pytest.raises(ValueError, match="nested more than 8 deep"):
        figures(gzip.compress(content))
    monkeypatch.setattr(archives, "MAX_BYTES", 3 << 20)
    megabyte = gzip.compress(bytes(1 << 20))
    with pytest.raises(ValueError, match="over the limit of 3,145,728 bytes"):
        figures(zipped({str(number): megabyte for number in range(4)}))
