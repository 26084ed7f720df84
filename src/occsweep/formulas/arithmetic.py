"""Python's whole-number operators on int64 columns, with the rows at which each fails."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

LIMIT = 2**63 - 1

# An array with a value for each row, or with just one for all rows.
Numbers = NDArray[np.int64]
# Told each problem, with the rows that have it. Their results are then arbitrary.
Report = Callable[[str, NDArray[np.bool_]], None]
Operation = Callable[[Numbers, Numbers, Report], Numbers]


def _magnitude(values: Numbers) -> int:
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def _exactly(apply: Callable[[Any, Any], Any], a: Numbers, b: Numbers, report: Report) -> Numbers:
    """In Python's own integers. That is slow, so it is only for operands that may overflow."""
    exact = apply(a.astype(object), b.astype(object))
    overflows = abs(exact) > LIMIT
    report("overflows 64 bits", overflows)
    return np.where(overflows, 0, exact).astype(np.int64)


def _growing(apply: Callable[[Any, Any], Any], bound: Callable[[int, int], int]) -> Operation:
    """`bound` gives the largest possible result from the largest operands."""

    def operation(a: Numbers, b: Numbers, report: Report) -> Numbers:
        if bound(_magnitude(a), _magnitude(b)) > LIMIT:
            return _exactly(apply, a, b, report)
        result: Numbers = apply(a, b)
        return result

    return operation


def _plain(apply: Callable[[Any, Any], Numbers]) -> Operation:
    return lambda a, b, report: apply(a, b)


def _dividing(apply: Callable[[Any, Any], Numbers]) -> Operation:
    def operation(a: Numbers, b: Numbers, report: Report) -> Numbers:
        if not b.all():
            report("divides by zero", b == 0)
            b = np.where(b == 0, 1, b)
        return apply(a, b)

    return operation


def _counted(operation: Operation, problem: str, most: int) -> Operation:
    """For a right operand that cannot be negative, and above `most` matters only by its parity."""

    def checked(a: Numbers, b: Numbers, report: Report) -> Numbers:
        report(problem, b < 0)
        return operation(a, np.clip(b, 0, most + b % 2), report)

    return checked


_multiply = _growing(operator.mul, operator.mul)
_cdiv = _dividing(lambda a, b: -(-a // b))


def _up(a: Numbers, b: Numbers, report: Report) -> Numbers:
    return _multiply(_cdiv(a, b, report), b, report)


def _twice_the_larger(a: int, b: int) -> int:
    return 2 * max(a, b)


_SHIFT = "shifts by a negative count"
BINARY: dict[type[ast.operator], Operation] = {
    ast.Add: _growing(operator.add, operator.add),
    ast.Sub: _growing(operator.sub, operator.add),
    ast.Mult: _multiply,
    ast.FloorDiv: _dividing(operator.floordiv),
    ast.Mod: _dividing(operator.mod),
    ast.Pow: _counted(_growing(operator.pow, operator.pow), "has a negative exponent", 64),
    ast.LShift: _counted(_growing(operator.lshift, operator.lshift), _SHIFT, 64),
    ast.RShift: _counted(_plain(lambda a, b: a >> np.minimum(b, 63)), _SHIFT, 64),
    ast.BitAnd: _growing(operator.and_, _twice_the_larger),
    ast.BitOr: _plain(operator.or_),
    ast.BitXor: _growing(operator.xor, _twice_the_larger),
}
FUNCTIONS: dict[str, Operation] = {
    "min": _plain(np.minimum),
    "max": _plain(np.maximum),
    "cdiv": _cdiv,
    "up": _up,
}
COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
