"""What a careful user would write in NumPy: int32, in cache-sized pieces, for single sizes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from occsweep import Target

Array = NDArray[np.int32]
Columns = dict[str, Array]
_PIECE = 1 << 15


class NumpyModel:
    """Each resource's figure is one table lookup. Inputs must lie within the hardware's limits."""

    def __init__(self, t: Target) -> None:
        def table(values: object) -> Array:
            return np.asarray(values, np.int32)

        def up(x: Array, granule: int) -> Array:
            return np.maximum(-(-x // granule), 1) * granule

        self.t, slots = t, t.max_waves * t.simds
        vgprs, sgprs = np.arange(t.vgpr_addressable + 1), np.arange(t.max_sgprs + 1)
        self.by_vgprs = table(np.minimum(t.vgpr_file // up(vgprs, t.vgpr_granule), t.max_waves))
        taken = up(sgprs, t.sgpr_granule) + t.sgpr_reserve
        self.by_sgprs = table(np.minimum(t.sgpr_file // taken, t.max_waves))
        self.by_lds = table(
            np.minimum(t.lds_pool // up(np.arange(t.lds_pool + 1), t.lds_granule), slots)
        )

        # Tables over (waves in a workgroup, workgroups that LDS admits).
        self.side = slots + 1
        n, k = np.ogrid[: 1024 // t.wave_size + 1, : self.side]
        groups = np.minimum(np.where(n > 1, np.minimum(slots // n.clip(1), t.barriers), slots), k)
        self.groups = table(groups).ravel()
        most = (-(-n * groups // t.simds)).clip(1)
        self.most, self.least = table(most).ravel(), table((n * groups // t.simds).clip(1)).ravel()
        next_lds, next_size = np.full(most.shape, -1), np.full(most.shape, -1)
        for (waves, admitted), figure in np.ndenumerate(most):
            if (more := np.flatnonzero(most[waves] > figure)).size:
                next_lds[waves, admitted] = t.lds_pool // more[0] // t.lds_granule * t.lds_granule
            if (fewer := np.flatnonzero(most[:waves, admitted] > figure)).size:
                next_size[waves, admitted] = fewer[-1] * t.wave_size
        self.next_lds, self.next_size = table(next_lds).ravel(), table(next_size).ravel()
        goals = np.arange(1, t.max_waves + 1)
        self.next_vgprs = table([*t.vgpr_file // goals // t.vgpr_granule * t.vgpr_granule, -1])
        room = (t.sgpr_file // goals - t.sgpr_reserve) // t.sgpr_granule * t.sgpr_granule
        self.next_sgprs = table([*np.minimum(room, t.sgpr_addressable), -1])

    def _figures(self, wg_size: Array, vgprs: Array, sgprs: Array, lds: Array) -> tuple[Array, ...]:
        n = (wg_size + (self.t.wave_size - 1)) // self.t.wave_size
        case = n * self.side + self.by_lds.take(lds)
        return n, case, self.most.take(case), self.by_vgprs.take(vgprs), self.by_sgprs.take(sgprs)

    def occupancy(self, **inputs: Array) -> Columns:
        _, _, by_group, by_vgprs, by_sgprs = self._figures(**inputs)
        return {"occupancy": np.minimum(by_group, np.minimum(by_vgprs, by_sgprs))}

    def default(self, **inputs: Array) -> Columns:
        n, case, *figures = self._figures(**inputs)
        registers = np.minimum(figures[1], figures[2])
        waves = np.minimum(figures[0], registers)
        ties = [figure == waves for figure in figures]
        workgroups = np.minimum(registers * self.t.simds // n, self.groups.take(case))
        return {
            "occupancy": waves,
            "occupancy_min": np.minimum(self.least.take(case), waves),
            **dict(
                zip(
                    ("occupancy_wg_lds", "occupancy_vgprs", "occupancy_sgprs"), figures, strict=True
                )
            ),
            "limited_by": sum(tie.view(np.int8) << bit for bit, tie in enumerate(ties)),
            "next_vgprs": np.where(ties[1], self.next_vgprs.take(waves), -1),
            "next_sgprs": np.where(ties[2], self.next_sgprs.take(waves), -1),
            "next_lds": np.where(ties[0], self.next_lds.take(case), -1),
            "next_wg_size": np.where(ties[0], self.next_size.take(case), -1),
            "workgroups": workgroups,
            "resident_occupancy": (workgroups * n + (self.t.simds - 1)) // self.t.simds,
            "launchable": workgroups > 0,
        }


def in_pieces(function: Callable[..., Columns], inputs: Columns) -> Columns:
    rows = len(inputs["lds"])
    results: Columns = {}
    for start in range(0, rows, _PIECE):
        piece = slice(start, start + _PIECE)
        for key, values in function(**{k: v[piece] for k, v in inputs.items()}).items():
            if key not in results:
                results[key] = np.empty(rows, values.dtype)
            results[key][piece] = values
    return results
