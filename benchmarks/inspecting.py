"""`inspect` on many small code objects, against `llvm-readobj --notes` on the same files."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from timing import best_times, heading

FILES = 5_000
SAMPLES = Path(__file__).parent.parent / "tests" / "samples"
_AT_ONCE = 1_000  # paths on one command line


def compare(readobj: str, count: int) -> None:
    objects = sorted(SAMPLES.glob("gfx*.hsaco"))
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch, "build"), Path(scratch, "kernels.parquet")
        folder.mkdir()
        names = [f"{index}.hsaco" for index in range(count)]
        for index, name in enumerate(names):
            shutil.copy(objects[index % len(objects)], folder / name)

        def theirs() -> None:
            for start in range(0, count, _AT_ONCE):
                command = [readobj, "--notes", *names[start : start + _AT_ONCE]]
                subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)

        def ours() -> None:
            command = [sys.executable, "-m", "occsweep", "inspect", folder, "-o", out]
            subprocess.run(command, check=True)

        baseline, seconds = best_times(1, readobj=theirs, inspect=ours).values()
        kernels = pq.read_metadata(out).num_rows
    print(
        f"  {count:>5,} files, {kernels:>6,} kernels: {seconds:5.2f} s;"
        f" llvm-readobj {baseline:5.2f} s; {seconds / baseline:.2f} times the time",
        flush=True,
    )


def main() -> None:
    heading("Inspecting small code objects, from the command's start to a Parquet file")
    if not (readobj := shutil.which("llvm-readobj-22") or shutil.which("llvm-readobj")):
        print("  skipped: llvm-readobj is not installed")
        return
    for count in (1, FILES):
        compare(readobj, count)
