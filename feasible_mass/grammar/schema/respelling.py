"""Converts between equivalent spellings of a schema, and of its arguments.

Frameworks sort keys, add titles, move definitions behind `$ref`, and make an optional argument
required and nullable. A tool counts as the same while its arguments' names, types and enums are.
Likewise a reference is rewritten in the one spelling that the grammar allows.
"""

from typing import Any

from jsonschema.protocols import Validator

from feasible_mass.core import strict_json
from feasible_mass.core.records import Json, Schema
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.grammar.schema.simple import resolved, simplified, simplified_value
from feasible_mass.grammar.schema.validity import validator_of


class _Different(Exception):
    pass


def as_learned(sent: Schema, learned: Schema) -> Schema | None:
    """Return the schema that the model should write by, or None if `sent` is a different tool.

    The result has the learned key order and optional arguments, and the sent limits, such as
    `maximum`.
    """
    return _as_learned((sent, learned))


@cached_by_value(1024)
def _as_learned(pair: tuple[Schema, Schema]) -> Schema | None:
    if strict_json.dumps(pair[0]) == strict_json.dumps(pair[1]):
        return pair[0]
    sent, learned = (simplified(each).schema for each in pair)
    if not (sent and learned):
        return None
    try:
        aligned = _Aligner(sent, learned).value(sent, learned)
    except _Different:
        return None
    return aligned | {key: sent[key] for key in sent.keys() & {"$defs"}}


class _Aligner:
    """Walks two simple schemas side by side."""

    def __init__(self, sent: Schema, learned: Schema) -> None:
        self._sent, self._learned = sent, learned
        self._inside: set[tuple[int, int]] = set()

    def value(self, sent: Any, learned: Any, may_be_absent: bool = False) -> Any:
        if not (isinstance(sent, dict) and isinstance(learned, dict)):
            return sent
        if (pair := (id(sent), id(learned))) in self._inside:  # a definition that recurs
            return sent
        self._inside.add(pair)
        ours, theirs = _options(learned, self._learned), _options(sent, self._sent)
        if len(ours) != len(theirs):
            raise _Different
        options = [self._shape(*each) for each in zip(theirs, ours, strict=True)]
        self._inside.remove(pair)
        if _takes_null(learned, self._learned) and (may_be_absent or _takes_null(sent, self._sent)):
            options.append({"enum": [None]})
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _shape(self, sent: Schema, learned: Schema) -> Schema:
        if _signature(sent) != _signature(learned):
            raise _Different
        shape = {key: value for key, value in sent.items() if key != "$defs"}
        if "items" in sent:
            shape["items"] = self.value(sent["items"], learned.get("items"))
        if "properties" in sent:
            given, required = sent["properties"], sent["required"]
            shape["properties"] = {
                key: self.value(given[key], own, key not in required)
                for key, own in learned["properties"].items()
            }
            shape["required"] = [
                key
                for key in shape["properties"]
                if key in required
                and (key in learned["required"] or not _fillers(given[key], self._sent))
            ]
        return shape


def fitted(arguments: Json, schema: Schema) -> Json:
    """Return the arguments with each missing value as the schema wants it: absent, null or
    default."""

    def fit(value: Any, shape: Any) -> Any:
        options = _options(shape, root) if isinstance(shape, dict) else []
        if isinstance(value, list):
            items = next((each["items"] for each in options if "items" in each), None)
            return [fit(each, items) for each in value]
        if not isinstance(value, dict):
            return value
        objects = (each for each in options if value.keys() <= each.get("properties", {}).keys())
        if not (own := next((each for each in objects if "properties" in each), None)):
            return value
        declared, required = own["properties"], own["required"]
        kept = {
            key: fit(each, declared[key])
            for key, each in value.items()
            if each is not None or key in required or _takes_null(declared[key], root)
        }
        absent = (key for key in required if key not in kept)
        return kept | {key: each for key in absent for each in _fillers(declared[key], root)[:1]}

    root = simplified(schema).schema or {}
    return fit(arguments, root)


def _fillers(shape: Schema, root: Schema) -> list[Any]:
    """Return the values that can stand in for a required argument that was not given."""
    defaults = [each["default"] for each in _shapes(shape, root) if each.get("default") is not None]
    return [None, *defaults] if _takes_null(shape, root) else defaults


def _takes_null(shape: Schema, root: Schema) -> bool:
    return any(None in each.get("enum", ()) for each in _shapes(shape, root))


def _options(shape: Schema, root: Schema) -> list[Schema]:
    """Return the value's alternatives other than null, with all its enums merged into one."""
    shapes = _shapes(shape, root)
    listed = [value for each in shapes for value in each.get("enum", ()) if value is not None]
    others = sorted((each for each in shapes if "enum" not in each), key=_signature)
    return [*others, {"enum": listed}] if listed else others


def _shapes(shape: Schema, root: Schema) -> list[Schema]:
    shape = resolved(shape, root)
    return shape.get("anyOf", [shape])


def _signature(shape: Schema) -> tuple[str, list[str], list[str]]:
    listed = {strict_json.dumps(value) for value in shape.get("enum", ())}
    return shape.get("type", ""), sorted(shape.get("properties", ())), sorted(listed)


def canonical_arguments(arguments: Json, schema: Schema) -> Json:
    """Return equal arguments as the grammar writes them: keys in the schema's order, and 5 for the
    integer 5.0. Invalid values are left unchanged."""
    root = simplified(schema).schema or {}
    return _canonical(arguments, root, root, validator_of(root))


def canonical_text(text: str, schema: Schema | None) -> str:
    """Return an answer as the grammar writes it. Text that is not JSON is left unchanged."""
    if schema is None:
        return text
    root = simplified_value(schema).schema or {}
    try:
        value = strict_json.loads(text)
        return strict_json.dumps(_canonical(value, root, root, validator_of(root)))
    except ValueError:
        return text


def _canonical(value: Any, shape: Any, root: Schema, validator: Validator) -> Any:
    def fits(candidate: Schema) -> bool:
        return validator.evolve(schema=candidate).is_valid(value)

    shape = resolved(shape or {}, root)
    if "anyOf" in shape:
        shape = next(filter(fits, shape["anyOf"]), {})
    if "enum" in shape:
        equal = (each for each in shape["enum"] if each == value and fits({"const": each}))
        return next(equal, value)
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
