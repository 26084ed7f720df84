"""The C header, compiled strictly and with the sanitizers, against the kernel and brute force."""

import shutil
import subprocess

import numpy as np
import pytest

import occsweep
import slow
from occsweep.facts.releases import processors, read_rows
from support import HUGE, shapes

AXES = ("wg_size", "vgprs", "sgprs", "lds")
VALUES = ["occupancy", "workgroups"]
COMPILERS = ["cc -std=c99", "c++ -std=c++17 -x c++"]
STRICT = "-O1 -Wall -Wextra -Wconversion -Wshadow -pedantic -Werror"
SANITIZED = "-fsanitize=address,undefined -fno-sanitize-recover=all"
ODD = [
    occsweep.target("gfx1200-dvgpr32"),
    occsweep.target("gfx900-notrap"),
    occsweep.what_if(
        "gfx942", "odd", max_waves=3, vgpr_file=777, lds_granule=1000, lds_per_workgroup=30001
    ),
    occsweep.what_if("gfx942", "odd-w64", vgpr_file=768),
    occsweep.what_if("gfx1100", "prototype", lds_pool="256k"),
]

# With no argument, it prints the target that each line names. With a name, it reads five ints at
# a time and writes three. The allocation of each line lets the sanitizer see reads past its end.
PROGRAM = r"""
#include "every.h"
#include "odd.h"
#include "every.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
    char line[4096];
    int in[5];
    const occsweep_target *t = occsweep_find(count > 1 ? words[1] : NULL);
    while (count == 1 && fgets(line, sizeof line, stdin)) {
        char *name = (char *)calloc(strlen(line), 1);
        memcpy(name, line, strlen(line) - 1);
        t = occsweep_find(name);
        puts(t ? t->name : "none");
        free(name);
    }
    while (fread(in, sizeof in, 1, stdin) == 1) {
        const int out[] = {
            occsweep_occupancy(t, in[0], in[1], in[2], in[3]),
            occsweep_workgroups(t, in[0], in[1], in[2], in[3]),
            occsweep_best_wg_size(t, in[0], in[1], in[2], in[3], in[4]),
        };
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
"""

PER_TARGET_PROGRAM = """
#include <stdio.h>
#include "first.h"
#include "second.h"
#include "first.h"
int main(void) {
    int in[4];
    while (fread(in, sizeof in, 1, stdin) == 1) {
        const int out[] = {%s};
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
"""


def build(folder, compiler, source):
    if not shutil.which(compiler.split()[0]):
        pytest.skip("no such compiler")
    (folder / "main.c").write_text(source)
    command = f"{compiler} {STRICT} {SANITIZED} main.c -o main"
    subprocess.run(command.split(), cwd=folder, check=True)
    return folder / "main"


def answers(command, points):
    data = np.asarray(points, np.int32).tobytes()
    done = subprocess.run(command, input=data, capture_output=True, check=True)
    return np.frombuffer(done.stdout, np.int32).reshape(len(points), -1)


def found(program, names):
    text = "".join(f"{name}\n" for name in names)
    done = subprocess.run(program, input=text.encode(), capture_output=True, check=True)
    return dict(zip(names, done.stdout.decode().splitlines(), strict=True))


def points_near_steps(chosen, count):
    """Values on, beside and between the steps, and at both ends of an int."""
    rng = np.random.default_rng(0)
    shares = {
        t.lds_pool // k // g * g
        for t in chosen
        for k in range(1, 82)
        for g in (1, t.hardware.lds_granule)
    }
    edges = [
        range(0, 1100, 32),
        range(0, 1600, 4),
        [*range(0, 130, 2), 240, 384],
        [0, 30001, *shares],
    ]
    columns = []
    for edge in edges:
        near = np.add.outer([*edge, -HUGE, HUGE - 1], [-1, 0, 1]).ravel()
        anywhere = (rng.random(count) ** 2 * max(edge)).astype(int)
        columns.append(np.choose(rng.integers(0, 3, count), [rng.choice(near, count), anywhere, 1]))
    return np.stack(columns, 1).astype(np.int32)


def check_figures(target, points, figures):
    valid = (points >= [1, 0, 0, 0]).all(axis=1) & (points[:, 0] <= 1024)
    inputs = dict(zip(AXES, points[valid].T, strict=True))
    truth = occsweep.evaluate(target, **inputs, columns=VALUES)
    assert np.array_equal(figures[valid], np.stack(truth.columns, 1)), target.name
    assert not figures[~valid].any()


@pytest.fixture(scope="module", params=COMPILERS)
def program(request, tmp_path_factory):
    """Two headers that were written apart, and that share a target."""
    folder = tmp_path_factory.mktemp("header")
    occsweep.tables(format="c", out=folder / "every.h")
    occsweep.tables([*ODD, "gfx942"], format="c", out=folder / "odd.h")
    return build(folder, request.param, PROGRAM)


def test_each_target_gives_the_kernels_figures(program):
    every = [*occsweep.targets(), *ODD]
    points = points_near_steps(every, 4000)
    five = np.column_stack([points, np.zeros(len(points))])
    for target in every:
        check_figures(target, points, answers([program, target.name], five)[:, :2])


