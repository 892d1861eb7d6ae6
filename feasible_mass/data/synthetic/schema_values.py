"""Draws a value for a simple schema. Names, formats and descriptions hint at a likely one."""

import random
import re
from itertools import count
from math import inf
from typing import Any

from feasible_mass.core.records import Json, Schema
from feasible_mass.data.synthetic.tool_specs import read_yaml
from feasible_mass.grammar.schema.patterns import Chain, Chars, Choice, Node, strings
from feasible_mass.grammar.schema.simple import resolved
from feasible_mass.grammar.schema.validity import validator_of

ValuePools = dict[str, list[Any]]  # by `tool.argument`, with dots for deeper keys

_MAX_DEPTH = 4  # from here on nothing optional is drawn, so that a recursive schema ends
_READABLE = [code for code in range(128) if chr(code).isalnum()]
_SHOWN_IN_A_DESCRIPTION = re.compile(r"""(?<!\w)['"`]([^'"`\n]{1,40})['"`](?!\w)""")


def words_of(name: str) -> str:
    """Split a name into words: `getUserID` and `get_user.id` both give "get user id"."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced)).lower() or name


class Values:
    def __init__(self, root: Schema, rng: random.Random, pools: ValuePools | None = None) -> None:
        """`pools` hold the values to draw from, by their path."""
        self._pools = pools or {}
        self._root, self._rng, self._validator = root, rng, validator_of(root)

    def draw(self, shape: Schema, name: str = "", depth: int = 0, path: str = "") -> Any:
        """Raise RecursionError for a schema that no finite value fits."""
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
        if self._rng.random() < 0.3 and (shown := self._fitting(_shown(shape), shape)):
            return self._rng.choice(shown)
        return self._string(shape, name) if kind == "string" else self._number(shape, name)

    def _object(self, shape: Schema, depth: int, path: str) -> Json:
        properties = shape["properties"]
        if not properties and depth and shape["additionalProperties"] is not False:
            properties = {self._rng.choice(_pool("word")): shape["additionalProperties"]}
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
        pool = _pool(_hinted([hints[0], words_of(name), hints[1]], "strings") or "word")
        if fitting := self._fitting(pool, shape):
            return self._rng.choice(fitting)
        lengths = shape.get("minLength", 0), shape.get("maxLength", inf)
        tree, _ = strings(shape.get("pattern", ""), *lengths)
        return self._text(tree) if tree else ""

    def _text(self, node: Node) -> str:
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
        usual = _hinted([words_of(name)], "numbers") or self._rng.choice(["1..20", "1..200"])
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


def _shown(shape: Schema) -> list[Any]:
    examples = shape.get("examples")
    quoted = _SHOWN_IN_A_DESCRIPTION.findall(str(shape.get("description", "")))
    return (examples if isinstance(examples, list) else []) + quoted


def _hinted(texts: list[str], section: str) -> str | None:
    """Return the hint for the last known word in the first text that has one."""
    known = {w: key for key, words in read_yaml("hints")[section].items() for w in words.split()}
    for text in texts:
        for word in reversed(text.split()):
            if hint := known.get(word) or known.get(word.removesuffix("s")):
                return hint
    return None


def _pool(name: str) -> list[str]:
    return (read_yaml("hints")["pools"].get(name) or read_yaml("values")[name]).split(" | ")
