"""Whether a plain reply is one at all. What it says is not judged."""

import re

from feasible_mass.core import strict_json
from feasible_mass.core.records import Example

_RESULT_MARKER = re.compile(
    r"<[/|]{0,2}(start_)?(tool|function)[_ ▁]?(response|result|output)s?\|?>|\[TOOL_RESULTS\]"
    r"|^[ \t]*(function|tool)[ _](response|result|output):|^[ \t]*observation:"
    r"|\A(```\w*)?[\s\[]*\{\s*\"",
    re.IGNORECASE | re.MULTILINE,
)
_FENCED = re.compile(r"```\w*\s*(.*?)\s*```", re.DOTALL)


def reply_problem(text: str, example: Example) -> str | None:
    """Return why the text is no reply, or None. It may look like a result if the reference does."""
    if not text.strip():
        return "the reply is empty"
    if _imitates_a_result(text, example) and not _imitates_a_result(example.text, example):
        return "the reply imitates a tool's result"
    return None


def _imitates_a_result(text: str, example: Example) -> bool:
    text = text.strip()
    results = (message["content"] for message in example.messages if message["role"] == "tool")
    if _RESULT_MARKER.search(text) or (text and text in map(str.strip, results)):
        return True
    try:
        value = strict_json.loads(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
    except ValueError:
        return False
    return isinstance(value, dict | list)
