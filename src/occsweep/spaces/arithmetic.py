"""Python's whole-number operators on columns, with the rows at which each fails.

Each column carries a bound on its magnitude. That tells when a result cannot overflow, and when it
fits 32 bits, which are several times quicker than 64.
"""

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LIMIT = 2**63 - 1
_MOST_STEPS = 64  # a larger exponent or shift overflows, or matters only by being odd or even

# Told each problem, with the rows that have it. Their results are then arbitrary.
Report = Callable[[str, NDArray[np.bool_]], None]


class Bounded(NamedTuple):
    data: NDArray[Any]  # a value for each row, or just one for all rows
    bound: int


def measured(data: NDArray[Any]) -> Bounded:
    return Bounded(data, max(int(data.max(initial=0)), -int(data.min(initial=0))))


def _as_it_is(right: Bounded, report: Report) -> Bounded:
    return right


def _divisor(right: Bounded, report: Report) -> Bounded:
    if right.data.all():
        return right
    report("divides by zero", right.data == 0)
    return Bounded(np.where(right.data == 0, 1, right.data), max(right.bound, 1))


def _steps(right: Bounded, report: Report) -> Bounded:
    report("has a negative exponent or shift", right.data < 0)
    return measured(np.clip(right.data, 0, _MOST_STEPS + right.data % 2))


class Operator(NamedTuple):
    apply: Callable[[Any, Any], Any]
    bound: Callable[[int, int], int]  # of the result, from those of the operands
    made_safe: Callable[[Bounded, Report], Bounded] = _as_it_is  # the right operand

    def __call__(self, a: Bounded, b: Bounded, report: Report) -> Bounded:
        b = self.made_safe(b, report)
        if self.bound(a.bound, b.bound) > LIMIT:
            a, b = measured(a.data), measured(b.data)
        bound = self.bound(a.bound, b.bound)
        if bound > LIMIT:  # Python's own integers are slow, but tell exactly
            exact = self.apply(a.data.astype(object), b.data.astype(object))
            overflows = abs(exact) > LIMIT
            report("overflows 64 bits", overflows)
            return measured(np.where(overflows, 0, exact).astype(np.int64))
        kind = np.int32 if max(bound, a.bound, b.bound) < 2**31 else np.int64
        left, right = a.data.astype(kind, copy=False), b.data.astype(kind, copy=False)
        return Bounded(self.apply(left, right), bound)


def _left(a: int, b: int) -> int:
    return a


def _twice_the_larger(a: int, b: int) -> int:
    return 2 * max(a, b)


BINARY: dict[type[ast.operator], Operator] = {
    ast.Add: Operator(operator.add, operator.add),
    ast.Sub: Operator(operator.sub, operator.add),
    ast.Mult: Operator(operator.mul, operator.mul),
    ast.FloorDiv: Operator(operator.floordiv, _left, _divisor),
    ast.Mod: Operator(operator.mod, lambda a, b: b, _divisor),
    ast.Pow: Operator(operator.pow, lambda a, b: max(a, 1) ** b, _steps),
    ast.LShift: Operator(operator.lshift, operator.lshift, _steps),
    ast.RShift: Operator(operator.rshift, _left, _steps),
    ast.BitAnd: Operator(operator.and_, _twice_the_larger),
    ast.BitOr: Operator(operator.or_, _twice_the_larger),
    ast.BitXor: Operator(operator.xor, _twice_the_larger),
}
FUNCTIONS: dict[str, Operator] = {
    "min": Operator(np.minimum, max),
    "max": Operator(np.maximum, max),
    "cdiv": Operator(lambda a, b: -(-a // b), _left, _divisor),
    "up": Operator(lambda a, b: -(-a // b) * b, operator.add, _divisor),
}
COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
