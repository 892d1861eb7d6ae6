"""Puts each wrong field down to the model's own choice or to the grammar, and suggests a fix."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import product, takewhile
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import Call, Output, Sample, Schema
from feasible_mass.evaluate.scoring.forced import changes
from feasible_mass.evaluate.scoring.matching import Difference, differences
from feasible_mass.evaluate.scoring.tax_profile import Override, placed_overrides
from feasible_mass.formats.outline import Value
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import SYNTAXES
from feasible_mass.grammar.schema.structure import items_of, properties_of, shapes_of

TOOL_NAME = "(tool name)"
NO_FIX = "None in the schema: the model slipped on JSON's syntax, which training mends."
_BEGINS_A_VALUE = re.compile(r'["{\[\d-]|(null|true|false)$')


@dataclass(frozen=True)
class WrongField:
    tool: str
    key: str
    forced: bool | None  # None where a constrained output came without its trace
    wanted: str = ""  # what the model was about to write
    fix: str = ""


def wrong_fields(sample: Sample, free: Output | None, syntax: Syntax) -> list[WrongField]:
    """Return each wrong field with its cause. The `free` output may show what was wanted."""
    example, output = sample.example, sample.output
    has_no_field = sample.judgement.error_kind in (None, "cut", "no_parse", "wrong_answer")
    if has_no_field or output.abstained or not example.has_reference:
        return []
    try:
        calls = SYNTAXES.get(output.syntax or "", syntax).parse(output.output, example.schemas)
    except ValueError:
        return []
    overrides, found = placed_overrides(output), []
    outlined = syntax.outline(output.output).calls if overrides else []
    for index, difference in differences(calls, example).items():
        call = calls[index]
        keys = [TOOL_NAME] if difference.kind == "wrong_tool" else sorted(difference.keys)
        if not overrides:
            forced = None if overrides is None else False
            found += [WrongField(call.name, key, forced) for key in keys]
            continue
        if not syntax.writes_json:
            own = call.name, output.output, outlined[index], list(overrides.values())
            found += [_blamed_by_place(key, *own) for key in keys]
            continue
        schema = example.schemas.get(call.name, {})
        unmasked = _values_by_path(free.output if free else "", call.name, syntax)
        text, steps = output.output, list(overrides.values())
        written = _Written(call, difference, schema, text, outlined[index], steps, unmasked)
        found += map(written.blame, keys)
    return found


def _blamed_by_place(
    key: str, tool: str, text: str, values: list[Value], overrides: list[Override]
) -> WrongField:
    """Outside JSON, a field counts as forced if the grammar overrode a token inside its value."""
    path = ("name",) if key == TOOL_NAME else ("arguments", key)
    for value, override in product(values, overrides):
        if value.path == path and value.start <= override.at < value.end:
            return WrongField(
                tool, key, True, f"{text[value.start : override.at]}{override.wanted}…"
            )
    return WrongField(tool, key, False)


def _values_by_path(text: str, tool: str, syntax: Syntax) -> list[tuple[Any, str]]:
    """Return each value in the calls to that tool, as its path and its text."""
    name = ("name",), strict_json.dumps(tool)
    calls = syntax.outline(text).calls
    texts = ([(each.path, text[each.start : each.end]) for each in call] for call in calls)
    return [pair for call in texts if name in call for pair in call]


@dataclass(frozen=True)
class _Written:
    call: Call
    difference: Difference
    schema: Schema
    text: str
    values: list[Value]
    overrides: list[Override]
    unmasked: list[tuple[Any, str]]  # the free output's values, each with its path

    def blame(self, key: str) -> WrongField:
        if key == TOOL_NAME:
            forced = self._forced_value([v for v in self.values if v.path == ("name",)])
            forced = forced and (forced[0], "")
        elif key not in self.call.arguments:
            forced = self._forced_out(key)
        else:
            own = [value for value in self.values if value.path[1:2] == (key,)]
            is_extra = key in self.difference.extra  # and so wrong with any value
            forced = (None if is_extra else self._forced_value(own)) or self._forced_key(own[0])
        return WrongField(self.call.name, key, bool(forced), *forced or ())

    def _forced_value(self, values: list[Value]) -> tuple[str, str] | None:
        """Return what the model wanted, and the fix."""
        for override in self.overrides:
            if value := next(
                (v for v in reversed(values) if changes(override, v, self.text)), None
            ):
                wanted = self._wanted_value(value, override)
                return wanted, self._fix_for_value(value, override, wanted)
        return None

    def _forced_key(self, value: Value) -> tuple[str, str] | None:
        wishes = (self._wanted_for_key(value, override) for override in self.overrides)
        wanted = next(filter(None, wishes), None)
        return (wanted, self._fix_for_key(str(value.path[1]), wanted)) if wanted else None

    def _forced_out(self, key: str) -> tuple[str, str] | None:
        """Return the wish and the fix if the grammar barred this key, which a later key does."""
        arguments = next(v for v in self.values if len(v.path) == 1 and v.path != ("name",))
        fields = [value for value in self.values if len(value.path) == 2]
        if self.unmasked:
            was_next = any(path[1:] == (key,) for path, _ in self.unmasked)
        else:
            was_next = self.difference.keys - self.call.arguments.keys() == {key}
        for override in self.overrides:
            goes_on = override.at == arguments.end - 1 and override.wanted.startswith(",")
            keys = (self._wanted_for_key(value, override) for value in fields)
            wanted = next((each for each in keys if _begins(key, each)), "")
            if wanted or (goes_on and was_next):
                return wanted or ",", f"Reorder the fields: put {key} later, where it was wanted."
        return None

    def _wanted_value(self, value: Value, override: Override) -> str:
        begun = self.text[value.start : override.at] + override.wanted
        with suppress(ValueError):
            parsed, end = strict_json.decode_at(begun, 0)
            if type(parsed) not in (int, float) or begun[end : end + 1] in (",", "}", "]"):
                return begun[:end]
        alike = (text for path, text in self.unmasked if path == value.path)
        return next((text for text in alike if text.startswith(begun)), begun + "…")

    def _fix_for_value(self, value: Value, override: Override, wanted: str) -> str:
        schema: Any = self.schema
        for key in value.path[1:]:
            inner = items_of(schema, self.schema)
            schema = inner if key is None else properties_of(schema, self.schema, {}).get(key)
        keywords = {keyword for shape in shapes_of(schema, self.schema) for keyword in shape}
        first = self.text[value.start]
        if first in "{[" and override.at > value.start:
            return "Loosen what this object or list may hold."
        if not _BEGINS_A_VALUE.match(wanted):
            return NO_FIX
        if keywords & {"enum", "const"}:
            return f"Add the value {wanted} to the enum, or describe the allowed ones."
        if first == '"' == wanted[0]:
            is_limited = keywords & {"pattern", "minLength", "maxLength"}
            return "Loosen the pattern or the length." if is_limited else NO_FIX
        return "Loosen the type or the range."

    def _wanted_for_key(self, value: Value, override: Override) -> str:
        """Return the start of another key, or the brace that would have ended the arguments."""
        quote = self.text.find('"', value.lead)
        ends = r"\s*\}|\n" if self.text[value.lead] == "," else r"\s*\}"
        if override.at == value.lead and re.match(ends, override.wanted):
            return "}"
        if quote < override.at <= self.text.rfind('"', quote, value.start):
            return self.text[quote : override.at] + override.wanted
        return ""

    def _fix_for_key(self, key: str, wanted: str) -> str:
        if wanted == "}":
            written = list(self.call.arguments)
            required = {
                k for s in shapes_of(self.schema, self.schema) for k in s.get("required", [])
            }
            due = ", ".join(k for k in written[written.index(key) :] if k in required)
            return f"Make {due} optional: the model wanted to end the call." if due else NO_FIX
        declared = properties_of(self.schema, self.schema, {})
        if other := next((k for k in declared if k != key and _begins(k, wanted)), None):
            if other in takewhile(key.__ne__, self.call.arguments):
                return f"None in the schema: the model wanted to give {other} twice."
            return f"Reorder the fields: the model wanted {other} where {key} stands."
        return f"Rename {key}, or add the field that the model began."


def _begins(key: str, wanted: str) -> bool:
    return len(wanted) > 1 and f"{strict_json.dumps(key)}: ".startswith(wanted)
