"""The grammar of a turn as plain data, in the shape of xgrammar's structural tags."""

from feasible_mass import strict_json
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.value_rules import pattern_ebnf
from feasible_mass.records import AnswerForm, CallRules, Json
from feasible_mass.schemas.forms import regex_tree
from feasible_mass.schemas.simple import simplified, simplified_value

MOST_WHITESPACE = 16  # characters in a row, where it is bounded
_GAP = {"type": "regex", "pattern": rf"[ \n\t]{{0,{MOST_WHITESPACE}}}"}
_TEXT_THAT_OPENS_NO_OBJECT = r"(\s*[^{\s][\s\S]*)?"


def turn_grammar(
    schemas: dict[str, Json], syntax: Syntax, rules: CallRules, bounded: bool = False
) -> Json:
    """xgrammar's own tool formats allow prose, which makes Z 1 for a model that never calls."""
    schemas = {name: schema for name, schema in schemas.items() if simplified(schema).schema}
    if not schemas:
        return _reply(syntax)
    call = either(*(_call(name, schema, syntax, bounded) for name, schema in schemas.items()))
    separator = literal(syntax.separator)
    if bounded:
        separator = sequence(literal(syntax.separator.strip()), _GAP)
    turn = call
    if rules.parallel_tool_calls:
        turn = sequence(call, {"type": "star", "content": sequence(separator, call)})
    return either(turn, _reply(syntax)) if rules.tool_choice == "auto" else turn


def form_grammar(form: AnswerForm, bounded: bool = False) -> Json:
    if form.json_schema is not None:
        return json_value(simplified_value(form.json_schema).schema or {}, bounded)
    if ebnf := pattern_ebnf(regex_tree(form.regex)) if form.regex else form.ebnf:
        return {"type": "grammar", "grammar": ebnf}
    return {"type": "any_text"}


def json_value(simple: Json, bounded: bool = False) -> Json:
    return {"type": "json_value", "simple": simple, "bounded": bounded}


def literal(value: str) -> Json:
    return {"type": "const_string", "value": value}


def sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": [each for each in elements if each != literal("")]}


def either(*elements: Json) -> Json:
    return {"type": "or", "elements": list(elements)}


def _call(name: str, schema: Json, syntax: Syntax, bounded: bool) -> Json:
    arguments = json_value(simplified(schema).schema or {}, bounded)
    if not bounded:
        return sequence(literal(syntax.head(name)), arguments, literal(syntax.tail))
    head = ["{", '"name"', ":", strict_json.dumps(name), ",", f'"{syntax.arguments_key}"', ":"]
    parts = [*map(literal, head), arguments, literal("}")]
    if syntax.open_tag:
        parts = [literal(syntax.open_tag), *parts, literal(syntax.close_tag)]
    return sequence(*[each for part in parts for each in (_GAP, part)][1:])


def _reply(syntax: Syntax) -> Json:
    if syntax.open_tag:
        return {"type": "any_text", "excludes": [syntax.open_tag, syntax.close_tag]}
    return {"type": "regex", "pattern": _TEXT_THAT_OPENS_NO_OBJECT}
