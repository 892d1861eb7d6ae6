"""Checks that the arguments which a config or a row names exist in the tools."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice_once
from feasible_mass.core.records import Example, Schema
from feasible_mass.data.tools import tools_digest
from feasible_mass.grammar.grounding.sources import EVERY_ARGUMENT
from feasible_mass.grammar.schema.structure import items_of, properties_of


def check_argument_names(config: Config, examples: list[Example]) -> None:
    rules = config.match_rules
    check_names([*rules.free_text, *rules.caseless, *config.copy_arguments], examples)


def check_names(marked: Iterable[str], examples: list[Example], refuses: bool = True) -> None:
    """Check these names, and those of the examples' catalogues. A likely slip is refused."""
    names = dict.fromkeys([*marked, *(name for each in examples for name in each.catalogs)])
    names.pop(EVERY_ARGUMENT, None)
    offers = {tools_digest(example.tools): example for example in examples} if names else {}
    for name in names:
        known = {
            spelling
            for example in offers.values()
            for tool, schema in example.schemas.items()
            for path in _paths(schema, schema, name.count(".") + 1)
            for spelling in (path, f"{tool}.{path}")
        }
        if name in known:
            continue
        parent = name.rpartition(".")[0]  # another tool may just be absent from this data
        siblings = sorted(each for each in known if each.rpartition(".")[0] == parent)
        if refuses and (near := get_close_matches(name, siblings, n=1, cutoff=0.8)):
            raise InputError(f"no tool has the marked argument `{name}`. Did you mean `{near[0]}`?")
        notice_once(f"No tool here has the marked argument `{name}`. Write it as `tool.argument`.")


def _paths(schema: Any, root: Schema, depth: int) -> Iterator[str]:
    if depth:
        declared = properties_of(items_of(schema, root), root, {}) | properties_of(schema, root, {})
        for key, child in declared.items():
            yield key
            yield from (f"{key}.{rest}" for rest in _paths(child, root, depth - 1))
