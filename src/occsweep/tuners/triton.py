"""Two stages of pruning for Triton 3.9: from the configuration alone, then from its compile."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from occsweep import facts
from occsweep.facts import MAX_WG_SIZE, Target, TargetLike
from occsweep.kernel.advice import why_blocked
from occsweep.kernel.columns import choose_columns
from occsweep.reports.inspect import inspect, schema_for
from occsweep.rows.evaluate import evaluate
from occsweep.threads import run_all, thread_count
from occsweep.tuners import triton_compile
from occsweep.tuners.verdict import value_for, wanted

_COLUMNS = choose_columns(["default", "blocked_by"], ())
_NOT_SHOWN = ["file", "kernel", "wg_min", "wg_size_source", "reported_occupancy", "blocked_by"]


def _knows_waves_per_eu() -> bool:
    # 3.9 sets amdgpu-waves-per-eu to "N,N" (backends/amd/compiler.py), which caps occupancy.
    # Other versions are unchecked, and may take it for a minimum.
    try:
        return version("triton").startswith("3.9.")
    except PackageNotFoundError:
        return False


def _launch_target(target: Target, options: Mapping[str, Any]) -> Target:
    """Triton always uses wave32 from gfx10 on, and CU mode only where a configuration asks."""
    if target.base or not facts.has_wgp_mode(target):
        return target
    return facts.target(target, wave_size=32, cu_mode=options.get("wgp_cu_mode") == "cu")


def _keep(configs: Sequence[Any], passes: Sequence[bool], merits: Sequence[Any]) -> list[Any]:
    """Those that pass or, since Triton raises on an empty list, else the best."""
    if configs and not any(passes):
        passes = [merit == max(merits) for merit in merits]
        message = f"no configuration passes, so the best {sum(passes)} of {len(configs)} are kept"
        warnings.warn(message, stacklevel=3)
    return [config for config, kept in zip(configs, passes, strict=True) if kept]


def early_config_prune(
    target: TargetLike, min_occupancy: int = 1, *, lds: Any = None, llvm: int | None = None
) -> Callable[..., list[Any]]:
    """A function for `prune_configs_by={"early_config_prune": ...}`.

    `lds` is a number, or a function of a dict of the configuration and the kernel's arguments.
    It must never exceed the real LDS, which can be half of what a tile formula says.
    """
    chip, least, capped = (
        facts.target(target, llvm=llvm),
        wanted(min_occupancy),
        _knows_waves_per_eu(),
    )

    def prune(
        configs: Sequence[Any], named_args: Mapping[str, Any] | None, /, **kwargs: Any
    ) -> list[Any]:
        options = [{**(named_args or {}), **kwargs, **c.all_kwargs()} for c in configs]
        on = [_launch_target(chip, each) for each in options]
        sizes = [each["num_warps"] * t.wave_size for each, t in zip(options, on, strict=True)]
        floors = [value_for(lds, each) or 0 for each in options]
        waves = [each.get("waves_per_eu") if capped else None for each in options]
        # Triton compiles for 1..size, and launches with exactly that size.
        known: dict[str, Any] = {"wg_min": 1, "wg_size": sizes, "lds": floors}
        plain = evaluate(on, **known)["resident_occupancy"]
        asked = evaluate(on, **known, waves_per_eu_min=waves, waves_per_eu_max=waves)
        residents = pc.if_else(asked["request_honored"], asked["resident_occupancy"], plain)
        merits = [
            (resident, size <= MAX_WG_SIZE, 0 if resident else -floor)
            for resident, size, floor in zip(residents.to_pylist(), sizes, floors, strict=True)
        ]
        return _keep(configs, [resident >= least for resident, _, _ in merits], merits)

    return prune


class Shortlist(NamedTuple):
    table: pa.Table  # one row for each configuration, in order
    configs: list[Any]  # the survivors


def shortlist(
    target: TargetLike,
    kernel: Any,
    args: Mapping[str, Any],
    configs: Sequence[Any] | None = None,
    min_occupancy: int = 1,
    *,
    max_spills: int | None = None,
    threads: int | None = None,
    llvm: int | None = None,
) -> Shortlist:
    """Compile each configuration for `target`, with no GPU, and judge its real resources.

    `args` are the arguments of a real launch, by name; a tensor may be given as its pointer
    type, like "*fp16". `configs` defaults to those of an autotuned `kernel`.
    """
    chip, least = facts.target(target, llvm=llvm), wanted(min_occupancy)
    compiler = triton_compile.Compiler(kernel, args, chip.processor)
    configs = list(compiler.configs if configs is None else configs)
    if not configs:
        raise ValueError("no configs: give them, or a kernel under @triton.autotune")
    sources = [compiler.prepare(config) for config in configs]
    rows: list[dict[str, Any]] = [{} for _ in configs]
    errors: list[Exception] = []

    def judge(index: int) -> None:
        try:
            compiled = compiler.compile(sources[index])
        except Exception as error:  # a compiler fails in many ways
            refused = compiler.is_refusal(error)
            errors.extend([] if refused else [error])
            cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
            rows[index] = {"kept": not refused, "reason": f"does not compile: {cause}"}
        else:
            row = _resources(compiled, chip)
            reason = _objection(row, chip, least, max_spills)
            rows[index] = row | {"kept": reason is None, "reason": reason}

    run_all(judge, range(len(configs)), thread_count(threads))
    if len(errors) == len(configs):
        raise errors[0]
    if errors:
        warnings.warn(
            f"{len(errors)} configurations failed to compile here; they are kept", stacklevel=2
        )

    merits = [(row.get("resident_occupancy", -1), -row.get("vgpr_spills", 0)) for row in rows]
    survivors = _keep(configs, [row["kept"] for row in rows], merits)
    for row, config in zip(rows, configs, strict=True):
        row |= {"config": str(config), "kept": any(config is each for each in survivors)}
    fields = [field for field in schema_for(_COLUMNS) if field.name not in _NOT_SHOWN]
    schema = pa.schema(
        [("config", pa.string()), ("kept", pa.bool_()), ("reason", pa.string()), *fields]
    )
    return Shortlist(pa.Table.from_pylist(rows, schema), survivors)


def _resources(compiled: Any, chip: Target) -> dict[str, Any]:
    launch = compiled.metadata
    size = launch.num_warps * launch.warp_size
    table = inspect(
        compiled.asm["hsaco"],
        target=chip,
        wg_size=size,
        dynamic_lds=launch.shared,
        columns=_COLUMNS,
    )
    row: dict[str, Any] = table.to_pylist()[0]
    return row


def _objection(
    row: Mapping[str, Any], chip: Target, least: int, max_spills: int | None
) -> str | None:
    if row["blocked_by"]:
        return f"cannot launch: {why_blocked(chip, row['blocked_by'])}"
    if row["resident_occupancy"] < least:
        return f"resident occupancy is {row['resident_occupancy']}, below {least}"
    if max_spills is not None and row["vgpr_spills"] > max_spills:
        return f"{row['vgpr_spills']} VGPRs spill, over {max_spills}"
    return None
