"""Turns tool parameters as people write them into standard JSON Schema, and checks the result."""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from typing import Any

import regex
from jsonschema import Draft4Validator, Draft202012Validator, SchemaError

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Schema
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.grammar.schema.patterns import ascii_classes
from feasible_mass.grammar.schema.structure import (
    BRANCHES,
    HOLD_NAMED_SCHEMAS,
    HOLD_SCHEMAS,
    parts_with_paths,
    shapes_of,
    target_of,
)
from feasible_mass.grammar.schema.validity import compiled, dialect_of

PYTHON_TYPES = {
    **dict.fromkeys(("list", "tuple", "set"), "array"),
    **{"bool": "boolean", "dict": "object", "float": "number", "int": "integer"},
    **{"str": "string", "none": "null"},
}
_COUNTS = {end + what for end in ("min", "max") for what in ("Items", "Length", "Properties")}
_BOUND_OF = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_KEYWORDS = {
    *Draft202012Validator.VALIDATORS,
    *Draft4Validator.VALIDATORS,
    *("title", "description", "default", "example", "examples", "nullable", "definitions", "$defs"),
    *("then", "else", "minContains", "maxContains", "propertyOrdering", "parameters"),
}


def standard_schema(parameters: Any) -> Schema:
    """Return the checked JSON Schema of a tool's arguments."""
    schema = _standard_root(parameters or {})
    kinds = schema.get("type", "object") if isinstance(schema, dict) else None
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        raise InputError("`parameters` must be a JSON Schema of type `object`.")
    is_empty = schema.keys() <= {"$schema", "title", "description", "additionalProperties"}
    if is_empty and not any(isinstance(value, dict) for value in schema.values()):
        schema = {"type": "object", "properties": {}} | schema
    if not schema.keys() & {"type", "properties", "$ref", *BRANCHES}:
        raise InputError('`parameters` declares nothing. Put the arguments under "properties".')
    _check(schema)
    return schema


def standard_value_schema(written: Any) -> Schema:
    """Return the checked JSON Schema of a value of any type."""
    if not isinstance(written, dict):
        raise InputError('The schema must be a JSON object, such as {"type": "string"}.')
    _check(schema := _standard_root(written))
    return schema


def _standard_root(written: Any) -> Any:
    dialect = written.get("$schema") if isinstance(written, dict) else None
    root = _standard(written, names_its_draft="/draft-0" in str(dialect))
    for _, part in parts_with_paths(root):
        if part is not root:  # one dialect applies to the whole schema
            part.pop("$schema", None)
    return root


def _standard(schema: Any, names_its_draft: bool) -> Any:
    if isinstance(schema, list):
        return [_standard(child, names_its_draft) for child in schema]
    if not isinstance(schema, dict):
        return schema
    standard: Schema = {}
    for key, value in schema.items():
        if value is None and key not in ("default", "const"):  # Arrow's filler for an absent key
            continue
        if key in _COUNTS and isinstance(value, str) and value.isdecimal():
            value = int(value)  # Gemini's API writes counts as strings
        if key == "type":
            if "any" not in (types := _standard_types(value)):
                standard[key] = types if isinstance(value, list) else types[0]
        elif key == "properties" and value == []:  # PHP's empty object
            standard[key] = {}
        elif key == "examples" and not isinstance(value, list):
            standard[key] = [value]
        elif key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            named = {name: child for name, child in value.items() if child is not None}
            standard[key] = {k: _standard(child, names_its_draft) for k, child in named.items()}
        else:
            standard[key] = _standard(value, names_its_draft) if key in HOLD_SCHEMAS else value
    if not names_its_draft:
        _update_older_keywords(standard)
    _gather_required(standard, schema.get("properties"))
    return standard


def _standard_types(written: Any) -> list[Any]:
    names = written if isinstance(written, list) else [written]
    return [PYTHON_TYPES.get(n.lower(), n.lower()) if isinstance(n, str) else n for n in names]


def _update_older_keywords(schema: Schema) -> None:
    if str(schema.get("$id")).startswith("#"):
        del schema["$id"]
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for exclusive, bound in _BOUND_OF.items():
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _gather_required(schema: Schema, properties_as_written: Any) -> None:
    """Move a property's `"required": true` into its object's list."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    if isinstance(properties_as_written, dict) and isinstance(schema.get("required", []), list):
        for name, child in properties_as_written.items():
            if isinstance(child, dict) and child.get("required") is True:
                schema["required"] = [*(n for n in schema.get("required", []) if n != name), name]


@cached_by_value(4096)
def _check(root: Schema) -> None:
    _check_keywords(root, root)
    waiting, seen = [("#", root)], {id(root)}
    while waiting:
        top_path, top = waiting.pop()
        for path, schema in parts_with_paths(top, top_path):
            seen.add(id(schema))
            if "$ref" in schema and id(target := target_of(schema["$ref"], root)) not in seen:
                seen.add(id(target))
                _check_keywords(target, root)  # it may lie where the root's check does not look
                waiting.append((schema["$ref"], target))
            shapes_of(schema, root)  # raises on a cycle, or on too many branches
            _check_patterns(schema, path)


def _check_keywords(schema: Any, root: Schema) -> None:
    try:
        dialect: Any = dialect_of(root)
        dialect.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise InputError(
            f"not a JSON Schema at {error.json_path}: {error.message}. Correct the schema."
        ) from None


def _check_patterns(schema: Schema, path: str) -> None:
    try:
        for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", {})):
            compiled(ascii_classes(pattern))
    except (regex.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"the pattern {pattern[:80]!r} at {path} is not a valid regular expression "
            f"({getattr(error, 'msg', error)}{position_of(pattern)}). Correct it."
        ) from None


def position_of(pattern: str) -> str:
    """Return where a pattern breaks. The error's own position is in a rewritten pattern."""
    try:
        re.compile(pattern)
    except re.error as own:
        return f", at character {own.pos + 1}" if own.pos is not None else ""
    except (OverflowError, RecursionError):
        pass
    return ""


def slips_in(root: Schema) -> Iterator[str]:
    """Describe each key that looks like a misspelled keyword, since JSON Schema ignores unknown
    keys, and each required name that no `properties` declares."""
    declared = {key for _, each in parts_with_paths(root) for key in each.get("properties", ())}
    for path, schema in parts_with_paths(root):
        yield from slips_in_keys(schema, _KEYWORDS, f" at {path}")
        own, required = schema.get("properties", {}), schema.get("required")
        is_combined = bool(schema.keys() & {"$ref", *BRANCHES}) or "Of/" in path
        for key in required if own and isinstance(required, list) else ():
            if key not in (declared if is_combined else own):
                near = get_close_matches(key, own, 1)
                meant = f", and may be a misspelling of `{near[0]}`" if near else ""
                yield f"`required` at {path} names `{key}`, which is not in `properties`{meant}"


def slips_in_keys(keys: Iterable[str], known: Collection[str], place: str = "") -> Iterator[str]:
    for key in keys:
        if key not in known and (near := get_close_matches(key.lower(), known, 1, cutoff=0.75)):
            yield f"`{key}`{place} has no effect, and may be a misspelling of `{near[0]}`"
