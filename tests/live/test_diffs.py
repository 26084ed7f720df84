"""`diff` on what a real clang 22 and a real Triton build."""

import random
import re
import runpy

import pytest
from test_compilers import GPUS, build, by_kernel, random_kernels, run
from test_hidden_lds import CLANG

import occsweep
import slow
from support import SAMPLES

KEYS = {"VGPRs": "vgprs", "LDS": "lds", "waves-per-eu": "waves_per_eu", "workgroup": "wg_size"}


@pytest.mark.parametrize(("target", "step"), [("gfx90a", 1), ("gfx942", 1), ("gfx1100", 2)])
def test_two_builds_of_one_source(cli, tmp_path, target, step):
    """`step` is the waves per SIMD of one workgroup, to which residency rounds clang's figure."""
    printed = {}
    for name, value in (("old", 0), ("new", 1)):
        flags = [
            "-O2",
            "-nogpulib",
            "-nogpuinc",
            f"--offload-arch={target}",
            f"-DNEW={value}",
            "-c",
        ]
        source = [SAMPLES / "diff" / "kernels.hip", "--cuda-device-only"]
        remarks = "-Rpass-analysis=kernel-resource-usage"
        log = run("clang-22", *flags, *source, remarks, "-o", f"{name}.o", cwd=tmp_path).stderr
        (tmp_path / f"{name}.log").write_text(log)
        pattern = r"(?s)Function Name: (\w+).*?SIMD\]: (\d+).*?VGPRs Spill: (\d+)"
        printed[name] = {
            k: (int(waves) // step * step, int(n)) for k, waves, n in re.findall(pattern, log)
        }
    old, new = printed.values()
    expected = {k: (old.get(k), new[k]) for k in new if old.get(k) != new[k]}
    assert len(expected) > 1
    for ends in ("o o", "log o", "o log", "log log"):
        paths = [
            tmp_path / f"{name}.{end}" for name, end in zip(printed, ends.split(), strict=True)
        ]
        rows = occsweep.diff(*paths, target=target, wg_size=256).to_pylist()
        assert rows[0]["name"] == "attention(float*)"
        assert {
            row["kernel"]: (
                row["old_resident_occupancy"]
                and (row["old_resident_occupancy"], row["old_vgpr_spills"]),
                (row["new_resident_occupancy"], row["new_vgpr_spills"]),
            )
            for row in rows
        } == expected
    assert cli("diff", tmp_path / "old.o", tmp_path / "new.o").status == 1
    assert cli("diff", tmp_path / "new.o", tmp_path / "new.log", "--target", target).status == 0


@pytest.mark.parametrize("target", GPUS)
def test_following_the_advice_wins_every_wave_back(target, tmp_path):
    old = random_kernels(target)
    new = dict(zip(old, reversed(old.values()), strict=True))
    objects = [build(kernels, target, tmp_path)[0].read_bytes() for kernels in (old, new)]
    padded = {name for name, row in by_kernel(objects[1]).items() if row["padded"]}
    changed, goals = {}, {}
    for row in occsweep.diff(*objects).to_pylist():
        assert row["cause"]
        if row["change"] == "worse":
            name = row["kernel"]
            # A request that adds no padding of its own cannot be seen, so cannot be named.
            unseen = {} if name in padded and not new[name]["lds"] else {"waves_per_eu": None}
            for index, option in enumerate(row["advice"].split(", or ")):
                parts = map(str.split, option.split(" and "))
                change = {KEYS[words[0]]: int(words[-1]) for words in parts}
                changed[f"{name}_{index}"] = new[name] | unseen | change
                goals[f"{name}_{index}"] = row["old_resident_occupancy"]
    after = by_kernel(build(changed, target, tmp_path)[0])
    assert len(after) > 10
    for name, row in after.items():
        assert row["resident_occupancy"] >= goals[name], changed[name]


SOFTMAX = """
import triton, triton.language as tl

@triton.jit
def kernel(data, N: tl.constexpr):
    places = tl.arange(0, N)
    x = tl.load(data + places)
    tl.store(data + places, {result})
"""


def test_two_caches_of_triton(tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    files = {}
    for name, result in (("old", "x + 1"), ("new", "tl.exp(x) / tl.sum(tl.exp(x)) + x")):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / name))
        (tmp_path / f"{name}.py").write_text(SOFTMAX.format(result=result))
        kernel = runpy.run_path(str(tmp_path / f"{name}.py"))["kernel"]
        for size in (256, 8192, 16384):
            source = ASTSource(kernel, {"data": "*fp32", "N": "constexpr"}, {"N": size})
            compiled = triton.compile(source, target=GPUTarget("hip", "gfx942", 64))
            files[name, size] = compiled.metadata_group["kernel.hsaco"]
    waves = {key: by_kernel(file)["kernel"]["resident_occupancy"] for key, file in files.items()}
    expected = {
        (files["old", size], files["new", size])
        for size in (256, 8192, 16384)
        if waves["new", size] != waves["old", size]
    }
    rows = occsweep.diff(tmp_path / "old", tmp_path / "new").to_pylist()
    assert len(expected) > 1
    assert {(row["old_file"], row["new_file"]) for row in rows} == expected


