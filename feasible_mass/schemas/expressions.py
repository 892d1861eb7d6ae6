"""A grammar as a tree: a pattern's tree, with text, rules and boxes added."""

from dataclasses import dataclass
from typing import Any

from feasible_mass.schemas.patterns import Chain, Choice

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


def either(*options: Expression) -> Expression:
    return Choice(options)


def optional(body: Expression) -> Expression:
    return either(body, chain())
