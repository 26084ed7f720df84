"""Random formulas, and what a plain Python loop makes of them."""

import re
from functools import cache

from hypothesis import strategies as st

FUNCTIONS = {
    "min": min,
    "max": max,
    "cdiv": lambda a, b: -(-a // b),
    "up": lambda a, b: -(-a // b) * b,
}
PATTERNS = [
    *(f"({{}} {symbol} {{}})" for symbol in "+ - * // % & | ^ >> < <= > >= == != and or".split()),
    *(f"({symbol} {{}})" for symbol in ("-", "+", "~", "not")),
    *(f"{name}({{}}, {{}})" for name in FUNCTIONS),
    "min({}, {}, {})",
    "({} << ({} % 5 - 1))",
    "(({} % 9) ** ({} % 4))",
    "({} not in (0, {}))",
    "({} if {} else {})",
    "({} < {} <= {})",
]


ON_BITS = ("&", "|", "^", ">>", "~", "<<", "**")


def formulas(names, fractions=False):
    """Shallow enough, and of small enough numbers, never to overflow."""
    leaves = [*names, *names, "0", "1", "3", "64", "2k", "True"]
    patterns = PATTERNS
    if fractions:
        leaves.append("0.3")
        patterns = [each for each in PATTERNS if not any(symbol in each for symbol in ON_BITS)]
        patterns += ["({} / {})"] * 4

    def larger(inner):
        return st.builds(str.format, st.sampled_from(patterns), inner, inner, inner)

    return st.recursive(st.sampled_from(leaves), larger, max_leaves=9)


class Fails(Exception):
    pass


@cache
def _compiled(text):
    return compile(re.sub(r"\b(\d+)k\b", r"(\1 * 1024)", text), "formula", "eval")


def in_python(text, values):
    """The formula's value by Python's own evaluation. Raises `Fails` where Python raises."""
    try:
        return eval(_compiled(text), dict(FUNCTIONS), values)
    except (ZeroDivisionError, ValueError):
        raise Fails from None
