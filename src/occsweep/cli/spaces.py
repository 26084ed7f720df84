"""A space from a command's flags, and from the definition that they override."""

from collections.abc import Mapping
from typing import Any

from occsweep.cli import common
from occsweep.sweeps.definition import read_definition


def with_definition(path: str | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for `sweep`. A flag replaces its key, or its one entry in a table."""
    definition = {} if path is None else read_definition(path)
    given = {key: value for key, value in flags.items() if value is not None and key != "spec"}
    if "where" in given and "where" in definition:
        common.note("--where replaces the definition's conditions; repeat those that you need")
    formulas: dict[str, str] = {}
    for name, text in given.pop("define", []):
        if formulas.setdefault(name, text) != text:
            raise ValueError(f"--define gives {name} twice")
    tables = {
        "axes": common.by_name(given.pop("axis", None)),
        "vary": common.by_name(given.pop("vary", None)),
        "define": formulas,
    }
    merged = {key: definition.get(key, {}) | table for key, table in tables.items() if table}
    return definition | given | merged
