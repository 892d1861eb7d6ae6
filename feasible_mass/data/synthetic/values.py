"""Argument values for `draft`: drawn from a schema, or read from the user's lists and logs."""

import random
import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from itertools import count
from math import inf
from pathlib import Path
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, notice, some_of
from feasible_mass.core.records import Json, Schema, Tool, schemas_of
from feasible_mass.data.csv_records import CSV_SUFFIXES, read_table, without_last_total
from feasible_mass.data.json_records import read_records
from feasible_mass.data.load import Loader
from feasible_mass.data.synthetic.pools import hinted, pool, words_of
from feasible_mass.grammar.grounding.arguments import values_of
from feasible_mass.grammar.schema.patterns import Chain, Chars, Choice, Node, strings
from feasible_mass.grammar.schema.simple import resolved, simplified
from feasible_mass.grammar.schema.validity import validator_of

ValuePools = dict[str, list[Any]]  # by `tool.argument`, with dots for deeper keys

_MAX_DEPTH = 4  # nothing optional is drawn below this, so that a recursive schema ends
_SAMPLED = 20  # of a pool's values, to find one that fits the schema
_READABLE = [code for code in range(128) if chr(code).isalnum()]
_SHOWN_IN_A_DESCRIPTION = re.compile(r"""(?<!\w)['"`]([^'"`\n]{1,40})['"`](?!\w)""")


class Values:
    """Draws values for a simplified schema. Names, formats and descriptions hint at likely ones."""

    def __init__(self, root: Schema, rng: random.Random, pools: ValuePools | None = None) -> None:
        self._pools = pools or {}
        self._root, self._rng, self._validator = root, rng, validator_of(root)

    def draw(self, shape: Schema, name: str = "", depth: int = 0, path: str = "") -> Any:
        """Raises RecursionError if no finite value fits the schema."""
        shape = resolved(shape, self._root)
        if "anyOf" in shape:
            stated = [each for each in shape["anyOf"] if each.get("enum") != [None]]
            shape = self._rng.choice(stated if stated and depth < _MAX_DEPTH else shape["anyOf"])
        if path in self._pools and shape.get("type") not in ("array", "object"):
            return self._rng.choice(self._pools[path])
        if "enum" in shape:
            return self._rng.choice(
                [v for v in shape["enum"] if v not in (None, [])] or shape["enum"]
            )
        kind = shape.get("type", "string")
        if kind == "object":
            return self._object(shape, depth, path)
        if kind == "array":
            return self._array(shape, name, depth, path)
        if self._rng.random() < 0.3 and (shown := self._fitting(examples_in(shape), shape)):
            return self._rng.choice(shown)
        return self._string(shape, name) if kind == "string" else self._number(shape, name)

    def _object(self, shape: Schema, depth: int, path: str) -> Json:
        properties = shape["properties"]
        if not properties and depth and shape["additionalProperties"] is not False:
            properties = {self._rng.choice(pool("word")): shape["additionalProperties"]}
        optional = [key for key in properties if key not in shape["required"]]
        fewest = shape.get("minProperties", int(depth > 0)) - len(shape["required"])
        wanted = max(fewest, self._rng.randint(0, 3) if depth < _MAX_DEPTH else 0)
        taken = shape["required"] + self._rng.sample(optional, min(wanted, len(optional)))
        return {
            k: self.draw(s, k, depth + 1, f"{path}.{k}")
            for k, s in properties.items()
            if k in taken
        }

    def _array(self, shape: Schema, name: str, depth: int, path: str) -> list[Any]:
        first = shape.get("prefixItems", [])
        size = len(first) or (self._rng.randint(1, 3) if depth < _MAX_DEPTH else 0)
        size = min(max(size, shape.get("minItems", 0)), shape.get("maxItems", inf))
        items: list[Any] = []
        for each in (first + [shape["items"]] * size)[:size]:
            item = self.draw(each, name, depth + 1, path)
            if first or item not in items or len(items) < shape.get("minItems", 0):
                items.append(item)
        return items

    def _string(self, shape: Schema, name: str) -> str:
        hints = [words_of(str(shape.get(key, ""))) for key in ("format", "description")]
        hints[0] = hints[0].replace("date time", "datetime")
        kind = hinted([hints[0], words_of(name), hints[1]], "strings")
        known = pool(kind or ("title" if "name" in words_of(name).split() else "word"))
        if fitting := self._fitting(self._rng.choices(known, k=_SAMPLED), shape):
            return self._rng.choice(fitting)
        lengths = shape.get("minLength", 0), shape.get("maxLength", inf)
        tree, _ = strings(shape.get("pattern", ""), *lengths)
        return self._text(tree) if tree else ""

    def _text(self, node: Node) -> str:
        """Draw a string that matches a parsed pattern."""
        match node:
            case Chars(ranges):
                readable = [c for c in _READABLE if any(a <= c <= b for a, b in ranges)]
                return chr(self._rng.choice(readable or [high for _, high in ranges[:1]]))
            case Chain(parts):
                return "".join(map(self._text, parts))
            case Choice(options):
                return self._text(self._rng.choice(options))
        times = self._rng.randint(node.least, int(min(node.most, node.least + 5)))
        return "".join(self._text(node.body) for _ in range(times))

    def _number(self, shape: Schema, name: str) -> float:
        least, most = shape.get("minimum", -inf), shape.get("maximum", inf)
        usual = hinted([words_of(name)], "numbers") or self._rng.choice(["1..20", "1..200"])
        start, end = map(int, usual.split(".."))
        low, high = max(start, least), min(end, most)
        if low >= high:
            low = least if least > -inf else most - (end - start)
            high = min(most, low + (end - start))
        if shape["type"] == "integer":
            return self._rng.randint(int(low), int(high)) * shape.get("multipleOf", 1)
        number = self._rng.uniform(low, high)
        rounded = (
            round(number, places or None) for places in count(self._rng.choice((0, 0, 1, 2)))
        )
        return next(each for each in rounded if least <= each <= most)

    def _fitting(self, candidates: list[Any], shape: Schema) -> list[Any]:
        return list(filter(self._validator.evolve(schema=shape).is_valid, candidates))


