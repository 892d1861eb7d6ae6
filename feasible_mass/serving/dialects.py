"""Two other ways to speak of calls in a chat completion. Each request is rewritten with `tools`,
calls and results, so that the model, the guards, a fallback and the log see an ordinary one."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Json
from feasible_mass.data.findings import remark
from feasible_mass.data.json_records import json_or_literal
from feasible_mass.data.messages import read_call
from feasible_mass.formats.openai_chat import tool_call
from feasible_mass.serving.reply import call_id, new_turn_id

Respell = Callable[[Json], Json]  # from our choice to the one that the client expects
_FINAL_ANSWER = "final_answer"
_STOCK = "You are an expert assistant who can solve any task using tool calls."
_CALLS = "Calling tools:\n"
_RESULT = re.compile(r"Observation:\n|Call id: .*\n")
_TASK = "New task:\n"
_ERROR, _RETRY = "\nError:\n", "\nNow let's retry: "
_FAILED = re.compile(r"Error executing tool '([^']+)' with arguments (\{.*?\}): ")


def plain_request(body: Json, learned: Collection[str]) -> tuple[Json, Respell | None]:
    """`learned` are the model's tools. One that was trained on a dialect is sent it unchanged."""
    if isinstance(body.get("functions"), list) and not body.get("tools"):
        return _from_functions(body), _as_function_call
    tools = body["tools"] if isinstance(body.get("tools"), list) else []
    is_agent = body.get("tool_choice") == "required" and any(map(_is_final_answer, tools))
    if is_agent and _FINAL_ANSWER not in learned and isinstance(body.get("messages"), list):
        others = [each for each in tools if not _is_final_answer(each)]
        messages = list(_from_smolagents(body["messages"]))
        return body | {"messages": messages, "tools": others, "tool_choice": "auto"}, _as_final
    return body, None


def _from_functions(body: Json) -> Json:
    """OpenAI's `functions` and `function_call`, which came before `tools`."""
    plain: Json = body | {"parallel_tool_calls": False}
    plain["tools"] = [{"type": "function", "function": each} for each in plain.pop("functions")]
    choice = plain.pop("function_call", None)
    named = {"type": "function", "function": choice}
    return plain | {"tool_choice": named if isinstance(choice, dict) else choice}


def _as_function_call(choice: Json) -> Json:
    message = dict(choice["message"])
    if not (calls := message.pop("tool_calls", None)):
        return choice
    message["function_call"] = calls[0]["function"]
    return choice | {"message": message, "finish_reason": "function_call"}


def _is_final_answer(tool: Any) -> bool:
    match tool:
        case {"function": {"name": name, "parameters": {"properties": dict(arguments)}}}:
            answer = arguments.get("answer") if len(arguments) == 1 else None
            is_text = isinstance(answer, dict) and answer.get("type") == "string"
            return name == _FINAL_ANSWER and is_text
    return False


def _from_smolagents(messages: list[Any]) -> Iterator[Any]:
    """smolagents demands a call in every turn, and a reply is a call to `final_answer`. Its history
    has calls and results as text, in which the guards would miss a repeated call."""
    last: Any = None
    for message in messages:
        match message:
            case {"role": "system", "content": [{"text": str(text)}] | str(text)}:
                if own := _without_the_protocol(text):
                    yield {"role": "system", "content": own}
            case {"role": "assistant", "content": [{"text": str(text)}] | str(text)}:
                if last := _turn_in(text):
                    yield last
                elif text.strip() or message.get("tool_calls"):
                    yield message
            case {"role": "user", "content": [{"text": str(text)}] | str(text)}:
                yield from _turns_after(last, text)
                last = None
            case _:
                yield message


def _turns_after(last: Json | None, text: str) -> Iterator[Json]:
    """Split a user's message, into which results, errors and a new task are all joined."""
    text, *errors = text.split(_ERROR) if _RETRY in text else [text]
    if last and (result := _RESULT.match(text)) and (calls := last.get("tool_calls")):
        for number, call in enumerate(calls):  # the results of several calls come as one text
            content = "" if number else text[result.end() :]
            yield {"role": "tool", "tool_call_id": call["id"], "content": content}
    else:  # only a final answer is followed by a task, so a result cannot pose as one
        task = text.rpartition(f"\n{_TASK}")[2] if last else text.removeprefix(_TASK)
        yield {"role": "user", "content": task}
    for error in (each.partition(_RETRY)[0] for each in errors):
        made = tool_call(call_id(new_turn_id(), 0), _failed_call(error))
        yield {"role": "assistant", "content": None, "tool_calls": [made]}
        yield {"role": "tool", "tool_call_id": made["id"], "content": error}


def _failed_call(error: str) -> Call:
    """A call that failed is not in the history, but its error may quote it."""
    if found := _FAILED.match(error):
        with suppress(InputError):
            return read_call({"name": found[1], "arguments": json_or_literal(found[2], "")})
    return Call(found[1] if found else "unknown", {})


def _without_the_protocol(system: str) -> str:
    """The stock system text teaches `final_answer`, and lists the tools again. Keep only the
    user's `instructions`, which stand between that list and the closing rules."""
    _, has_tools, rest = system.rpartition("Returns an output of type: ")
    own, has_rules, end = rest.partition("\n")[2].partition("Here are the rules you should always")
    if not (system.startswith(_STOCK) and has_tools and has_rules and end.endswith("Now Begin!")):
        return system
    remark("smolagents' stock system text")
    return own.strip()


def _turn_in(text: str) -> Json | None:
    """Return the assistant's turn, if the text ends with its calls."""
    said, has_calls, written = text.rpartition(_CALLS)
    with suppress(InputError):
        if has_calls and isinstance(listed := json_or_literal(written, "the calls"), list):
            calls = list(map(read_call, listed))
            if [call.name for call in calls] == [_FINAL_ANSWER]:
                return {"role": "assistant", "content": str(calls[0].arguments.get("answer"))}
            made = [tool_call(call_id(new_turn_id(), 0), call) for call in calls]
            return {"role": "assistant", "content": said.strip(), "tool_calls": made}
    return None


def _as_final(choice: Json) -> Json:
    message = choice["message"]
    if message.get("tool_calls") or (text := message["content"] or message["refusal"]) is None:
        return choice
    call = tool_call(call_id(new_turn_id(), 0), Call(_FINAL_ANSWER, {"answer": text}))
    message = message | {"content": None, "refusal": None, "tool_calls": [call]}
    is_cut = choice["finish_reason"] == "length"
    return choice | {"message": message, "finish_reason": "length" if is_cut else "tool_calls"}
