"""The user's own values for `draft` to use, from a list of them or from their logs."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, notice, some_of
from feasible_mass.core.records import Schema, Tool
from feasible_mass.data.csv_records import CSV_SUFFIXES, read_table
from feasible_mass.data.json_records import read_records
from feasible_mass.data.load import Loader
from feasible_mass.data.synthetic.schema_values import ValuePools, words_of
from feasible_mass.grammar.grounding.arguments import values_of
from feasible_mass.grammar.schema.simple import resolved, simplified
from feasible_mass.grammar.schema.validity import validator_of


def read_values(
    tools: list[Tool], files: list[str], logs: list[str], tools_file: str
) -> ValuePools:
    """Return the values that fit each argument's schema. Those that do not are reported."""
    places = {
        (tool["function"]["name"], path): (shape, root)
        for tool in tools
        if (root := simplified(tool["function"]["parameters"]).schema)
        for path, shape in _leaves(root, root, "", depth=8)
    }
    names = [(each, f"{t}.{path}") for t, path in places for each in (path, f"{t}.{path}")]
    given: ValuePools = {}
    for name in files:
        for argument, values in _listed(Path(name).expanduser(), dict(names)).items():
            meant = [key for spelling, key in names if spelling == argument]
            meant = meant or [key for each, key in names if words_of(each) == words_of(argument)]
            if not meant and (near := get_close_matches(argument, dict(names), n=1, cutoff=0.8)):
                raise InputError(
                    f"{name}: no tool has the argument `{argument}`. Did you mean `{near[0]}`?"
                )
            if not meant:
                notice(f"{name}: no tool has an argument `{argument}`, so its values are not used.")
            for key in meant:
                given.setdefault(key, []).extend(values)
    for example in Loader(tools_file, "train", replace_tools=True).examples(*logs):
        for place, value in values_of(example.calls):
            given.setdefault(str(place), []).append(value)
    pools = {f"{t}.{path}": _fitting(f"{t}.{path}", given, *at) for (t, path), at in places.items()}
    if not (pools := {key: values for key, values in pools.items() if values}):
        raise InputError(
            f"no value in {some_of(files + logs)} fits an argument. Check its names and types."
        )
    return pools


def _listed(path: Path, names: Collection[str]) -> ValuePools:
    if path.suffix.lower() in CSV_SUFFIXES:
        return _columns(path, names)
    listed: ValuePools = {}
    for source, record in read_records(path):
        if "messages" in record or "request" in record:
            raise InputError(f"{source}: this is a conversation. Pass a log as --values_from.")
        for argument, values in record.items():
            listed.setdefault(argument, []).extend(values if isinstance(values, list) else [values])
    return listed


def _columns(path: Path, names: Collection[str]) -> ValuePools:
    def is_header(cells: list[str]) -> bool:
        known = list(map(words_of, names))
        return any(words_of(c) in known or get_close_matches(c, names, 1, 0.8) for c in cells)

    columns: ValuePools = {}
    for _, row in read_table(path, is_header, "the arguments' names"):
        for heading, cell in row.items():
            columns.setdefault(heading, []).append(cell)
    return columns


def _leaves(shape: Schema, root: Schema, path: str, depth: int) -> Iterator[tuple[str, Schema]]:
    """Yield each argument that holds no further ones. A list's items stand where the list does."""
    shape = resolved(shape, root) if isinstance(shape, dict) else {}
    branches = [each for each in shape.get("anyOf", []) if each.get("enum") != [None]]
    if not depth:
        return
    if len(branches) == 1:
        yield from _leaves(branches[0], root, path, depth - 1)
    elif shape.get("type") == "array":
        yield from _leaves(shape["items"], root, path, depth - 1)
    elif shape.get("type") == "object":
        for key, child in shape["properties"].items():
            yield from _leaves(child, root, f"{path}.{key}" if path else key, depth - 1)
    else:
        yield path, shape


def _fitting(key: str, given: ValuePools, shape: Schema, root: Schema) -> list[Any]:
    is_valid = validator_of(root).evolve(schema=shape).is_valid
    fitting, unfit = [], []
    for value in {strict_json.dumps(each): each for each in given.get(key, [])}.values():
        if readings := list(filter(is_valid, _readings(value))):
            is_whole = shape.get("type") == "integer"  # a spreadsheet may write 12 as 1.2E+01
            fitting.append(int(readings[0]) if is_whole else readings[0])
        else:
            unfit.append(repr(value))
    if unfit:
        notice(f"`{key}`: {len(unfit)} values break its schema, and are not used: {some_of(unfit)}")
    return fitting


def _readings(value: Any) -> list[Any]:
    """Return what a table's cell may stand for: its text, a number or a truth value."""
    try:
        return [value, strict_json.loads(value.lower())] if isinstance(value, str) else [value]
    except ValueError:
        return [value]
