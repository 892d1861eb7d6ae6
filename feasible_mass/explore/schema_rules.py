"""The structure of a schema, or of a turn of calls, as rules to draw: keys, values and branches.

They allow more than the grammar does. They only have to follow the text that it allows.
"""

from math import inf

from feasible_mass import strict_json
from feasible_mass.formats.syntax import Syntax
from feasible_mass.records import CallRules, Json
from feasible_mass.schemas.ebnf import read_ebnf
from feasible_mass.schemas.expressions import (
    ROOT,
    Box,
    Expression,
    RuleName,
    Rules,
    Text,
    chain,
    either,
    optional,
)
from feasible_mass.schemas.patterns import ANY_CHARACTER, Repeat
from feasible_mass.schemas.simple import simplified

UNDRAWN = read_ebnf(r"""
    json.string ::= "\"" ([^"\\] | "\\" [^\n])* "\""
    json.number ::= "-"? [0-9]+ ("." [0-9]+)? ([eE] [+-]? [0-9]+)?
    json.any ::= json.string | json.number | "true" | "false" | "null"
        | "[" (json.any ", "?)* "]" | "{" (json.string ": " json.any ", "?)* "}"
""")
_MOST_BRANCHES = 8  # of an enum
_COMMA = optional(Text(", "))


def schema_rules(simple: Json) -> Rules:
    rules: Rules = {}
    return {ROOT: _with_definitions(simple, "", rules)} | rules


def turn_rules(schemas: dict[str, Json], syntax: Syntax, allowed: CallRules) -> Rules:
    rules: Rules = {}
    opening, _, closing = syntax.head("?").partition('"?"')
    tools = tuple(
        chain(
            Box(name, Text(strict_json.dumps(name) + closing)),
            _with_definitions(simple, f"{name}: ", rules),
        )
        for name, schema in schemas.items()
        if (simple := simplified(schema).schema) is not None
    )
    turn = chain(Text(opening), either(*tools), Text(syntax.tail))
    if allowed.parallel_tool_calls:
        turn = Repeat(chain(turn, optional(Text(syntax.separator))), 1, inf)
    if allowed.tool_choice == "auto":
        turn = either(turn, Box("a plain reply", Repeat(ANY_CHARACTER, 0, inf)))
    return {ROOT: turn} | rules


def _with_definitions(simple: Json, owner: str, rules: Rules) -> Expression:
    for name, shape in simple.get("$defs", {}).items():
        rules[f"{owner}${name}"] = _value(shape, owner)
    return _value(simple, owner)


def _value(shape: Json | bool, owner: str) -> Expression:
    if not isinstance(shape, dict):
        shape = {}
    if "$ref" in shape:
        return RuleName(f"{owner}${shape['$ref'].rpartition('/')[2]}")
    if "anyOf" in shape:
        return either(*(_value(each, owner) for each in shape["anyOf"]))
    if "enum" in shape:
        values = either(*(Text(strict_json.dumps(value)) for value in shape["enum"]))
        count = len(values.options)
        return values if count <= _MOST_BRANCHES else Box(f"one of {count} values", values)
    kind = shape.get("type")
    if kind == "object":
        return _object(shape, owner)
    if kind == "array":
        return _array(shape, owner)
    rule = {"string": "string", "integer": "number", "number": "number"}.get(str(kind), "any")
    return Box(kind or "any value", RuleName(f"json.{rule}"))


def _object(shape: Json, owner: str) -> Expression:
    members = []
    for key, child in shape.get("properties", {}).items():
        spelled = strict_json.dumps(key) + ":"
        member = chain(Box(spelled, chain(_COMMA, Text(spelled + " "))), _value(child, owner))
        members.append(member if key in shape.get("required", []) else optional(member))
    others = [*shape.get("patternProperties", {}).values(), shape.get("additionalProperties", {})]
    if others[0] is not False:
        key = Box("any key:", chain(_COMMA, RuleName("json.string"), Text(": ")))
        members.append(Repeat(chain(key, _value(others[0], owner)), 0, inf))
    return chain(Text("{"), *members, Text("}"))


def _array(shape: Json, owner: str) -> Expression:
    def item(child: Json | bool) -> Expression:
        return chain(_value(child, owner), _COMMA)

    items = [optional(item(child)) for child in shape.get("prefixItems", [])]
    if shape.get("items") is not False:
        items.append(Repeat(item(shape.get("items", {})), 0, inf))
    return chain(Text("["), *items, Text("]"))
