"""A grammar as plain data, in the shape of xgrammar's structural tags."""

from typing import TypedDict

from feasible_mass.core.records import AnswerForm, Schema
from feasible_mass.grammar.answer_forms import regex_tree
from feasible_mass.grammar.notation import Members, Notation
from feasible_mass.grammar.schema.simple import simplified_value
from feasible_mass.grammar.value_rules import pattern_ebnf


class Grammar(TypedDict, total=False):
    """`type` says which of the other keys a node has.

    `json_value` and `notated_arguments` are our own types, which `structural_tag` turns into EBNF.
    """

    type: str
    value: str
    elements: list["Grammar"]
    content: "Grammar"
    pattern: str
    grammar: str
    excludes: list[str]
    simple: Schema
    bounded: bool
    any_order: bool
    stands_alone: bool  # no `AnyOrderMatcher` follows it
    notation: Notation
    members: Members


MOST_WHITESPACE = 16  # characters in a row, if whitespace is `bounded`
WHITESPACE: Grammar = {"type": "regex", "pattern": rf"[ \n\t]{{0,{MOST_WHITESPACE}}}"}


def json_value(simple: Schema, bounded: bool = False) -> Grammar:
    return {"type": "json_value", "simple": simple, "bounded": bounded}


def notated_arguments(
    simple: Schema, notation: Notation, members: Members, tags: tuple[str, ...]
) -> Grammar:
    """The arguments are punctuated by `members`, and an unescaped string has none of the `tags`."""
    node: Grammar = {"type": "notated_arguments", "simple": simple, "excludes": list(tags)}
    return node | {"notation": notation, "members": members}


def in_any_order(node: Grammar) -> Grammar:
    """Return the grammar with its keys in any order. Each node that holds a schema is marked.

    An untuned model never learned the schema's order. Under that order, writing a later key first
    would lose every optional key before it, which breaks right calls and inflates the tax.
    """
    freed = node.copy()
    if "content" in node:
        freed["content"] = in_any_order(node["content"])
    if "elements" in node:
        freed["elements"] = list(map(in_any_order, node["elements"]))
    inner = [freed["content"]] if "content" in node else freed.get("elements", [])
    holds_a_schema = "simple" in node or any("any_order" in each for each in inner)
    return freed | {"any_order": True} if holds_a_schema else freed


def literal(value: str) -> Grammar:
    return {"type": "const_string", "value": value}


def sequence(*elements: Grammar) -> Grammar:
    return {"type": "sequence", "elements": [each for each in elements if each != literal("")]}


def one_of(*elements: Grammar) -> Grammar:
    return {"type": "or", "elements": list(elements)}


def form_grammar(form: AnswerForm, bounded: bool = False) -> Grammar:
    if form.json_schema is not None:
        return json_value(simplified_value(form.json_schema).schema or {}, bounded)
    if ebnf := pattern_ebnf(regex_tree(form.regex)) if form.regex else form.ebnf:
        return {"type": "grammar", "grammar": ebnf}
    return {"type": "any_text"}
