"""Reads the corpus's tools from compact YAML: each gives a schema, and ways to ask for a call.

A tool is `name: {about, ask, with}`. Each entry of `with` is `kind; description` for a required
argument, which every `ask` mentions, or `kind; description; clause` for an optional one. A kind is
a pool or an object from values.yaml, a range `1..9` or `0.5..9.5`, an enum `a/b=words for b`, `list
of kind`, or `bool`, whose clause is `words for true/words for false`. ` | ` separates alternative
wordings of a clause.
"""

import random
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from feasible_mass.core.records import Function, Json, Schema, Tool


@cache
def read_yaml(name: str) -> Json:
    return yaml.safe_load((files(__package__) / f"{name}.yaml").read_bytes())


@dataclass(frozen=True)
class ToolSpec:
    domain: str
    name: str
    spec: Json
    values: Json = field(default_factory=lambda: read_yaml("values"))  # the pools and objects

    def definition(self) -> Tool:
        schema = _schema(self.spec, self.values)
        function = Function(name=self.name, description=self.spec["about"], parameters=schema)
        return {"type": "function", "function": function}

    def draw(self, rng: random.Random) -> tuple[Json, str]:
        """Return arguments, and a request that states them."""
        return _draw_object(self.spec, self.values, rng)

    def draw_argument(self, name: str, rng: random.Random) -> tuple[Any, str]:
        """Return one argument's value, and the words that state it."""
        return draw_kind(self.spec["with"][name].partition(";")[0], self.values, rng)


def read_specs(name: str) -> list[ToolSpec]:
    return [
        ToolSpec(domain, tool_name, spec)
        for domain, tools in read_yaml(name).items()
        for tool_name, spec in tools.items()
    ]


def _fields(spec: Json) -> list[tuple[str, str, str, str]]:
    """Return (name, kind, description, clause) for each argument. A required one has no clause."""
    parts = {name: [*entry.split("; "), ""] for name, entry in spec["with"].items()}
    return [(name, part[0], part[1], part[2]) for name, part in parts.items()]


def _schema(spec: Json, pools: Json) -> Schema:
    fields = _fields(spec)
    return {
        "type": "object",
        "properties": {
            name: _kind_schema(kind, pools) | ({"description": description} if description else {})
            for name, kind, description, _ in fields
        },
        "required": [name for name, _, _, clause in fields if not clause],
    }


def _kind_schema(kind: str, pools: Json) -> Schema:
    if kind.startswith("list of "):
        return {"type": "array", "items": _kind_schema(kind.removeprefix("list of "), pools)}
    if kind == "bool":
        return {"type": "boolean"}
    if ".." in kind:
        return {"type": "number" if _decimals(kind) else "integer"}
    if "/" in kind:
        return {"type": "string", "enum": [option.partition("=")[0] for option in kind.split("/")]}
    named = pools[kind]
    return _schema(named, pools) if isinstance(named, dict) else {"type": "string"}


def _decimals(number_range: str) -> int:
    return len(number_range.partition("..")[0].partition(".")[2])


def _draw_object(spec: Json, pools: Json, rng: random.Random) -> tuple[Json, str]:
    values, spoken, clauses = {}, {}, []
    for name, kind, _, clause in _fields(spec):
        if clause and rng.random() < 0.5:
            continue
        values[name], spoken[name] = draw_kind(kind, pools, rng)
        if " | " in clause:
            clause = rng.choice(clause.split(" | "))
        if kind == "bool":
            clauses.append(clause.split("/")[not values[name]])
        elif clause:
            clauses.append(clause.format(spoken[name]))
    rng.shuffle(clauses)
    return values, ", ".join([rng.choice(spec["ask"]).format(**spoken), *clauses])


def draw_kind(kind: str, pools: Json, rng: random.Random) -> tuple[Any, str]:
    """Return a value of this kind, and the words that state it."""
    if kind.startswith("list of "):
        drawn = [
            draw_kind(kind.removeprefix("list of "), pools, rng) for _ in range(rng.randint(2, 3))
        ]
        items = {words: value for value, words in drawn}
        *first, last = items
        return list(items.values()), f"{', '.join(first)} and {last}" if first else last
    if kind == "bool":
        return rng.random() < 0.5, ""
    if ".." in kind:
        low, high = map(float, kind.split(".."))
        number = round(rng.uniform(low, high), _decimals(kind) or None)
        return number, str(number)
    if "/" in kind:
        value, _, words = rng.choice(kind.split("/")).partition("=")
        return value, words or value
    named = pools[kind]
    if isinstance(named, dict):
        return _draw_object(named, pools, rng)
    text = rng.choice(named.split(" | "))
    return text, text
