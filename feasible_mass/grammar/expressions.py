"""A grammar as a tree: a pattern's tree, with text, rules and boxes added."""

from dataclasses import dataclass
from typing import Any

from feasible_mass.grammar.schema.patterns import Chain, Choice

ROOT = "root"
Expression = Any  # one of these three, or a `patterns.Node` that holds expressions
Rules = dict[str, Expression]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class RuleName:
    name: str


@dataclass(frozen=True)
class Box:
    """Drawn as one state, whatever it holds."""

    label: str
    body: Expression


def chain(*parts: Expression) -> Expression:
    return Chain(parts)


def parts_of(expression: Expression) -> tuple[Expression, ...]:
    return expression.parts if isinstance(expression, Chain) else (expression,)


def options_of(expression: Expression) -> tuple[Expression, ...]:
    return expression.options if isinstance(expression, Choice) else (expression,)


def unwrapped(expression: Expression) -> Expression:
    """Return what stands inside any groups of one."""
    match expression:
        case Chain((only,)) | Choice((only,)):
            return unwrapped(only)
    return expression


def optional(body: Expression) -> Expression:
    return Choice((body, chain()))
