"""The names and types of the columns, in the kernel's order."""

from collections.abc import Iterable
from typing import NamedTuple

# In arrays handed to the kernel and taken from it, this stands for null.
NONE = -1

REQUEST_INPUTS = ("waves_per_eu_min", "waves_per_eu_max")
INPUTS = ("wg_size", "wg_min", "vgprs", "agprs", "sgprs", "lds", *REQUEST_INPUTS)
POLICIES = ("llvm", "relaxed")


def _sets_of(*names: str) -> tuple[str, ...]:
    """Each set of `names` as text, at the index that has a bit for each member."""
    return tuple(
        "+".join(name for bit, name in enumerate(names) if bits >> bit & 1)
        for bits in range(1 << len(names))
    )


# The kernel gives a text column as indices into its labels.
LABELS = {
    "limited_by": _sets_of("wg_lds", "vgprs", "sgprs"),
    "blocked_by": (*_sets_of("wg_size", "vgprs", "agprs", "sgprs", "lds"), "no_room"),
}


class Column(NamedTuple):
    kind: str  # "int", "bool" or "text"
    group: str = "default"  # or "optional", or "request"
    nullable: bool = False


OUTPUTS = {
    "occupancy": Column("int"),
    "occupancy_min": Column("int"),
    "occupancy_wg_lds": Column("int"),
    "occupancy_vgprs": Column("int"),
    "occupancy_sgprs": Column("int"),
    "limited_by": Column("text"),
    "next_vgprs": Column("int", nullable=True),
    "next_sgprs": Column("int", nullable=True),
    "next_lds": Column("int", nullable=True),
    "next_wg_size": Column("int", nullable=True),
    "workgroups": Column("int"),
    "resident_occupancy": Column("int"),
    "launchable": Column("bool"),
    "occupancy_wg_lds_min": Column("int", "optional"),
    "llvm_next_lds": Column("int", "optional", nullable=True),
    "llvm_next_wg_size": Column("int", "optional", nullable=True),
    "best_wg_size": Column("int", "optional", nullable=True),
    "spare_vgprs": Column("int", "optional", nullable=True),
    "spare_lds": Column("int", "optional", nullable=True),
    "resident_occupancy_max": Column("int", "optional"),
    "blocked_by": Column("text", "optional", nullable=True),
    "target_waves_min": Column("int", "request"),
    "target_waves_max": Column("int", "request"),
    "request_honored": Column("bool", "request"),
    "final_occupancy": Column("int", "request"),
    "request_met": Column("bool", "request"),
}


def choose_columns(columns: str | Iterable[str] | None, inputs: Iterable[str]) -> tuple[str, ...]:
    """The outputs that `columns` asks for. `default` and `all` stand for those sets."""
    request = {"request"} if set(inputs) & set(REQUEST_INPUTS) else set()
    sets = {"default": {"default"} | request, "all": {"default", "optional"} | request}
    if columns is None or isinstance(columns, str):
        columns = [name.strip() for name in ("default" if columns is None else columns).split(",")]
    chosen: list[str] = []
    for name in columns:
        if name in sets:
            chosen += [key for key, column in OUTPUTS.items() if column.group in sets[name]]
        elif name in OUTPUTS:
            chosen.append(name)
        else:
            raise ValueError(f"unknown output column {name!r}; choose from {', '.join(OUTPUTS)}")
    if not chosen:
        raise ValueError("columns is empty; name at least one output")
    return tuple(dict.fromkeys(chosen))


def is_relaxed(policy: str) -> bool:
    if policy not in POLICIES:
        raise ValueError(f"policy must be 'llvm' or 'relaxed', not {policy!r}")
    return policy == "relaxed"