def random_side(rng):
    return {
        "is_bounded": rng.random() < 0.5,
        "vgprs": rng.choice([24, 24, 64, 72, 96, 128]),
        "lds": rng.choice([0, 0, 1024, 4096, 12288, 32768]),
        "kind": rng.choice(["static", "static", "dynamic", "dynamic, and listed"]),
        "parameters": rng.choice(["", "", ", int n"]),
    }


def hip_kernel(name, size, is_bounded, vgprs, lds, kind, parameters):
    """Dynamic LDS is listed in the metadata only if the kernel has hidden arguments."""
    bound = f", amdgpu_flat_work_group_size(1, {size})" * is_bounded
    tile = f"__attribute__((shared)) int t[{lds // 4}]"
    if kind != "static":
        tile = "extern __attribute__((shared)) int t[]"
    body = f"{tile}; t[d[0]] = d[1]; __builtin_amdgcn_s_barrier(); d[2] = t[d[3]];" if lds else ""
    body += "d[4] = __builtin_amdgcn_workgroup_size_x();" * kind.endswith("listed")
    return f"""__attribute__((global{bound})) void {name}(int *d{parameters}) {{
        {body} __asm volatile("" ::: "v{vgprs - 1}");
    }}\n"""


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_no_pair_passes_whose_real_launch_lost_waves(target, tmp_path):
    """Each kernel's real size and LDS are known here, and `diff` is told neither."""
    rng, chip = random.Random(target), occsweep.target(target)
    sizes = {f"k{index}": rng.choice([64, 128, 192, 256, 512]) for index in range(150)}
    old = {name: random_side(rng) for name in sizes}
    new = {
        name: side | dict(rng.sample(list(random_side(rng).items()), 2))
        for name, side in old.items()
    }
    waves = []
    for path, sides in (("old", old), ("new", new)):
        text = "".join(hip_kernel(name, sizes[name], **side) for name, side in sides.items())
        (tmp_path / "k.hip").write_text(text)
        run(*CLANG, f"--offload-arch={target}", "k.hip", "-o", path, "--save-temps", cwd=tmp_path)
        listing = next(tmp_path.glob("k-hip-*.s")).read_text()
        counts = re.findall(r"SGPRsForWavesPerEU: (\d+)\n; NumVGPRsForWavesPerEU: (\d+)", listing)
        waves.append(
            {
                name: slow.workgroups(chip, sizes[name], int(vgprs), int(sgprs), side["lds"])
                for (name, side), (sgprs, vgprs) in zip(sides.items(), counts, strict=True)
            }
        )
    rows = occsweep.diff(tmp_path / "old", tmp_path / "new").to_pylist()
    found = {row["name"].partition("(")[0]: row["change"] for row in rows}
    assert not {"added", "removed"} & set(found.values())
    lost = [name for name in sizes if waves[1][name] < waves[0][name]]
    assert len(lost) > 10
    for name in sizes:
        pair = old[name], new[name]
        is_dynamic = [side["lds"] and side["kind"] != "static" for side in pair]
        # No file shows that the host asks for more dynamic LDS than it did.
        if name in lost and not (all(is_dynamic) and pair[1]["lds"] > pair[0]["lds"]):
            assert found.get(name) in ("worse", "unclear"), pair
        if name not in lost and not any(is_dynamic) and any(s["is_bounded"] for s in pair):
            assert found.get(name) in (None, "better"), pair
