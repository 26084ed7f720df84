"""A formula's tree, worked out on whole columns.

Python does not evaluate the branch that it does not take. Here every branch is evaluated for every
row, so a failure is kept as data beside the values, and counts only if its row takes that branch.
"""

import ast
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from occsweep.spaces.arithmetic import BINARY, COMPARISONS, FUNCTIONS, Bounded, Operator

Faults = NDArray[np.int16] | None


class Value(NamedTuple):
    """Each array has an item for each row, or just one for all rows."""

    data: NDArray[Any]  # integers, or objects for a column of text
    bound: int  # on their magnitude
    faults: Faults = None  # 0 where the row is sound, or the code of its first fault


def _first(earlier: Faults, later: Faults) -> Faults:
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return np.where(earlier != 0, earlier, later)


def _number(value: int) -> Value:
    return Value(np.array([value], np.int32 if abs(value) < 2**31 else np.int64), abs(value))


def _chosen(test: Value, yes: Value, no: Value) -> Value:
    taken, faults = test.data != 0, None
    if yes.faults is not None or no.faults is not None:
        either = (np.int16(0) if each.faults is None else each.faults for each in (yes, no))
        faults = np.where(taken, *either)
    data = np.where(taken, yes.data, no.data)
    return Value(data, max(yes.bound, no.bound), _first(test.faults, faults))


def _both(a: Value, b: Value) -> Value:
    return _chosen(a, b, a)


def _either(a: Value, b: Value) -> Value:
    return _chosen(a, a, b)


def _compared(op: ast.cmpop, a: Value, b: Value) -> Value:
    faults = _first(a.faults, b.faults)
    all_null = faults is not None and faults.all()  # such a column has no type of its own
    if (a.data.dtype == object) != (b.data.dtype == object) and not all_null:
        raise ValueError("compares text with a number")
    holds = COMPARISONS[type(op)](a.data, b.data)
    return Value(holds.astype(np.int32), 1, faults)


def _negated(value: Value) -> Value:
    return _compared(ast.Eq(), value, _number(0))


class Evaluation(NamedTuple):
    lookup: Callable[[str], Value]
    fault_code: Callable[[str], int]  # for a problem in this formula

    def number(self, node: ast.expr) -> Value:
        value = self._value(node)
        if value.data.dtype == object:
            raise ValueError(f"uses {ast.unparse(node)} as a number, but it holds text")
        return value

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name():
                return self.lookup(node.id)
            case ast.Constant(value=int(number)):
                return _number(number)
            case ast.Constant():
                return Value(np.array([node.value], object), 0)
            case ast.UnaryOp():
                return self._unary(node.op, self.number(node.operand))
            case ast.BinOp():
                return self._folded(BINARY[type(node.op)], [node.left, node.right])
            case ast.Call(func=ast.Name(id=name)):
                return self._folded(FUNCTIONS[name], node.args)
            case ast.BoolOp():
                join = _both if isinstance(node.op, ast.And) else _either
                return reduce(join, map(self.number, node.values))
            case ast.IfExp():
                return _chosen(*map(self.number, (node.test, node.body, node.orelse)))
            case ast.Compare():
                return self._comparison(node)
        raise AssertionError(f"the parser let {node} through")

    def _unary(self, op: ast.unaryop, value: Value) -> Value:
        if isinstance(op, ast.Not):
            return _negated(value)
        if isinstance(op, ast.UAdd):
            return value
        start = _number(0 if isinstance(op, ast.USub) else -1)  # ~x is -1 - x
        return self._applied(BINARY[ast.Sub], start, value)

    def _folded(self, operation: Operator, operands: list[ast.expr]) -> Value:
        return reduce(lambda a, b: self._applied(operation, a, b), map(self.number, operands))

    def _applied(self, operation: Operator, a: Value, b: Value) -> Value:
        faults = _first(a.faults, b.faults)

        def report(problem: str, rows: NDArray[np.bool_]) -> None:
            nonlocal faults
            if rows.any():
                code = np.int16(self.fault_code(problem))
                faults = _first(faults, np.where(rows, code, np.int16(0)))

        data, bound = operation(Bounded(a.data, a.bound), Bounded(b.data, b.bound), report)
        return Value(data, bound, faults)

    def _comparison(self, node: ast.Compare) -> Value:
        left, right = self._value(node.left), node.comparators[0]
        if isinstance(right, ast.Tuple | ast.List):
            found = _number(0)._replace(faults=left.faults)
            for item in right.elts:
                equal = _compared(ast.Eq(), left, self._value(item))
                found = Value(found.data | equal.data, 1, _first(found.faults, equal.faults))
            return found if isinstance(node.ops[0], ast.In) else _negated(found)
        sides = [left, *map(self._value, node.comparators)]
        return reduce(_both, map(_compared, node.ops, sides, sides[1:]))
