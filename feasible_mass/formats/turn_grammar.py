"""The grammar of an assistant's turn."""

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Schema
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grammar.tags import WHITESPACE, Grammar, literal, one_of, sequence
from feasible_mass.schema.simple import simplified


def turn_grammar(
    schemas: dict[str, Schema], syntax: Syntax, rules: CallRules, bounded: bool = False
) -> Grammar:
    """Return a turn's grammar. xgrammar's own allow prose, which would make Z always 1."""
    calls = [
        syntax.call_grammar(name, simple, bounded)
        for name, schema in schemas.items()
        if (simple := simplified(schema).schema)
    ]
    if not calls:
        return syntax.reply_grammar()
    turn, separator = one_of(*calls), literal(syntax.separator)
    if bounded:
        separator = sequence(literal(syntax.separator.strip()), WHITESPACE)
    if rules.parallel_tool_calls:
        turn = sequence(turn, {"type": "star", "content": sequence(separator, turn)})
    return one_of(turn, syntax.reply_grammar()) if rules.tool_choice == "auto" else turn
