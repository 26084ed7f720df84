"""Ask a real libLLVM for AMDGPU occupancy, millions of rows a second (Linux x86-64).

The backend's functions are not exported, but conda-forge's libLLVM keeps its symbol
table, so they are called by address. See docs/testing.md.
"""

from __future__ import annotations

import ctypes as C
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

P, U = C.c_void_p, C.c_uint32
HOME = Path(os.environ.get("LLVM_ORACLE_HOME", Path.home() / ".cache" / "llvm-oracle"))
OUTPUTS = (
    "occupancy_min occupancy occupancy_wg_lds_min occupancy_wg_lds occupancy_vgprs"
    " occupancy_sgprs next_vgprs next_sgprs next_lds next_wg_size"
).split()


class Range(C.Structure):
    _fields_ = [("lo", U), ("hi", U)]


class Backend(C.Structure):
    _fields_ = [
        *(
            (name, P)
            for name in [
                "gcn",
                "amdgpu",
                "by_group",
                "by_vgprs",
                "by_sgprs",
                "max_vgprs",
                "max_sgprs",
            ]
        ),
        ("max_waves", U),
        ("block", U),
    ]


@functools.cache
def _loops() -> C.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/loops.so"
        source = Path(__file__).with_name("loops.c")
        subprocess.run(["cc", "-O3", "-shared", "-fPIC", source, "-o", built], check=True)
        return C.CDLL(built)


class Llvm:
    """One LLVM release (21, 22 or 23), installed on first use. Use one release per process."""

    def __init__(self, major: int = 23) -> None:
        prefix = HOME / str(major)
        path = prefix / "lib" / f"libLLVM.so.{major}.1"
        if not path.exists():
            install = [
                "micromamba",
                "create",
                "-qy",
                "-p",
                prefix,
                "-c",
                "conda-forge",
                f"libllvm{major}",
            ]
            subprocess.run(install, check=True)
        self.lib = C.CDLL(str(path))
        index = prefix / "symbols.txt"
        if not index.exists():
            table = subprocess.run(
                ["nm", "-C", path], check=True, capture_output=True, text=True
            ).stdout
            wanted = ("AMDGPU", "GCNSubtarget::", "GCNTargetMachine::")
            index.write_text(
                "\n".join(s for s in table.splitlines() if any(w in s for w in wanted))
            )
        rows = (line.split(" ", 2) for line in index.read_text().splitlines())
        offsets = {name: int(offset, 16) for offset, kind, name in rows if kind in ("t", "T")}
        base = (
            C.cast(self.lib.LLVMInitializeAMDGPUTarget, P).value
            - offsets["LLVMInitializeAMDGPUTarget"]
        )
        self.symbols = {name: base + offset for name, offset in offsets.items()}
        for part in ("TargetInfo", "Target", "TargetMC"):
            getattr(self.lib, f"LLVMInitializeAMDGPU{part}")()
        self.context = self.api("LLVMContextCreate")
        self.module = self.api("LLVMModuleCreateWithNameInContext", b"oracle", self.context)

    def api(self, name: str, *args: object) -> P:
        function = getattr(self.lib, name)
        function.restype = P
        return P(function(*args))

    def address(self, *signatures: str) -> int:
        """The one function whose demangled name starts with any of these."""
        starts = tuple(f"llvm::{s}" for s in signatures)
        (found,) = {
            at
            for name, at in self.symbols.items()
            if name.startswith(starts) and "clone" not in name
        }
        return found

    def kernel(self, **attributes: str) -> P:
        void = self.api("LLVMVoidTypeInContext", self.context)
        function = self.api(
            "LLVMAddFunction", self.module, b"k", self.api("LLVMFunctionType", void, None, 0, 0)
        )
        self.api("LLVMSetFunctionCallConv", function, 91)  # amdgpu_kernel
        for key, value in attributes.items():
            self.api(
                "LLVMAddTargetDependentFunctionAttr",
                function,
                key.replace("_", "-").encode(),
                value.encode(),
            )
        return function


class Subtarget:
    """A processor with its features, e.g. Subtarget(Llvm(23), "gfx1100", "+cumode")."""

    def __init__(
        self,
        llvm: Llvm,
        cpu: str,
        features: str = "",
        block: int = 0,
        triple: str = "amdgcn-amd-amdhsa",
    ) -> None:
        self.llvm, self.block = llvm, block
        target, error = P(), C.c_char_p()
        if llvm.lib.LLVMGetTargetFromTriple(triple.encode(), C.byref(target), C.byref(error)):
            raise ValueError(error.value)
        machine = llvm.api(
            "LLVMCreateTargetMachine",
            target,
            triple.encode(),
            cpu.encode(),
            features.encode(),
            2,
            0,
            0,
        )
        find, kernel = C.CFUNCTYPE(P, P, P), llvm.kernel()
        self.gcn = find(llvm.address("GCNTargetMachine::getSubtargetImpl(llvm::Function"))(
            machine, kernel
        )
        self.amdgpu = find(llvm.address("AMDGPUSubtarget::get(llvm::TargetMachine"))(
            machine, kernel
        )
        self.backend = Backend(
            self.gcn,
            self.amdgpu,
            llvm.address("AMDGPUSubtarget::getOccupancyWithWorkGroupSizes(unsigned int, std::pair"),
            llvm.address("GCNSubtarget::getOccupancyWithNumVGPRs("),
            llvm.address("GCNSubtarget::getOccupancyWithNumSGPRs("),
            llvm.address("AMDGPU::IsaInfo::getMaxNumVGPRs("),
            llvm.address("AMDGPU::IsaInfo::getMaxNumSGPRs("),
            self.isa("getMaxWavesPerEU"),
            block,
        )

    def isa(self, name: str, *args: int) -> int:
        """Call AMDGPU::IsaInfo::<name>(subtarget, *args), such as getMinNumVGPRs."""
        at = self.llvm.address(f"AMDGPU::IsaInfo::{name}(llvm::MCSubtargetInfo")
        return C.CFUNCTYPE(U, P, *[U] * len(args))(at)(self.gcn, *args)

    def waves_per_eu(
        self, request: str | None, wg_size: tuple[int, int], lds: int
    ) -> tuple[int, int]:
        """The range the backend aims for, given an "amdgpu-waves-per-eu" value such as "2,4"."""
        kernel = self.llvm.kernel(**({"amdgpu_waves_per_eu": request} if request else {}))
        at = self.llvm.address("AMDGPUSubtarget::getWavesPerEU(std::pair")
        answer = C.CFUNCTYPE(Range, P, Range, U, P)(at)(self.amdgpu, Range(*wg_size), lds, kernel)
        return answer.lo, answer.hi

    def evaluate(
        self, wg_min=1, wg_max=1024, vgprs=-1, sgprs=-1, lds=0, hints: bool = True
    ) -> dict[str, np.ndarray]:
        """What llvm-calc-occupancy reports, for broadcast arrays. -1 is null."""
        given = np.broadcast_arrays(wg_min, wg_max, vgprs, sgprs, lds)
        inputs = [np.ascontiguousarray(a, np.int32) for a in given]
        outputs = [np.empty(inputs[0].shape, np.int32) for _ in OUTPUTS]
        tables = [
            (P * len(arrays))(*(a.ctypes.data for a in arrays)) for arrays in (inputs, outputs)
        ]
        _loops().evaluate(C.byref(self.backend), C.c_size_t(inputs[0].size), *tables, hints)
        return dict(zip(OUTPUTS if hints else OUTPUTS[:6], outputs, strict=False))
