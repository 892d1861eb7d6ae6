"""Null where a schema's author allows it, though JSON Schema would not."""

from copy import deepcopy
from typing import Any

from feasible_mass.grammar.schema.structure import BRANCHES, parts_with_paths


def with_nulls(schema: Any) -> Any:
    """Spell out OpenAPI's `nullable: true`, and add null to an enum whose `type` lists it. A prompt
    shows the schema as it was written, so that an adapter still knows its tools."""
    if "null" not in str(schema):
        return schema
    schema = deepcopy(schema)
    for _, part in list(parts_with_paths(schema)):
        kinds = part["type"] if isinstance(part.get("type"), list) else [part.get("type")]
        if part.pop("nullable", None) is True:
            if part.keys() & {*BRANCHES, "$ref", "const"} and not part.keys() & {
                "$defs",
                "definitions",
            }:
                notes = {key: part[key] for key in ("description", "default") if key in part}
                inner = dict(part)
                part.clear()
                part |= notes | {"anyOf": [inner, {"type": "null"}]}
            elif "type" in part and "null" not in kinds:
                part["type"] = [*kinds, "null"]
            elif part.keys() & {"properties", "items"} and "type" not in part:
                part["type"] = ["object" if "properties" in part else "array", "null"]
        elif "null" not in kinds:
            continue
        if isinstance(part.get("enum"), list) and None not in part["enum"]:
            part["enum"] = [*part["enum"], None]
    return schema
