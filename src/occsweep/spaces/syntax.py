"""From a formula's text to a checked tree."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from occsweep.spaces.arithmetic import BINARY, FUNCTIONS, LIMIT
from occsweep.text import parse_size

MAX_LENGTH = 4096
MAX_DEPTH = 100
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep"

# Quoted text is matched too, so that a size inside it stays as it is.
_SIZE = re.compile(r"""("[^"]*"|'[^']*')|\b[0-9]+[km](?:i?b)?\b""", re.IGNORECASE)


class Formula(NamedTuple):
    text: str
    tree: ast.expr
    names: tuple[str, ...]  # those that it reads, each once

    def __str__(self) -> str:
        return _shown(self.text)

    @property
    def normal_text(self) -> str:
        """The same for formulas that differ only in spacing, brackets and how sizes are spelt."""
        return ast.unparse(self.tree)


def parse(column: str, text: str) -> Formula:
    """The formula that gives `column`."""
    try:
        tree = _tree(text)
        return Formula(text, tree, tuple(dict.fromkeys(_names(tree, depth=1))))
    except ValueError as error:
        problem = str(error)
    except (RecursionError, MemoryError):  # how Python's parser reports its own limits
        problem = _TOO_DEEP
    raise ValueError(f"{column}: the formula {_shown(text)} {problem}")


def _shown(text: str) -> str:
    return repr(text if len(text) <= 200 else f"{text[:200]}...")


def _tree(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is over the limit of {MAX_LENGTH:,} characters")
    if "#" in text:
        raise ValueError("cannot hold a comment")
    one_line = text.replace("\r", " ").replace("\n", " ").strip()
    if not one_line:
        raise ValueError("is empty")
    source = _SIZE.sub(lambda match: match[1] or str(parse_size(match[0], "a size")), one_line)
    try:
        with warnings.catch_warnings(action="error"):
            return ast.parse(source, mode="eval").body
    except SyntaxError as error:
        problem = _TOO_DEEP if "nested" in error.msg else f"is not valid: {error.msg}"
        raise ValueError(problem) from None


def _names(node: ast.expr, depth: int) -> Iterator[str]:
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(node, ast.Name):
        yield node.id
    for operand in _operands(node):
        yield from _names(operand, depth + 1)


def _operands(node: ast.expr) -> list[ast.expr]:
    """The parts of a node that are numbers themselves. Refuses whatever a formula cannot hold."""
    match node:
        case ast.Name():
            return []
        case ast.Constant(value=int(value)):
            if value > LIMIT:
                raise ValueError(f"overflows: {value} does not fit in 64 bits")
            return []
        case ast.UnaryOp():
            return [node.operand]
        case ast.BinOp(op=ast.Div()):
            raise ValueError("uses /, but only whole numbers are allowed; write // or cdiv()")
        case ast.BinOp() if type(node.op) in BINARY:
            return [node.left, node.right]
        case ast.BoolOp():
            return node.values
        case ast.IfExp():
            return [node.test, node.body, node.orelse]
        case ast.Compare():
            return _compared(node)
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in FUNCTIONS:
            takes_more = name in ("min", "max")
            if len(node.args) < 2 or (len(node.args) > 2 and not takes_more):
                raise ValueError(f"needs {'2 or more' if takes_more else '2'} values for {name}()")
            return node.args
        case ast.Call():
            known = ", ".join(FUNCTIONS)
            raise ValueError(f"cannot call {ast.unparse(node)!r}; the functions are {known}")
    raise ValueError(f"cannot hold {ast.unparse(node)!r}; it takes only whole numbers and names")


def _compared(node: ast.Compare) -> list[ast.expr]:
    """Text may be tested for equality, and `in` takes a list in brackets."""
    match node.ops, node.comparators:
        case [ast.In() | ast.NotIn()], [ast.Tuple(elts=items) | ast.List(elts=items)]:
            sides = [node.left, *items]
        case [ast.Eq() | ast.NotEq()], [right]:
            sides = [node.left, right]
        case _:
            if any(isinstance(op, ast.In | ast.NotIn | ast.Is | ast.IsNot) for op in node.ops):
                raise ValueError(f"cannot hold {ast.unparse(node)!r}; write == or `x in (1, 2)`")
            return [node.left, *node.comparators]
    return [side for side in sides if not _is_text(side)]


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
