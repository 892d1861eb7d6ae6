"""Reads what the user typed as a grammar: a JSON Schema, tools, a regex or EBNF.

An output is judged by `jsonschema` for a schema, and as `compare` would for tools. For a regex or
EBNF the judge is xgrammar itself, which is not an independent check.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import CONSTRAINED, Example, Output, Schema, Tool
from feasible_mass.data.checks import GrammarGapCheck, gaps_of
from feasible_mass.data.findings import remarks_of_a_row
from feasible_mass.data.json_records import check_is_text
from feasible_mass.data.tools import read_tools, tools_in
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.explore.grammar_rules import rules_to_draw
from feasible_mass.explore.graph import Graph
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.answer_forms import (
    check_grammar_size,
    check_schema_size,
    checked_schema,
    json_problem,
    regex_tree,
)
from feasible_mass.grammar.ebnf import ROOT, Rules, read_ebnf
from feasible_mass.grammar.grammars import check_schemas_compile, ebnf_accepts
from feasible_mass.grammar.schema.simple import simplified_value
from feasible_mass.grammar.schema.standard import slips_in
from feasible_mass.grammar.tags import Grammar, in_any_order, json_value
from feasible_mass.grammar.value_rules import pattern_ebnf

LanguageKind = Literal["schema", "tools", "regex", "ebnf"]


@dataclass(frozen=True)
class Language:
    grammar: Grammar
    rules: Callable[[], tuple[Rules, Rules]]  # the rules to draw, and those hidden inside boxes
    problem_of: Callable[[str], str | None]  # why a finished output is invalid
    tools: list[Tool] = field(default_factory=list)
    closed_at: Callable[[str], int | None] = lambda _: None  # where a free output is ended
    gaps: list[str] = field(default_factory=list)  # what the grammar does not enforce
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def graph(self) -> Graph | None:
        try:
            return Graph(*self.rules())
        except (ValueError, RecursionError):
            return None


def read_language(
    kind: str,
    text: str,
    call_format: CallFormat,
    rules: CallRules,
    catalogs: dict[str, Catalog] | None = None,
) -> Language:
    check_is_text(text)
    if not text.strip():
        raise InputError("The grammar is empty. Write one, or choose another kind.")
    if kind == "tools":
        return _of_tools(_json(text), call_format, rules, catalogs)
    if kind == "schema":
        any_order = bool(call_format) and call_format.key_order == "any"
        return _of_schema(checked_schema(_json(text)), any_order)
    if kind == "regex":
        tree = regex_tree(text.strip("\r\n"))
        return _of_ebnf(pattern_ebnf(tree), lambda: {ROOT: tree})
    check_grammar_size(text, has_literals=True)
    return _of_ebnf(text, partial(read_ebnf, text))


def _json(text: str) -> Any:
    try:
        json.loads(text := text.removeprefix("\ufeff"))  # its errors give a line and a column
        return strict_json.loads(text)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").replace("Extra data", "There is text after the end")
        near = text[error.pos :].partition("\n")[0][:30]
        place = f"line {error.lineno}, column {error.colno}" + (f", at `{near}`" if near else "")
        raise InputError(f"The grammar is not JSON. {cause}: {place}. Correct it.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"The grammar is not JSON: {error}. Correct it.") from None


def _of_tools(
    written: Any, call_format: CallFormat, rules: CallRules, catalogs: dict[str, Catalog] | None
) -> Language:
    with remarks_of_a_row() as remarks:
        tools = read_tools(tools_in(written) if isinstance(written, dict) else written)
    if not tools:
        raise InputError("There are no tools. Give a list of functions.")
    example = Example(
        "", [], tools, [], source="The tools", has_reference=False, catalogs=catalogs or {}
    )
    for schema in example.schemas.values():
        check_schema_size(schema)
    check_schemas_compile([example])
    syntax = call_format.syntax

    def problem_of(text: str) -> str | None:
        return judge(example, Output("", CONSTRAINED, text), syntax, rules.tool_choice).problem

    grammar = call_format.grammar(example, rules)
    gaps = [finding.reason for finding in GrammarGapCheck().findings(example)]
    return Language(
        grammar,
        rules=partial(rules_to_draw, grammar),
        problem_of=problem_of,
        tools=tools,
        closed_at=(lambda _: None) if rules.parallel_tool_calls else syntax.end_of_first_call,
        gaps=gaps,
        warnings=[text if kind == "misspelled" else f"not read: {text}" for kind, text in remarks],
    )


def _of_schema(schema: Schema, any_order: bool) -> Language:
    grammar = json_value((simple := simplified_value(schema)).schema or {})
    return Language(
        grammar := in_any_order(grammar) if any_order else grammar,
        partial(rules_to_draw, grammar),
        partial(json_problem, schema),
        gaps=gaps_of(schema, simple),
        warnings=list(slips_in(schema)),
    )


def _of_ebnf(text: str, rules: Callable[[], Rules]) -> Language:
    """A regex is judged as EBNF too, since `re` can take exponential time."""
    ebnf_accepts(text, "")  # raises InputError if it does not compile

    def problem_of(output: str) -> str | None:
        return None if ebnf_accepts(text, output) else "the grammar does not allow it"

    return Language({"type": "grammar", "grammar": text}, lambda: (rules(), {}), problem_of)
