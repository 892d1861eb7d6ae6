"""The same tool as another author would define it, so that the model must read the schema."""

import random
from dataclasses import dataclass

from feasible_mass.core.records import Call, Function, Json, Schema
from feasible_mass.data.synthetic.schema_values import words_of
from feasible_mass.research.mix.values import EXAMPLES, examples_in

_SYNONYMS = (
    ("get", "find", "fetch", "retrieve", "lookup", "search"),
    ("calculate", "compute", "calc", "estimate"),
    ("create", "make", "generate"),
    ("info", "details", "data", "information"),
)
_SCHEMA_ORDERS = (
    ("type", "description", "enum", "items"),
    ("type", "enum", "items", "description"),
)


@dataclass(frozen=True)
class Restyled:
    definition: Function
    keys: dict[str, str]  # from the old to the new

    def call(self, arguments: Json) -> Call:
        renamed = {self.keys[key]: value for key, value in arguments.items()}
        return Call(self.definition["name"], renamed)


def restyled(tool: Function, calls: list[Json], rng: random.Random) -> Restyled:
    """Return the tool in another author's style. It must still take the arguments in `calls`."""
    parameters = tool["parameters"]
    properties = parameters.get("properties", {})
    order = rng.sample([*properties], len(properties)) if rng.random() < 0.3 else [*properties]
    spell = rng.choice((_snake, _snake, _snake, _camel, str))
    keys = {key: spell(key) for key in order}
    if len(set(keys.values())) < len(keys):
        keys = {key: key for key in order}
    required = [key for key in order if key in parameters.get("required", [])]
    required = [key for key in required if all(key in call for call in calls)]
    if len(required) > 1 and rng.random() < 0.3:  # an optional argument that is given is still due
        required.pop()
    if rng.random() < 0.8:  # as most authors have it
        order.sort(key=lambda key: key not in required)
    keeps_examples, schema_order = rng.random() < 0.25, rng.choice(_SCHEMA_ORDERS)
    schemas = {}
    for key in order:
        given = [call[key] for call in calls if key in call]
        schema = _argument(properties[key], given, key in required, keeps_examples, rng)
        schemas[keys[key]] = {k: schema[k] for k in schema_order if k in schema} | schema
    schema = {"type": "object", "properties": schemas, "required": [keys[k] for k in required]}
    about = tool["description"].rstrip(".") + rng.choice((".", ".", ""))
    definition = Function(name=_name(tool["name"], rng), description=about, parameters=schema)
    return Restyled(definition, keys)


def _argument(
    schema: Schema, given: list[object], required: bool, keeps_examples: bool, rng: random.Random
) -> Schema:
    examples = examples_in(schema) if schema.get("type") == "string" else []
    about = schema.get("description", "")
    about = about if keeps_examples else EXAMPLES.sub("", about)
    if len(examples) > 1 and all(value in examples for value in given) and rng.random() < 0.25:
        schema, about = schema | {"enum": examples}, EXAMPLES.sub("", about)
    if examples and not required and "efault" not in about and rng.random() < 0.3:
        about = f"{about.rstrip('.')}. Default is '{rng.choice(examples)}'."
    return schema | {"description": about} if about else schema


def _name(name: str, rng: random.Random) -> str:
    words = words_of(name).split()
    if rng.random() < 0.3:
        words = [rng.choice(next((s for s in _SYNONYMS if w in s), [w])) for w in words]
    verb, rest = words[0], words[1:]
    styles = [name, "_".join(words), "_".join(words)]
    if rest:
        styles += [f"{'_'.join(rest)}.{verb}", f"{rest[0]}.{'_'.join([verb, *rest[1:]])}"]
    return rng.choice(styles)


def _snake(key: str) -> str:
    return "_".join(words_of(key).split())


def _camel(key: str) -> str:
    first, *rest = words_of(key).split()
    return first + "".join(map(str.capitalize, rest))
