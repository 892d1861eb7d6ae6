"""Decides whether a wrong field was the model's own choice or was forced by the grammar.

An override is a step at which the model's most probable token was forbidden. It is placed at the
first character where that token differs from the one taken. A wrong field is forced if an override
fell in it and changed more than spacing. That says where the grammar acted, not that the model was
right, so a suggested fix needs reading before it is followed.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, product
from math import log
from typing import Any, NamedTuple

from feasible_mass.core import strict_json
from feasible_mass.core.records import FREE, Call, Output, Sample, Schema
from feasible_mass.evaluate.scoring.matching import Difference, pairing
from feasible_mass.formats.outline import Value
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import SYNTAXES
from feasible_mass.formats.token_text import shared_length
from feasible_mass.grammar.schema.structure import items_of, properties_of, shapes_of

TOOL_NAME = "(tool name)"
NO_FIX = "No change to the schema helps: the model got JSON's syntax wrong, which training fixes."
_BEGINS_A_VALUE = re.compile(r'["{\[\d-]|(null|true|false)$')
_LOW_Z = log(0.2)


class Override(NamedTuple):
    at: int  # the first character where the output differs from the model's most probable token
    wanted: str  # the rest of that token


@dataclass(frozen=True)
class WrongField:
    tool: str
    key: str
    forced: bool | None  # None where a constrained output came without its trace
    wanted: str = ""  # what the model was about to write
    fix: str = ""


def token_starts(output: Output) -> list[int] | None:
    """Return where each token begins and the last one ends, or None without stored tokens."""
    if not output.tokens or not "".join(output.tokens).startswith(output.output):
        return None
    return list(accumulate(map(len, output.tokens), initial=0))


def placed_overrides(output: Output) -> dict[int, Override] | None:
    """Return the overrides by step, or None for a constrained output without a trace."""
    if output.overrides is None:
        return {} if output.decoding == FREE else None
    starts, tokens, top = token_starts(output), output.tokens, output.top_tokens
    if not (starts and tokens and top and all(0 <= at < len(tokens) for at in output.overrides)):
        return None if output.overrides else {}
    found = {}
    for step in output.overrides:
        start, taken, wanted = starts[step], tokens[step], top[output.top_at(step)][0]
        if taken.startswith(" {") and wanted.lstrip().startswith("{"):
            start, taken, wanted = start + 1, taken[1:], wanted.lstrip()
        same = shared_length(taken, wanted)
        found[step] = Override(start + same, wanted[same:])
    return found


def forced_arguments(output: Output, syntax: Syntax) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield (index of the call, keys) for each argument that the model clearly wanted to leave out
    or to give another value, as when a `maximum` turns 85 into 80."""
    log_z, text = output.log_z or (), output.output
    overrides = [o for step, o in (placed_overrides(output) or {}).items() if log_z[step] < _LOW_Z]
    for override in overrides:
        for number, values in enumerate(syntax.outline(text).calls):
            arguments = [value for value in values if len(value.path) > 1]
            changed = [each for each in reversed(arguments) if _changes(override, each, text)]
            # The model wanted to end the object, but another argument was required.
            added = [v for v in arguments if v.lead == override.at and override.wanted[:1] == "}"]
            if found := next(iter(added + changed), None):
                yield number, tuple(key for key in found.path[1:] if key is not None)


def _changes(override: Override, value: Value, text: str) -> bool:
    """Return whether the override changed the value, and not just spacing or what follows."""
    first, spacing = text[value.start], override.wanted[:1].isspace()
    if override.at == value.end:
        return first not in '"{[' and not spacing and override.wanted[:1] not in ",}]"
    if first == '"' and value.start < override.at < value.end:
        return True
    is_spacing = spacing or text[override.at : override.at + 1].isspace()
    return value.start <= override.at < value.end and not is_spacing


def wrong_fields(sample: Sample, free: Output | None, syntax: Syntax) -> list[WrongField]:
    """Return each wrong field with its cause. A trace holds only one token of what the model
    wanted, so the rest is taken from its `free` output where that begins alike."""
    example, output = sample.example, sample.output
    has_no_field = sample.judgement.error_kind in (None, "cut", "no_parse", "wrong_answer")
    if has_no_field or output.abstained or not example.has_reference:
        return []
    try:
        calls = SYNTAXES.get(output.syntax or "", syntax).parse(output.output, example.schemas)
    except ValueError:
        return []
    overrides, text, found = placed_overrides(output), output.output, []
    outlined = syntax.outline(text).calls if overrides else []
    for index, _, difference in pairing(calls, example):
        call = calls[index]
        keys = [TOOL_NAME] if difference.kind == "wrong_tool" else sorted(difference.keys)
        if not overrides:
            forced = None if overrides is None else False
            found += [WrongField(call.name, key, forced) for key in keys]
            continue
        written = _WrittenCall(
            call=call,
            difference=difference,
            schema=example.schemas.get(call.name, {}),
            text=text,
            values=outlined[index],
            overrides=list(overrides.values()),
            sources={each.argument: each.source for each in output.values or ()},
            free_values=_values_by_path(free.output if free else "", call.name, syntax),
        )
        found += map(written.blame if syntax.writes_json else written.blame_by_position, keys)
    return found


