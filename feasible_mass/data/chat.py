"""Converts a record of `messages` and `tools` to examples, and an example back to a record.

Each assistant turn is an example, with everything before it as its prompt. A logged request's
`tool_choice` and `response_format` limit what its last reply can teach.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import (
    AnswerForm,
    Call,
    Example,
    Json,
    MatchRules,
    Message,
    Schema,
    Tool,
)
from feasible_mass.data import hermes, padding
from feasible_mass.data.answer_forms import FORM_KEY, form_record, read_form, with_form
from feasible_mass.data.catalogs import CATALOGS_KEY, catalogs_record
from feasible_mass.data.findings import account_for, remark
from feasible_mass.data.json_records import check_is_text
from feasible_mass.data.messages import as_history, assistant_turn, read_messages, without_thought
from feasible_mass.data.parts import ENDING_KEYS, kind_of
from feasible_mass.data.readers.datasets import check_answers
from feasible_mass.data.responses import ID_KEYS
from feasible_mass.data.tools import read_tools

_ANY_TOOL = ("auto", "required", "any", "validated")

# These say how a reply was sampled, billed or logged. They are ignored without a remark.
HARMLESS_KEYS = frozenset(
    """model temperature top_p top_k topP topK min_p n seed stop stop_sequences stopSequences
    max_tokens max_completion_tokens max_output_tokens maxOutputTokens candidateCount stream
    stream_options logprobs top_logprobs presence_penalty frequency_penalty parallel_tool_calls
    reasoning_effort thinkingConfig thinking_config safetySettings safety_settings options
    keep_alive user metadata store include service_tier prompt_cache_key anthropic_version
    object type method url status status_code headers timestamp time created created_at createdAt
    startTime endTime latency latency_ms duration duration_ms usage usageMetadata modelVersion cost
    system_fingerprint input_token_count output_token_count traceId trace_id session_id
    checked withheld confidence times""".split()  # noqa: SIM905
)
_ROW_KEYS = {
    *("messages", "tools", "functions", "group", "answers", "marks", "synthetic", "labelled_by"),
    *("written_by", "tool_choice", "toolChoice", "function_call"),
    *("response_format", "output_format", "output_config", "text", "format"),
    *(FORM_KEY, CATALOGS_KEY, *ID_KEYS, *ENDING_KEYS, *HARMLESS_KEYS),
}
Offer = Callable[[list[Tool]], list[Tool]]  # from a row's own tools to those that it is offered


def read_chat(
    record: Json, *, record_id: str, source: str, offer: Offer, from_arrow: bool
) -> list[Example]:
    """Return an example for each assistant turn that is a reference, with the ids `a#1`, `a#2`
    and so on if there are several. A record with no such turn gives a prompt without a reference.
    """
    account_for(record, _ROW_KEYS, "a row")
    marked = read_messages(record["messages"])
    tagged_tools: list[Any] = []
    if "labelled_by" not in record:  # in our own logs, tags were only ever text
        has_tools = bool(record.get("tools") or record.get("functions"))
        marked, tagged_tools = hermes.unpack(marked, has_tools)
    padded = from_arrow or padding.is_padded(record)
    own_tools = _own_tools(record, padded) or read_tools(tagged_tools)
    form = _answer_form(record, marked, own_tools)
    tools = [] if form else offer(own_tools)
    messages = _cleaned(marked, record, tools, padded)

    turns = [at for at, m in enumerate(marked) if m["role"] == "assistant" and "weight" not in m]
    if turns[:1] == [0]:
        remark("an opening assistant turn has no prompt, so it is only history", "changed")
        turns.pop(0)
    if turns and any(message["role"] == "user" for message in messages[turns[-1] :]):
        remark("a user's message that follows the last reference")
    last_tools = tools
    if not turns or turns[-1] == len(messages) - 1:  # `tool_choice` applied to that turn only
        last_tools = choosable_tools(record, tools)
    new_example = partial(
        Example,
        source=source,
        form=form,
        match_rules=_match_rules(record.get("marks")),
        group=None if record.get("group") is None else str(record["group"]),
        synthetic=record.get("synthetic") is True,
        labelled_by=str(record["labelled_by"]) if record.get("labelled_by") else None,
        written_by=str(record["written_by"]) if record.get("written_by") else None,
    )
    if record.get("answers") is not None:
        check_answers(record["answers"])
    if not turns:
        if not _awaits_reply(messages):
            raise InputError(
                "no assistant turn can be a reference: each is cut, switched off by `weight: 0`, "
                "or has no prompt. Add one."
            )
        if not (tools or form):
            raise InputError("it has no assistant turn and offers no tools. Pass them as --tools.")
        return [new_example(record_id, messages, last_tools, calls=[], has_reference=False)]
    if not tools and any("tool_calls" in messages[turn] for turn in turns):
        raise InputError("the assistant calls, but no tools are offered. Pass them as --tools.")
    examples = [
        new_example(
            id=record_id if len(turns) == 1 else f"{record_id}#{number}",
            messages=messages[:turn],
            tools=last_tools if turn == turns[-1] else tools,
            calls=[Call(**call["function"]) for call in messages[turn].get("tool_calls", [])],
            text=messages[turn]["content"],
            answers=record.get("answers") if turn == turns[-1] else None,
        )
        for number, turn in enumerate(turns, 1)
    ]
    return list(map(with_form, examples)) if form else examples


def read_prompt(record: Json, source: str) -> Example:
    """Return a served request as an example without a reference. Hermes tags stay text."""
    marked, padded = read_messages(record["messages"]), padding.is_padded(record)
    tools = _own_tools(record, padded)
    if "tool_calls" in (messages := _cleaned(marked, record, tools, padded))[-1]:
        raise InputError("the last message holds calls that have no result. Add their results.")
    return Example(source, messages, tools, calls=[], source=source, has_reference=False)


def _own_tools(record: Json, padded: bool) -> list[Tool]:
    written = record.get("tools") or record.get("functions")
    return read_tools(padding.tools_without_nulls(written) if padded else written)


def _answer_form(record: Json, messages: list[Message], tools: list[Tool]) -> AnswerForm | None:
    """Return the record's `answer_form`, or the JSON `response_format` of a plain last reply."""
    uses_tools = bool(tools) or any("tool_calls" in message for message in messages)
    if FORM_KEY in record:
        if uses_tools:
            raise InputError(f"it has tools or calls, and an `{FORM_KEY}`. Keep one.")
        return read_form(record[FORM_KEY])
    if (schema := reply_schema(record)) is None or (messages and "tool_calls" in messages[-1]):
        return None
    if uses_tools:
        raise InputError(
            "a `response_format` shaped its reply, and an example cannot have both that and "
            "tools. To train on it as an answer, remove its tools."
        )
    remark("a `response_format` becomes the `answer_form`", "changed")
    return read_form({"json_schema": schema})