def examples_in(shape: Schema) -> list[Any]:
    """Return the schema's `examples`, and the values quoted in its description."""
    examples = shape.get("examples")
    quoted = _SHOWN_IN_A_DESCRIPTION.findall(str(shape.get("description", "")))
    return (examples if isinstance(examples, list) else []) + quoted


def read_values(
    tools: list[Tool], files: list[str], logs: list[str], tools_file: str
) -> ValuePools:
    """Return the user's values by `tool.argument`, from JSON or CSV lists and from logged calls.

    A value that breaks its argument's schema is reported and left out.
    """
    shapes, names = {}, []  # each argument may be named with or without its tool and its path
    for tool, schema in schemas_of(tools).items():
        if root := simplified(schema).schema:
            for path, shape in _leaves(root, root, "", depth=8):
                shapes[key := f"{tool}.{path}"] = shape, root
                names += [(each, key) for each in dict.fromkeys((path, key, path.split(".")[-1]))]
    given: ValuePools = {}
    for name in files:
        for argument, values in _read_lists(Path(name).expanduser(), dict(names)).items():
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
    pools = {key: _valid_values(key, given, *at) for key, at in shapes.items()}
    if not (pools := {key: values for key, values in pools.items() if values}):
        raise InputError(
            f"no value in {some_of(files + logs)} fits an argument. Check its names and types."
        )
    return pools


def _read_lists(path: Path, names: Collection[str]) -> ValuePools:
    if path.suffix.lower() in CSV_SUFFIXES:
        return _read_columns(path, names)
    listed: ValuePools = {}
    for source, record in read_records(path):
        if "messages" in record or "request" in record:
            raise InputError(f"{source}: this is a conversation. Pass a log as --values_from.")
        for argument, values in record.items():
            listed.setdefault(argument, []).extend(values if isinstance(values, list) else [values])
    return listed


def _read_columns(path: Path, names: Collection[str]) -> ValuePools:
    def is_header(cells: list[str]) -> bool:
        known = list(map(words_of, names))
        return any(words_of(c) in known or get_close_matches(c, names, 1, 0.8) for c in cells)

    columns: ValuePools = {}
    rows = list(read_table(path, is_header, "the arguments' names"))
    is_wide = any(len(row) > 1 for _, row in rows)
    for _, row in without_last_total(rows) if is_wide else rows:
        for heading, cell in row.items():
            columns.setdefault(heading, []).append(cell)
    return columns


def _leaves(shape: Schema, root: Schema, path: str, depth: int) -> Iterator[tuple[str, Schema]]:
    """Yield the path and schema of each scalar argument. A list's items have the list's path."""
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


def _valid_values(key: str, given: ValuePools, shape: Schema, root: Schema) -> list[Any]:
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
    """Return what a table cell may mean: its text, a number or a boolean."""
    try:
        return [value, strict_json.loads(value.lower())] if isinstance(value, str) else [value]
    except ValueError:
        return [value]