def _values_by_path(text: str, tool: str, syntax: Syntax) -> list[tuple[Any, str]]:
    """Return each value in the calls to that tool, as its path and its text."""
    name = ("name",), strict_json.dumps(tool)
    calls = syntax.outline(text).calls
    texts = ([(each.path, text[each.start : each.end]) for each in call] for call in calls)
    return [pair for call in texts if name in call for pair in call]


@dataclass(frozen=True)
class _WrittenCall:
    """One call of an output. A `_forced_` method returns (what the model wanted, a fix) or None."""

    call: Call
    difference: Difference
    schema: Schema
    text: str
    values: list[Value]
    overrides: list[Override]
    sources: dict[str, str]  # of the grounded values, by `tool.path`
    free_values: list[tuple[Any, str]]  # the free output's, each as (path, text)

    def blame_by_position(self, key: str) -> WrongField:
        """Outside JSON, a field is forced if an override fell inside its value."""
        path = ("name",) if key == TOOL_NAME else ("arguments", key)
        for value, override in product(self.values, self.overrides):
            if value.path == path and value.start <= override.at < value.end:
                wanted = f"{self.text[value.start : override.at]}{override.wanted}…"
                return WrongField(self.call.name, key, True, wanted)
        return WrongField(self.call.name, key, False)

    def blame(self, key: str) -> WrongField:
        if key == TOOL_NAME:
            forced = self._forced_value([v for v in self.values if v.path == ("name",)])
            forced = forced and (forced[0], "")
        elif key not in self.call.arguments:
            forced = self._forced_out(key)
        else:
            own = [value for value in self.values if value.path[1:2] == (key,)]
            is_extra = key in self.difference.extra  # it is wrong whatever its value
            forced = (None if is_extra else self._forced_value(own)) or self._forced_key(own[0])
        return WrongField(self.call.name, key, bool(forced), *forced or ())

    def _forced_value(self, values: list[Value]) -> tuple[str, str] | None:
        for override, value in product(self.overrides, reversed(values)):
            if _changes(override, value, self.text):
                wanted = self._wanted_value(value, override)
                return wanted, self._fix_for_value(value, override, wanted)
        return None

    def _forced_key(self, value: Value) -> tuple[str, str] | None:
        keys = (self._wanted_for_key(value, override) for override in self.overrides)
        wanted = next(filter(None, keys), None)
        return (wanted, self._fix_for_key(str(value.path[1]), wanted)) if wanted else None

    def _forced_out(self, key: str) -> tuple[str, str] | None:
        """A missing key is forced out when keys come in order and a later one was written first."""
        arguments = next(v for v in self.values if len(v.path) == 1 and v.path != ("name",))
        fields = [value for value in self.values if len(value.path) == 2]
        if self.free_values:
            was_next = any(path[1:] == (key,) for path, _ in self.free_values)
        else:
            was_next = self.difference.keys - self.call.arguments.keys() == {key}
        for override in self.overrides:
            goes_on = override.at == arguments.end - 1 and override.wanted.startswith(",")
            keys = (self._wanted_for_key(value, override) for value in fields)
            wanted = next((each for each in keys if _begins(key, each)), "")
            if wanted or (goes_on and was_next):
                return wanted or ",", f"Reorder the fields: the model wanted to give {key} later."
        return None

    def _wanted_value(self, value: Value, override: Override) -> str:
        begun = self.text[value.start : override.at] + override.wanted
        with suppress(ValueError):
            parsed, end = strict_json.decode_at(begun, 0)
            if type(parsed) not in (int, float) or begun[end : end + 1] in (",", "}", "]"):
                return begun[:end]
        alike = (text for path, text in self.free_values if path == value.path)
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
        source = self.sources.get(".".join([self.call.name, *filter(None, value.path[1:])]))
        if source == "catalog":
            return f"The catalogue has no name like {wanted}. Add it as an entry, or as an alias."
        if source == "span":
            return "The model wanted words that are not in the conversation. See `copy_arguments`."
        if keywords & {"enum", "const"}:
            return f"Add the value {wanted} to the enum, or describe the allowed ones."
        if first == '"' == wanted[0]:
            is_limited = keywords & {"pattern", "minLength", "maxLength"}
            if "format" in keywords and not is_limited:
                return "Describe the format, or train on more values that have it."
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
        written = list(self.call.arguments)
        if wanted == "}":
            required = {
                k for s in shapes_of(self.schema, self.schema) for k in s.get("required", [])
            }
            due = ", ".join(k for k in written[written.index(key) :] if k in required)
            return f"Make {due} optional: the model wanted to end the call." if due else NO_FIX
        declared = properties_of(self.schema, self.schema, {})
        if other := next((k for k in declared if k != key and _begins(k, wanted)), None):
            if other in written[: written.index(key)]:
                return f"No change to the schema helps: the model wanted to give {other} twice."
            return f"Reorder the fields: the model wanted {other} before {key}."
        return f"Rename {key}, or add the field that the model began to write."


def _begins(key: str, wanted: str) -> bool:
    return len(wanted) > 1 and f"{strict_json.dumps(key)}: ".startswith(wanted)
