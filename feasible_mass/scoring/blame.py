"""Puts each wrong field down to the model's own choice or to the grammar, and suggests a fix."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from feasible_mass import strict_json
from feasible_mass.formats.outline import Value, outline
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.token_text import shared_length
from feasible_mass.records import CONSTRAINED, Call, Json, Output, Sample
from feasible_mass.schemas.structure import items_of, properties_of, shapes_of
from feasible_mass.scoring.matching import differences
from feasible_mass.scoring.tax_profile import token_starts

TOOL_NAME = "(tool name)"


@dataclass(frozen=True)
class WrongField:
    tool: str
    key: str
    forced: bool | None  # None where a constrained output came without its trace
    wanted: str = ""  # what the model was about to write
    fix: str = ""


class _Override(NamedTuple):
    at: int  # the first character in which the output differs from the model's wish
    wanted: str  # the rest of the token that it wished for


def wrong_fields(sample: Sample, free: Output | None, syntax: Syntax) -> list[WrongField]:
    """`free` is the same model's output without the grammar, which may spell its wish out."""
    example, output = sample.example, sample.output
    if not example.has_reference or sample.judgement.error_kind in (None, "cut", "no_parse"):
        return []
    try:
        calls = syntax.parse(output.output)
    except ValueError:
        return []
    overrides, found = _overrides(output), []
    outlined = outline(output.output, syntax).calls
    for index, difference in differences(calls, example).items():
        call = calls[index]
        keys = [TOOL_NAME] if difference.kind == "wrong_tool" else sorted(difference.keys)
        if not overrides:
            found += [
                WrongField(call.name, key, None if overrides is None else False) for key in keys
            ]
            continue
        written = _Written(call, example.schemas.get(call.name, {}), output.output, outlined[index])
        unmasked = _values_by_path(free.output if free else "", call.name, syntax)
        found += [written.blame(key, overrides, unmasked) for key in keys]
    return found


def _overrides(output: Output) -> list[_Override] | None:
    if output.overrides is None:
        return None if output.decoding == CONSTRAINED else []
    starts, tokens, top = token_starts(output), output.tokens, output.top_tokens
    if not (starts and tokens and top and all(0 <= at < len(tokens) for at in output.overrides)):
        return None if output.overrides else []
    found = []
    for step in output.overrides:
        wanted = top[output.top_at(step)][0]
        same = shared_length(tokens[step], wanted)
        found.append(_Override(starts[step] + same, wanted[same:]))
    return found


def _values_by_path(text: str, tool: str, syntax: Syntax) -> list[tuple[Any, str]]:
    """Of the calls to that tool."""
    name = ("name",), strict_json.dumps(tool)
    calls = outline(text, syntax).calls
    spelled = ([(each.path, text[each.start : each.end]) for each in call] for call in calls)
    return [pair for call in spelled if name in call for pair in call]


@dataclass(frozen=True)
class _Written:
    call: Call
    schema: Json
    text: str
    values: list[Value]

    def blame(
        self, key: str, overrides: list[_Override], unmasked: list[tuple[Any, str]]
    ) -> WrongField:
        if key != TOOL_NAME and key not in self.call.arguments:
            return self._missing(key, overrides)
        own = [v for v in self.values if v.path == ("name",) or v.path[1:2] == (key,)]
        own = [v for v in own if (v.path == ("name",)) == (key == TOOL_NAME)]
        for override in overrides:
            if value := next((v for v in reversed(own) if self._is_in(v, override)), None):
                wanted = self._wanted_value(value, override, unmasked)
                fix = "" if key == TOOL_NAME else self._fix_for_value(value, override, wanted)
                return WrongField(self.call.name, key, True, wanted, fix)
        for override in overrides:
            if key != TOOL_NAME and (wanted := self._wanted_for_key(own[0], override)):
                return WrongField(self.call.name, key, True, wanted, self._fix_for_key(key, wanted))
        return WrongField(self.call.name, key, False)

    def _is_in(self, value: Value, override: _Override) -> bool:
        """Other spacing changes no value, and neither does another way to go on after it."""
        first, spacing = self.text[value.start], override.wanted[:1].isspace()
        if override.at == value.end:
            return first not in '"{[' and not spacing and override.wanted[:1] not in ",}]"
        if first == '"' and value.start < override.at < value.end:
            return True
        is_spacing = spacing or self.text[override.at : override.at + 1].isspace()
        return value.start <= override.at < value.end and not is_spacing

    def _wanted_value(
        self, value: Value, override: _Override, unmasked: list[tuple[Any, str]]
    ) -> str:
        begun = self.text[value.start : override.at] + override.wanted
        try:
            end = strict_json.decode_at(begun, 0)[1]
            if begun[0] in '"{[' or begun[end : end + 1] in (",", "}", "]"):
                return begun[:end]
        except ValueError:
            pass
        whole = (text for path, text in unmasked if path == value.path and text.startswith(begun))
        return next(whole, begun + "…")

    def _fix_for_value(self, value: Value, override: _Override, wanted: str) -> str:
        schema: Any = self.schema
        for key in value.path[1:]:
            inner = items_of(schema, self.schema)
            schema = inner if key is None else properties_of(schema, self.schema, {}).get(key)
        shapes, first = shapes_of(schema, self.schema), self.text[value.start]
        if first in "{[" and override.at > value.start:
            return ""
        if any(shape.keys() & {"enum", "const"} for shape in shapes):
            return (
                f"Add the value {wanted} to the enum, or name the allowed ones in the description."
            )
        if first == '"' == wanted[0]:
            return f"Loosen the pattern or the length to allow {wanted}."
        return f"Loosen the type or the range to allow {wanted}."

    def _wanted_for_key(self, value: Value, override: _Override) -> str:
        """The start of another key, or the brace that would have ended the arguments."""
        quote = self.text.find('"', value.lead)
        if override.at == value.lead and override.wanted.startswith("}"):
            return "}"
        if quote < override.at <= self.text.rfind('"', quote, value.start):
            return self.text[quote : override.at] + override.wanted
        return ""

    def _fix_for_key(self, key: str, wanted: str) -> str:
        if wanted == "}":
            return f"Make the required fields from {key} on optional: the model wanted to end."
        declared = properties_of(self.schema, self.schema, {})
        if other := next((k for k in declared if k != key and _begins(k, wanted)), None):
            return f"Reorder the fields: the model wanted {other} where {key} stands."
        return f"Rename {key}, or add a field: the model began the key {wanted}."

    def _missing(self, key: str, overrides: list[_Override]) -> WrongField:
        """Once a later key is written, the grammar no longer allows this one."""
        arguments = next(v for v in self.values if len(v.path) == 1 and v.path != ("name",))
        fields = [value for value in self.values if len(value.path) == 2]
        for override in overrides:
            goes_on = override.at == arguments.end - 1 and override.wanted.startswith(",")
            keys = (self._wanted_for_key(value, override) for value in fields)
            wanted = "," if goes_on else next((each for each in keys if _begins(key, each)), "")
            if wanted:
                fix = f"Reorder the fields: put {key} later, where the model wanted to go on."
                return WrongField(self.call.name, key, True, wanted, fix)
        return WrongField(self.call.name, key, False)


def _begins(key: str, wanted: str) -> bool:
    return len(wanted) > 1 and f"{strict_json.dumps(key)}: ".startswith(wanted)
