"""The grammar of an assistant's turn."""

from collections.abc import Mapping

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Schema
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grammar.grounding.arguments import declared_places, with_text_at
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.tags import WHITESPACE, Grammar, literal, one_of, sequence


def turn_grammar(
    schemas: dict[str, Schema],
    syntax: Syntax,
    rules: CallRules,
    bounded: bool = False,
    named: Mapping[str, object] | None = None,
) -> Grammar:
    """Return a turn's grammar. xgrammar's own allow prose, which would make Z always 1.
    The arguments that are `named` have a catalogue, and take any text."""
    calls = [
        syntax.call_grammar(name, _with_names(name, simple, named or {}), bounded)
        for name, schema in schemas.items()
        if (simple := simplified(schema).schema)
    ]
    if not calls:
        return syntax.reply_grammar()
    turn, separator = one_of(*calls), literal(syntax.separator)
    if bounded and syntax.writes_json:
        separator = sequence(literal(syntax.separator.strip()), WHITESPACE)
    if rules.parallel_tool_calls:
        turn = sequence(turn, {"type": "star", "content": sequence(separator, turn)})
    if syntax.before:
        turn = sequence(literal(syntax.before), turn, literal(syntax.after))
    if syntax.may_end_in_text:
        turn = sequence(turn, syntax.reply_grammar())
    return one_of(turn, syntax.reply_grammar()) if rules.tool_choice == "auto" else turn


def _with_names(tool: str, simple: Schema, named: Mapping[str, object]) -> Schema:
    for place in list(declared_places(tool, simple, named)) if named else ():
        simple = with_text_at(place.keys, simple)
    return simple
