"""The EBNF of one tool's arguments.

xgrammar writes the objects, arrays and plain values. Where its own rule disagrees with
`jsonschema`, it is given a marker, and our rule takes the marker's place.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any

import xgrammar

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, first_line, located
from feasible_mass.core.records import AnswerForm, Example, Schema
from feasible_mass.grammar.schema.simple import HINTS, simplified, simplified_value
from feasible_mass.grammar.tags import MOST_WHITESPACE, form_grammar
from feasible_mass.grammar.value_rules import ESCAPES, ValueRules


def arguments_ebnf(schema: Schema) -> str:
    return simple_ebnf(simplified(schema).schema)


def simple_ebnf(simple: Schema | None, bounded: bool = False, any_order: bool = False) -> str:
    """Return a simple schema's EBNF, whose whitespace is fixed unless it is `bounded`. In
    `any_order` it lets keys repeat or be missing, which `AnyOrderMatcher` then forbids."""
    return _ebnf(strict_json.dumps(simple), bounded, any_order)


def form_ebnf(form: AnswerForm) -> str | None:
    if form.json_schema is not None:
        return simple_ebnf(simplified_value(form.json_schema).schema)
    return form_grammar(form).get("grammar")


def accepts(schema: Schema, text: str) -> bool:
    """Say whether the grammar allows these arguments. It needs no tokenizer."""
    return simplified(schema).schema is not None and ebnf_accepts(arguments_ebnf(schema), text)


def ebnf_accepts(ebnf: str, text: str) -> bool:
    matcher = matcher_after(ebnf, text)
    return matcher is not None and matcher.is_completed()


def matcher_after(ebnf: str, text: str | bytes) -> xgrammar.GrammarMatcher | None:
    """Return a matcher that has taken the text, or None if nothing in the grammar begins so."""
    matcher = xgrammar.GrammarMatcher(_compiled(ebnf))
    return matcher if matcher.accept_string(text) else None


def check_schemas_compile(examples: Iterable[Example]) -> None:
    for example in examples:
        with located(example.source):
            if example.form and (ebnf := form_ebnf(example.form)):
                _compiled(ebnf)
        for name, schema in example.schemas.items():
            with located(f"{example.source}: tool {name!r}"):
                if simplified(schema).schema is not None:
                    _compiled(arguments_ebnf(schema))


@lru_cache(maxsize=256)
def _compiled(ebnf: str) -> xgrammar.CompiledGrammar:
    with explained():
        return _compiler().compile_grammar(ebnf)


@cache
def _compiler() -> xgrammar.GrammarCompiler:
    return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1, cache_enabled=False)


@lru_cache(maxsize=1024)
def _ebnf(schema_text: str, bounded: bool, any_order: bool) -> str:
    # No text of the schema's own can hold the schema's hash.
    rules, marker = ValueRules(), strict_json.digest(schema_text)[:16]
    left_out = (*HINTS, "required", "minProperties") if any_order else HINTS
    marked = _marked(json.loads(schema_text), rules, marker, left_out)
    with explained("its schema cannot become a grammar"):
        grammar = xgrammar.Grammar.from_json_schema(
            strict_json.dumps(marked),
            any_whitespace=bounded,
            max_whitespace_cnt=MOST_WHITESPACE if bounded else None,
            any_order=any_order,
        )
    # xgrammar prints "°C" as \xb0C, and would read that back as one character.
    ebnf = re.sub(r"\\(?:x(..)|.)", lambda m: rf"\u00{m[1]}" if m[1] else m[0], str(grammar))
    ebnf = re.sub(rf'(?:"\\"|Regex\("){marker}(\w+)(?:\\""|", json_string=true\))', r"\1", ebnf)
    ebnf = re.sub("(?m)(?<=^basic_escape ::= ).*", lambda _: " | ".join(ESCAPES), ebnf)
    return ebnf + rules.ebnf()


def _marked(shape: Any, rules: ValueRules, marker: str, left_out: tuple[str, ...]) -> Any:
    inner = partial(_marked, rules=rules, marker=marker, left_out=left_out)
    if isinstance(shape, list):
        return [inner(each) for each in shape]
    if not isinstance(shape, dict):
        return shape
    if rule := rules.for_value(shape):
        return {"const": marker + rule}
    marked = {key: value for key, value in shape.items() if key not in left_out}
    for key, value in shape.items():
        if key in ("anyOf", "items", "prefixItems", "additionalProperties"):
            marked[key] = inner(value)
        elif key in ("properties", "$defs"):
            marked[key] = {name: inner(each) for name, each in value.items()}
        elif key == "patternProperties":
            ((pattern, child),) = value.items()
            marked[key] = {marker + rules.for_key(pattern): inner(child)}
    return marked


@contextmanager
def explained(failure: str = "the grammar does not compile") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", first_line(error))  # a C++ time and place
        raise InputError(f"{failure} ({cause[-200:]}). Correct or simplify that part.") from None
