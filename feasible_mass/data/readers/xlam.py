"""xLAM's records: a query, its answers, and tools whose parameters are a flat map."""

import ast
import re
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, Schema
from feasible_mass.data.embedded import decoded, parse_python
from feasible_mass.grammar.schema.branches import TYPES
from feasible_mass.grammar.schema.standard import PYTHON_TYPES

_REMARK = re.compile(r",\s*(optional|default)\b.*", re.IGNORECASE | re.DOTALL)


def matches(record: Json) -> bool:
    return isinstance(record.get("query"), str) and "calling" not in record


def read(record: Json) -> Json:
    record = dict(record)
    messages: list[Json] = [{"role": "user", "content": record.pop("query")}]
    if "answers" in record:
        messages.append({"role": "assistant", "tool_calls": record.pop("answers")})
    elif record.keys() & {"answer", "calls", "tool_calls", "response", "output"}:
        raise InputError("a `query` needs its calls under `answers`. Move them there.")
    tools = decoded(record.get("tools"), "tools")
    tools = list(map(_tool, tools)) if isinstance(tools, list) else tools
    return record | {"messages": messages, "tools": tools}


def _tool(tool: Any) -> Any:
    parameters = tool.get("parameters") if isinstance(tool, dict) else None
    if not isinstance(parameters, dict) or not parameters:
        return tool
    parameters = {name: each for name, each in parameters.items() if each is not None}
    if not all(isinstance(each, dict) for each in parameters.values()):
        return tool  # JSON Schema, whose own `type` is a word
    properties, required = {}, []
    for name, parameter in parameters.items():
        parameter = {key: value for key, value in parameter.items() if value is not None}
        written = parameter.get("type", "")
        rest = {key: value for key, value in parameter.items() if key not in ("type", "required")}
        properties[name] = _type_schema(_REMARK.sub("", str(written))) | rest
        optional = "default" in parameter or re.search("optional|default", str(written), re.I)
        if parameter.get("required", not optional):
            required.append(name)
    return tool | {"parameters": {"type": "object", "properties": properties, "required": required}}


def _type_schema(annotation: str) -> Schema:
    try:
        return _schema(parse_python(annotation))
    except (ValueError, RecursionError):
        return {}


def _schema(node: ast.expr) -> Schema:
    """Return a type annotation's schema. A type that JSON lacks allows anything."""
    match node:
        case ast.Name(name):
            kind = PYTHON_TYPES.get(name.lower(), name.lower())
            return {"type": kind} if kind in TYPES else {}
        case ast.Constant(None):
            return {"type": "null"}
        case ast.BinOp(left, ast.BitOr(), right):
            return {"anyOf": [_schema(left), _schema(right)]}
        case ast.Subscript(ast.Name(name) as outer, inner):
            given = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            is_open = isinstance(given[-1], ast.Constant) and given[-1].value is ...
            return _generic(name.lower(), _schema(outer), [_schema(g) for g in given], is_open)
    return {}


def _generic(name: str, outer: Schema, inner: list[Schema], is_open: bool) -> Schema:
    if name in ("union", "optional"):
        return {"anyOf": inner + [{"type": "null"}] * (name == "optional")}
    if name == "tuple" and len(inner) > 1 and not is_open:
        return outer | {"prefixItems": inner, "minItems": len(inner), "maxItems": len(inner)}
    if outer.get("type") == "array":
        return outer | {"items": inner[0]}
    return outer | {"additionalProperties": inner[-1]} if name == "dict" else outer
