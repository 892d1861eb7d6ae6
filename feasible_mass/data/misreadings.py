"""Signs that an example is not what its author meant, whatever format it came in."""

import re
from collections.abc import Collection, Iterator

from feasible_mass.core.records import Example, Message
from feasible_mass.data.embedded import packed_conversation

_NAME = r"(?P<name>[\w.:-]+)"
_CALL_FORMS = [
    re.compile(form, re.MULTILINE)
    for form in (
        rf"""["'](?:name|tool|tool_name|function|action)["']\s*:\s*["']{_NAME}["']\s*[,}}]""",
        rf"^[ \t`\[]*(?:<\|\w+\|>\[?)?{_NAME}\((?:\w+\s*=|\{{|\)\]?\s*$)",  # Python
        rf"""<(?:function|invoke)(?:=| name=["']?){_NAME}""",
        rf"(?:^Action: *|\[TOOL_CALLS\]|\bcall:){_NAME}",
        rf"""\A\W*\{{\s*["']{_NAME}["']\s*:\s*["']?\{{""",  # the name as a key
    )
]
_ANY_CALL = re.compile(r"""\W*\{\s*["']name["']\s*:[^{}]*["'](?:arguments|parameters)["']\s*:""")
_LOOKED_AT = 20_000  # characters


def looks_like_a_call(text: str, tools: Collection[str]) -> bool:
    text = text[:_LOOKED_AT]
    names = (found["name"] for form in _CALL_FORMS for found in form.finditer(text))
    return bool(_ANY_CALL.match(text)) or any(name in tools for name in names)


def misreadings(example: Example) -> Iterator[tuple[str, str]]:
    """Yield each sign as a kind of finding and its reason."""
    if example.has_reference and not (example.calls or example.form or example.answers):
        if not example.text.strip() and "irrelevance" not in example.id:  # BFCL gives no text
            yield "empty_reference", "it has no text and no call"
        elif looks_like_a_call(example.text, example.schemas):
            yield "reply_like_a_call", f"{example.text!r}. Put calls under `tool_calls`."
    for number, message in enumerate(example.messages, 1):
        if message["role"] != "tool" and packed_conversation(message["content"]):
            yield "packed_conversation", f"message {number}. Put its turns under `messages`."
    if number := _stray_result(example.messages):
        yield "stray_result", f"message {number}"


def _stray_result(messages: list[Message]) -> int:
    """Return the number of the first result that no open call awaits, or 0."""
    open_ids: list[str | None] = []
    for number, message in enumerate(messages, 1):
        if message["role"] == "assistant":
            open_ids += [call.get("id") for call in message.get("tool_calls", [])]
        elif message["role"] == "tool":
            given = message.get("tool_call_id")
            if not (
                fitting := [each for each in open_ids if not (given and each) or each == given]
            ):
                return number
            open_ids.remove(fitting[0])
    return 0
