"""The grammar of a turn as plain data, in the shape of xgrammar's structural tags."""

from feasible_mass.formats.syntax import Syntax
from feasible_mass.records import CallRules, Json
from feasible_mass.schemas.simple import simplified

_TEXT_THAT_OPENS_NO_OBJECT = r"(\s*[^{\s][\s\S]*)?"


def turn_grammar(schemas: dict[str, Json], syntax: Syntax, rules: CallRules) -> Json:
    """xgrammar's own tool formats allow prose, which makes Z 1 for a model that never calls."""
    schemas = {name: schema for name, schema in schemas.items() if simplified(schema).schema}
    if not schemas:
        return _reply(syntax)
    call = _either(
        *(
            _sequence(_text(syntax.head(name)), _arguments(schema), _text(syntax.tail))
            for name, schema in schemas.items()
        )
    )
    turn = call
    if rules.parallel_tool_calls:
        turn = _sequence(
            call, {"type": "star", "content": _sequence(_text(syntax.separator), call)}
        )
    return _either(turn, _reply(syntax)) if rules.tool_choice == "auto" else turn


def _arguments(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": schema}


def _reply(syntax: Syntax) -> Json:
    if syntax.open_tag:
        return {"type": "any_text", "excludes": [syntax.open_tag, syntax.close_tag]}
    return {"type": "regex", "pattern": _TEXT_THAT_OPENS_NO_OBJECT}


def _text(value: str) -> Json:
    return {"type": "const_string", "value": value}


def _sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": list(elements)}


def _either(*elements: Json) -> Json:
    return {"type": "or", "elements": list(elements)}
