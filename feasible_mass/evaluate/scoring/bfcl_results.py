"""The `result` of a line that `bfcl generate` wrote."""

import ast
from contextlib import suppress
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.json_records import json_or_literal, parse_python

BFCL_FAILURE = "Error during inference"


def bfcl_result(result: Any) -> Json | None:
    """Return it as the keys of a prediction, or None for a reply or an API's own response."""
    if result in ([], ""):
        return {"calls": []}
    if isinstance(result, str):
        return _python_calls(result)
    if not isinstance(result, list):
        return None
    if all(isinstance(each, list) for each in result):
        raise InputError("this is a result of a multi-turn category. Score a single-turn one.")
    if not all(isinstance(each, dict) and len(each) == 1 for each in result):
        return None
    return {"calls": [{"name": k, "arguments": v} for each in result for k, v in each.items()]}


def _python_calls(text: str) -> Json | None:
    """Read `[f(a=1), g()]`, as a model writes it that BFCL prompts. The text is never run."""
    with suppress(ValueError, InputError):
        parsed = parse_python(text.strip("`\n ").removeprefix("python"))
        nodes = parsed.elts if isinstance(parsed, ast.List) else [parsed]
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        if len(calls) == len(nodes):
            return {"calls": [{"name": ast.unparse(c.func), "arguments": _named(c)} for c in calls]}
    return None


def _named(call: ast.Call) -> Json:
    """As in BFCL's own parser, an argument without a name is lost and a variable is its name."""
    values = ((str(each.arg), ast.unparse(each.value)) for each in call.keywords)
    return {key: _value(text) for key, text in values}


def _value(text: str) -> Any:
    try:
        return json_or_literal(text, "")
    except InputError:
        return text