def _cleaned(marked: list[Message], record: Json, tools: list[Tool], padded: bool) -> list[Message]:
    """Return the messages without weights, thoughts and Arrow's nulls."""
    messages = [message.copy() for message in marked]
    for message in messages:
        message.pop("weight", None)
        if message["role"] == "assistant" and FORM_KEY not in record:  # a form may ask for it
            message["content"] = without_thought(message["content"])
    if "null" in check_is_text(messages):
        padding.remove_fillers(record["messages"], messages, tools, padded)
    return messages


def _awaits_reply(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1]["role"] != "assistant"


def _match_rules(written: Any) -> MatchRules:
    if not isinstance(written, dict):
        return MatchRules()
    return MatchRules(*(tuple(map(str, written.get(key) or ())) for key in MatchRules._fields))


def _marks(rules: MatchRules) -> Json | None:
    marks = {key: names for key, names in rules._asdict().items() if names or key != "no_call"}
    return marks if any(rules) else None


def as_record(example: Example) -> Json:
    """Return the example in TRL's conversational form. Reading that gives the same example back."""
    turn = assistant_turn(example.calls or example.absent, example.text)
    reference = [turn] if example.has_reference or example.absent else []
    record = {
        "id": example.id,
        "messages": as_history(example.messages) + reference,
        "tools": example.tools,
        "group": example.group,
        "answers": example.answers,
        "marks": _marks(example.match_rules),
        "synthetic": example.synthetic or None,
        "labelled_by": example.labelled_by,
        "written_by": example.written_by,
        "split": example.split,
        FORM_KEY: example.form and form_record(example.form),
        CATALOGS_KEY: {name: each.entries() for name, each in example.catalogs.items()} or None,
    }
    return {key: value for key, value in record.items() if value is not None}


def stored_records(examples: Iterable[Example]) -> Iterator[Json]:
    """Yield the examples as a run folder stores them, with each catalogue written out only once."""
    seen: set[str] = set()
    for example in examples:
        record = as_record(replace(example, catalogs={}, split=None))
        if example.catalogs:
            record[CATALOGS_KEY] = catalogs_record(example.catalogs, seen)
        yield record


def choosable_tools(record: Json, tools: list[Tool]) -> list[Tool]:
    """Return the tools that `tool_choice` allowed. A forced call must not be learned as a choice
    among all of them.
    """
    choice = record.get("tool_choice") or record.get("toolChoice") or record.get("function_call")
    word = (choice if isinstance(choice, str) else kind_of(choice)).lower()
    if not choice or not tools or word in _ANY_TOOL:
        return tools
    if word == "none":
        raise InputError(
            "its `tool_choice` is none, so the reply does not show whether a call was due. "
            "To train on it, remove that key."
        )
    names = _names_in(choice)
    if not (named := [tool for tool in tools if tool["function"]["name"] in names]):
        raise InputError(f"the `tool_choice`, {choice}, names no offered tool. Correct it.")
    if len(named) < len(tools):
        remark("only the tools that `tool_choice` names are offered", "changed")
    return named


def _names_in(choice: Any) -> list[Any]:
    if isinstance(choice, list):
        return [name for each in choice for name in _names_in(each)]
    if not isinstance(choice, dict):
        return [choice]
    keys = ("name", "toolName", "function", "tools", "allowed_tools")
    return _names_in([choice[key] for key in keys if key in choice])


def reply_schema(record: Json) -> Schema | None:
    """Return the JSON Schema that the request imposed on its reply, if any."""
    nested = (record.get(key) for key in ("text", "output_config"))
    formats = [record.get("response_format"), record.get("output_format")]
    formats += [each.get("format") for each in nested if isinstance(each, dict)]
    for each in filter(None, formats):
        if (kind := kind_of(each)) == "json_schema":
            inner = each.get("json_schema") or each
            return (inner.get("schema") if isinstance(inner, dict) else None) or {}
        if kind == "json_object":
            return each.get("schema") or {"type": "object"}
        if kind != "text":
            remark("a `response_format` that is neither text nor JSON")
    if (ollama_format := record.get("format")) == "json":
        return {"type": "object"}
    return ollama_format if kind_of(ollama_format) else None
