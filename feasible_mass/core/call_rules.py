"""`tool_choice` and `parallel_tool_calls`, and the one place where unset ones get their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example, ToolChoice


@dataclass(frozen=True)
class CallRules:
    """What a turn may hold. One setting serves a whole data file, in every cell."""

    tool_choice: ToolChoice = "required"
    parallel_tool_calls: bool = False

    def __post_init__(self) -> None:
        if self.tool_choice not in get_args(ToolChoice):
            raise InputError(f"tool_choice is {self.tool_choice!r}. Give 'required' or 'auto'.")

    def allow(self, example: Example) -> bool:
        """Return whether the example's reference is possible under these rules."""
        if not example.calls:
            return self.tool_choice == "auto" or not example.has_reference or bool(example.form)
        return len(example.calls) == 1 or self.parallel_tool_calls

    def flags_for(self, other: "CallRules") -> str:
        """Return the flags that turn these rules into the other ones."""
        changed = [pair for pair in vars(other).items() if pair not in vars(self).items()]
        return " ".join(f"--{key} {str(value).lower()}" for key, value in changed)


@dataclass(frozen=True)
class RequestedRules:
    """The rules that the user set, with None for an unset one, and the adapter's own rules."""

    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    adapter: CallRules | None = None

    def resolve(self, examples: Sequence[Example] = ()) -> CallRules:
        """Fill the unset rules with the adapter's. With no adapter, or if its rules would forbid
        every reference, fill them with what the references need."""
        if self.adapter:
            rules = self._filled_from(self.adapter)
            if not examples or any(map(rules.allow, examples)):
                return rules
        counts = {len(each.calls) for each in examples if each.has_reference and not each.form}
        needed = CallRules("auto" if 0 in counts else "required", max(counts, default=1) > 1)
        return self._filled_from(needed)

    def _filled_from(self, rules: CallRules) -> CallRules:
        choice, parallel = self.tool_choice, self.parallel_tool_calls
        return CallRules(
            rules.tool_choice if choice is None else choice,
            rules.parallel_tool_calls if parallel is None else bool(parallel),
        )
