"""Arguments as the grammar spells them: keys in the schema's order, 5 for the integer 5.0."""

from typing import Any

from jsonschema.protocols import Validator

from feasible_mass.core import strict_json
from feasible_mass.core.records import Json, Schema
from feasible_mass.grammar.schema.simple import resolved, simplified, simplified_value
from feasible_mass.grammar.schema.validity import validator_of


def canonical_arguments(arguments: Json, schema: Schema) -> Json:
    """Return equal arguments, as the grammar writes them. What breaks the schema stays as it is."""
    root = simplified(schema).schema or {}
    return _canonical(arguments, root, root, validator_of(root))


def canonical_text(text: str, schema: Schema | None) -> str:
    """Return an answer as the grammar writes it. A text that is no JSON stays as it is."""
    if schema is None:
        return text
    root = simplified_value(schema).schema or {}
    try:
        return strict_json.dumps(
            _canonical(strict_json.loads(text), root, root, validator_of(root))
        )
    except ValueError:
        return text


def _canonical(value: Any, shape: Any, root: Schema, validator: Validator) -> Any:
    def fits(candidate: Schema) -> bool:
        return validator.evolve(schema=candidate).is_valid(value)

    shape = resolved(shape or {}, root)
    if "anyOf" in shape:
        shape = next(filter(fits, shape["anyOf"]), {})
    if "enum" in shape:
        return next(
            (each for each in shape["enum"] if each == value and fits({"const": each})), value
        )
    if isinstance(value, dict):
        properties = shape.get("properties", {})
        patterned = shape.get("patternProperties", {}).values()
        other = next(iter(patterned), shape.get("additionalProperties"))
        keys = [key for key in properties | value if key in value]
        return {k: _canonical(value[k], properties.get(k, other), root, validator) for k in keys}
    if isinstance(value, list):
        items = shape.get("prefixItems", []) + [shape.get("items")] * len(value)
        return [_canonical(*pair, root, validator) for pair in zip(value, items, strict=False)]
    whole = isinstance(value, float) and value.is_integer()
    return int(value) if whole and shape.get("type") == "integer" else value
