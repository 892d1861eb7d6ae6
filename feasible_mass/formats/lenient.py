"""The lenient reading: every call in a text, wherever it stands and in whichever syntax."""

import re

from feasible_mass.core import strict_json
from feasible_mass.core.records import Call
from feasible_mass.formats.notated import NotatedSyntax
from feasible_mass.formats.syntax import Schemas, as_call, with_decoded_arguments
from feasible_mass.formats.syntaxes import SYNTAXES

_BY_TAG = {each.open_tag: each for each in SYNTAXES.values() if isinstance(each, NotatedSyntax)}
_START = re.compile("|".join([r'\{\s*"', *map(re.escape, _BY_TAG)]))


def find_calls(text: str, schemas: Schemas | None = None) -> list[Call]:
    calls, position = [], 0
    while start := _START.search(text, position):
        if syntax := _BY_TAG.get(start[0]):
            found, end = syntax.calls_at(text, start.start(), schemas or {})
        else:
            found, end = _json_call_at(text, start.start())
        calls += found
        position = end if found else start.start() + 1
    return calls


def _json_call_at(text: str, start: int) -> tuple[list[Call], int]:
    try:
        value, end = strict_json.decode_at(text, start)
    except ValueError:
        return [], start
    value = with_decoded_arguments(value)
    call = as_call(value, "arguments") or as_call(value, "parameters")
    return [call] if call else [], end
