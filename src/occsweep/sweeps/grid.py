"""One piece of a sweep: a product of tables, and where along each of them a column can change."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from occsweep.spaces.blocks import Block, Numbering, Table
from occsweep.spaces.conditions import passing
from occsweep.spaces.points import Points
from occsweep.spaces.search import SolvedBox
from occsweep.spaces.sheet import Reads, together
from occsweep.spaces.steps import FOLLOWS, has_steps, step_starts
from occsweep.spaces.variants import VARIANT
from occsweep.sweeps.layout import Dimension, Layout, StepStarts, lay_out
from occsweep.sweeps.recipe import Recipe

_SENT_POINTS = 1 << 14  # larger tables are found again where they are needed


class Grid:
    def __init__(self, recipe: Recipe, piece: SolvedBox, numbering: Numbering) -> None:
        self.recipe, self.box, self.numbering, self.rows = recipe, piece.box, numbering, piece.size
        self._tables: list[Table] | None = piece.tables
        self._dimensions = [Dimension(table.axes, table.size) for table in piece.tables]
        self.held = sum(x.size for x in piece.tables if not isinstance(x.numbers, range))
        late = [each for each in recipe.conditions if each.reads.outputs]
        self.conditions = late + piece.unsettled
        # The steps of each raw input that no condition has tied to another axis.
        self._starts = {
            table.axes[0]: self._starts_along(table)
            for table in piece.tables
            if len(table.axes) == 1 and has_steps(table.axes[0], recipe.space.sheet.inputs)
        }

    def _starts_along(self, table: Table) -> list[int]:
        space, name = self.recipe.space, table.axes[0]
        column, numbers = space.columns[name], self.box.get(VARIANT, range(1))
        values = column.values
        if table.size < len(column):
            values = column.at(self.numbering.positions(table, name)).data
        return step_starts(space.variants.each[numbers.start : numbers.stop], name, values)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_tables": None} if self.held > _SENT_POINTS else {})

    def forget_tables(self) -> None:
        self._tables = None

    def tables(self) -> list[Table]:
        """In the order of the axes."""
        if self._tables is None:
            return self.recipe.search(limit=2**63).solve(self.box)
        return self._tables

    def passing(self, block: Block) -> Points:
        return passing(block.points(self.recipe.space), self.conditions)

    def steps(self, reads: Reads, exactly: Collection[str] = ()) -> StepStarts:
        """For a value that reads `reads`, and can tell apart any two positions on `exactly`."""
        space = self.recipe.space
        sheet, touched = space.sheet, space.axes_of(reads) | {*exactly}
        exact = {*exactly, *reads.columns}
        if reads.outputs:
            exact.update(FOLLOWS[name] for name in reads.outputs if name in FOLLOWS)
            exact.update(
                *(sheet.reads(key).columns for key in sheet.inputs if key in sheet.formulas)
            )
        found: dict[str, list[int]] = {}
        for names, _ in self._dimensions:
            if touched.isdisjoint(names):
                found[names[0]] = []
            elif names[0] in self._starts and names[0] not in exact:
                found[names[0]] = self._starts[names[0]]
        return found

    def steps_of(self, outputs: Iterable[str]) -> StepStarts:
        """For some outputs, of the rows that the conditions keep."""
        reads = [Reads(outputs=frozenset(outputs)), *(each.reads for each in self.conditions)]
        return self.steps(together(reads))

    @cached_property
    def layout(self) -> Layout:
        finer = [self.steps_of([name]) for name in self.recipe.outputs if name in FOLLOWS]
        return lay_out(self._dimensions, self.steps_of(["occupancy"]), finer)
