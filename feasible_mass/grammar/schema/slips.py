"""Keys that look like a misspelled keyword. JSON Schema ignores any key that it does not know."""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

from jsonschema import Draft4Validator, Draft202012Validator

from feasible_mass.core.records import Schema
from feasible_mass.grammar.schema.structure import parts_with_paths

_KEYWORDS = {
    *Draft202012Validator.VALIDATORS,
    *Draft4Validator.VALIDATORS,
    *("title", "description", "default", "example", "examples", "nullable", "definitions", "$defs"),
    *("then", "else", "minContains", "maxContains", "propertyOrdering", "parameters"),
}


def slips_in(root: Schema) -> Iterator[str]:
    for path, schema in parts_with_paths(root):
        yield from slips_in_keys(schema, _KEYWORDS, f" at {path}")


def slips_in_keys(keys: Iterable[str], known: Collection[str], place: str = "") -> Iterator[str]:
    for key in keys:
        if key not in known and (near := get_close_matches(key.lower(), known, 1, cutoff=0.75)):
            yield f"`{key}`{place} has no effect, and may stand for `{near[0]}`"