def test_each_name_leads_to_its_target(program):
    names = {t.name: t.name for t in [*occsweep.targets(), *ODD]}
    names |= {alias: name for name, row in processors().items() for alias in row["aliases"]}
    names |= {row["product"]: row["processor"] for row in read_rows("products.csv")}
    names |= {f"{t.name}:sramecc+:xnack-": t.name for t in occsweep.targets()}
    names |= {
        "gfx940": "gfx942",
        "gfx941:xnack+": "gfx942",
        "gfx90a:xnack-:sramecc-": "gfx90a",
        "gfx1010:xnack--w64": "gfx1010-w64",
        "gfx90a:sramecc+:xnack--w64": "gfx90a",
        "gfx1100-w32": "gfx1100",
        "gfx1100-cu-w64": "gfx1100-w64-cu",
        "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-": "gfx90a",
        "AMD Instinct MI300X": "gfx942",
        "AMD Radeon RX 7900 XTX": "gfx1100",
        "rx7900xtx-w64": "gfx1100-w64",
        "AMD Radeon AI PRO R9700": "gfx1201",
        "AMD Radeon(TM) 890M Graphics": "gfx1150",
        "Radeon Pro VII": "gfx906",
        "AMD Instinct MI250X / MI250": "gfx90a",
        " gfx942 ": "gfx942",
    }
    names |= {name.upper(): target for name, target in names.items()}
    assert found(program, names) == names


def test_an_unknown_name_leads_nowhere(program):
    names = [
        *"gfx gfx9 gfx90 gfx9420 gfx11000 xgfx942 gfx942-cu gfx942-w32 gfx1250-w64".split(),
        *"gfx1100-w32-w64 gfx1100-w6 gfx1100- gfx942: gfx942:xnack gfx942:fast+ :xnack+".split(),
        *"gfx942-notrap gfx1201-dvgpr32 amdgcn-amd-amdpal--gfx900 odd-cu MI300 sm_90 amd é".split(),
        "",
        "AMD Radeon Graphics",
        "gfx942" * 600,
    ]
    assert set(found(program, names).values()) == {"none"}
    assert not answers([program, "sm_90"], [[256, 8, 8, 0, 0]]).any()


def best_by_brute_force(target, max_wg_size, vgprs, sgprs, lds, lds_per_thread):
    if min(max_wg_size, vgprs, sgprs, lds, lds_per_thread) < 0:
        return 0
    threads = {
        size: size * slow.workgroups(target, size, vgprs, sgprs, lds + lds_per_thread * size)
        for size in range(target.wave_size, min(max_wg_size or 1024, 1024) + 1, target.wave_size)
    }
    most = max(threads.values(), default=0)
    return max(size for size in threads if threads[size] == most) if most else 0


def test_the_best_size_is_that_of_brute_force(program):
    rng = np.random.default_rng(1)
    usual = [(1100, [0, 1024, 256]), (300, [24]), (112, [32]), (40_000, [0]), (160, [0, 4])]
    extreme = [-HUGE - 1, -1, 0, 1, HUGE // 1024, HUGE // 1024 + 1, 1 << 22, 1 << 26, HUGE]
    columns = [
        np.choose(
            rng.choice(3, 500, p=[0.6, 0.32, 0.08]),
            [rng.integers(0, top, 500), rng.choice(common, 500), rng.choice(extreme, 500)],
        )
        for top, common in usual
    ]
    points = np.stack(columns, 1)
    for target in [*shapes(24), *ODD]:
        truth = [best_by_brute_force(target, *point) for point in points.tolist()]
        assert answers([program, target.name], points)[:, 2].tolist() == truth, target.name
        assert len(set(truth)) > 8


def test_the_best_size_for_fixed_lds_is_the_kernels(program):
    for target in shapes(24):
        points = np.abs(points_near_steps([target], 2000).clip(-HUGE))
        points[:, 0] = (points[:, 0] % (1024 // target.wave_size) + 1) * target.wave_size
        inputs = dict(zip(AXES, points.T, strict=True))
        truth = occsweep.evaluate(target, **inputs, columns="best_wg_size")[0].fill_null(0)
        five = np.column_stack([points, np.zeros(len(points))])
        assert answers([program, target.name], five)[:, 2].tolist() == truth.to_pylist()


@pytest.mark.parametrize(("compiler", "llvm"), [(COMPILERS[0], 24), (COMPILERS[1], 22)])
def test_the_functions_for_one_target(cli, tmp_path, compiler, llvm):
    chosen = shapes(llvm)
    if llvm == 24:
        chosen += ODD
    occsweep.tables(chosen, format="c", out=tmp_path / "first.h")
    second = occsweep.target("gfx1100-w64", llvm=llvm)
    assert (
        cli("tables", "--target", second, "--llvm", llvm, "-o", tmp_path / "second.h").status == 0
    )
    chosen.append(second)
    names = [f"occsweep_{t.name.replace('-', '_')}_{output}" for t in chosen for output in VALUES]
    calls = ", ".join(f"{name}(in[0], in[1], in[2], in[3])" for name in names)
    points = points_near_steps(chosen, 60_000)
    figures = answers(build(tmp_path, compiler, PER_TARGET_PROGRAM % calls), points)
    for index, target in enumerate(chosen):
        check_figures(target, points, figures[:, 2 * index : 2 * index + 2])


def test_it_needs_no_library_and_keeps_no_state(tmp_path):
    if not shutil.which("cc") or not shutil.which("nm"):
        pytest.skip("no compiler")
    use = "int f(const char *n) { return occsweep_best_wg_size(occsweep_find(n), 0, 1, 2, 3, 4); }"
    (tmp_path / "use.c").write_text(occsweep.c_header("gfx942,gfx1100") + use)
    flags = "-std=c99 -nostdinc -fno-pic -fno-stack-protector -c use.c"
    subprocess.run(["cc", *flags.split()], cwd=tmp_path, check=True)
    symbols = subprocess.run(["nm", "use.o"], cwd=tmp_path, capture_output=True, text=True).stdout
    # Code and constants: nothing undefined, and nothing that can be written.
    assert {line.split()[-2].lower() for line in symbols.splitlines()} == {"t", "r"}
