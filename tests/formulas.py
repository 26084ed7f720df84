"""Random formulas, and what a plain Python loop makes of them."""

import re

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


def formulas(names):
    """Shallow enough, and of small enough numbers, never to overflow."""
    leaves = st.sampled_from([*names, *names, "0", "1", "3", "64", "2k", "True"])

    def larger(inner):
        return st.builds(str.format, st.sampled_from(PATTERNS), inner, inner, inner)

    return st.recursive(leaves, larger, max_leaves=9)


class Fails(Exception):
    pass


def in_python(text, values):
    """The formula's value by Python's own evaluation. Raises `Fails` where Python raises."""
    try:
        return int(eval(re.sub(r"\b(\d+)k\b", r"(\1 * 1024)", text), dict(FUNCTIONS), values))
    except (ZeroDivisionError, ValueError):
        raise Fails from None
