"""Arguments that are marked as free text or as caseless."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from feasible_mass.data.tools import tools_text
from feasible_mass.errors import InputError, notice
from feasible_mass.records import Example, Json, Marks
from feasible_mass.schemas.structure import items_of, properties_of


@dataclass(frozen=True)
class Place:
    """Where a value stands in a call. A list's items stand where the list does."""

    marks: Marks
    tool: str
    keys: tuple[str, ...] = ()

    def under(self, key: str) -> "Place":
        return replace(self, keys=(*self.keys, key))

    def folded(self, value: Any) -> Any:
        """The value, less what its marks say is not to be compared."""
        if not any(self.marks):
            return value
        if isinstance(value, dict):
            return {key: self.under(key).folded(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.folded(item) for item in value]
        if isinstance(value, str) and value.strip() and self._is_in(self.marks.free_text):
            return "any text"
        return (
            value.casefold()
            if isinstance(value, str) and self._is_in(self.marks.caseless)
            else value
        )

    def _is_in(self, names: tuple[str, ...]) -> bool:
        paths = (".".join(self.keys[: depth + 1]) for depth in range(len(self.keys)))
        return any(path in names or f"{self.tool}.{path}" in names for path in paths)


def check_marks(marks: Marks, examples: Iterable[Example]) -> None:
    offers = {tools_text(example.tools): example for example in examples} if any(marks) else {}
    for name in (*marks.free_text, *marks.caseless):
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
        if near := get_close_matches(name, siblings, n=1, cutoff=0.8):
            raise InputError(f"no tool has the marked argument `{name}`. Did you mean `{near[0]}`?")
        notice(f"No tool here has the marked argument `{name}`. Write it as `tool.argument`.")


def _paths(schema: Any, root: Json, depth: int) -> Iterator[str]:
    if depth:
        declared = properties_of(items_of(schema, root), root, {}) | properties_of(schema, root, {})
        for key, child in declared.items():
            yield key
            yield from (f"{key}.{rest}" for rest in _paths(child, root, depth - 1))
