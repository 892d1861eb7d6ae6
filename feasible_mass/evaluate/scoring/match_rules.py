"""Applies the match rules: arguments that are compared as free text, or without case."""

from dataclasses import dataclass, replace
from typing import Any

from feasible_mass.core.records import MatchRules
from feasible_mass.grammar.grounding.arguments import Place


@dataclass(frozen=True)
class ArgumentPath:
    """Where a value stands in a call. A list's items stand where the list does."""

    rules: MatchRules
    tool: str
    keys: tuple[str, ...] = ()

    def under(self, key: str) -> "ArgumentPath":
        return replace(self, keys=(*self.keys, key))

    def normalised(self, value: Any) -> Any:
        """Return the value with free text blanked and caseless strings lowered."""
        if not any(self.rules):
            return value
        if isinstance(value, dict):
            return {key: self.under(key).normalised(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.normalised(item) for item in value]
        if isinstance(value, str) and value.strip() and self._is_in(self.rules.free_text):
            return "any text"
        is_caseless = isinstance(value, str) and self._is_in(self.rules.caseless)
        return value.casefold() if is_caseless else value

    def _is_in(self, names: tuple[str, ...]) -> bool:
        return Place(self.tool, self.keys).is_within(names)
