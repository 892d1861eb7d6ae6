"""A record of `messages` and `tools`, to and from examples."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Json, MatchRules, Message, Tool, schemas_of
from feasible_mass.data import hermes, padding
from feasible_mass.data.answer_forms import FORM_KEY, form_record, read_form, with_form
from feasible_mass.data.bfcl import check_answers
from feasible_mass.data.catalogs import CATALOGS_KEY, each_listed_once
from feasible_mass.data.embedded import check_is_text
from feasible_mass.data.findings import Finding
from feasible_mass.data.messages import as_history, assistant_turn, read_messages, without_thought
from feasible_mass.data.remarks import account_for, remark
from feasible_mass.data.request_settings import choosable_tools, reply_schema
from feasible_mass.data.row_keys import KEYS_OF_A_ROW
from feasible_mass.data.tools import read_tools


def read_chat(
    record: Json,
    record_id: str,
    source: str,
    offered: Callable[[list[Tool]], list[Tool]],
    from_arrow: bool,
) -> Iterator[Example | Finding]:
    """Yield one example for each assistant turn that `weight: 0` does not switch off. A record that
    has none, and ends before the assistant's turn, is a prompt without a reference. `offered`
    turns the record's own tools into those that it gets."""
    account_for(record, KEYS_OF_A_ROW, "a row")
    schema = None if FORM_KEY in record else reply_schema(record)
    weighted, in_text = read_messages(record["messages"]), list[Any]()
    if "labelled_by" not in record:  # in our own logs, tags were only ever text
        has_tools = bool(record.get("tools") or record.get("functions"))
        weighted, in_text = hermes.unpack(weighted, has_tools)
    own, tools = _settle(
        record, weighted, in_text, list if FORM_KEY in record else offered, from_arrow
    )
    if schema is not None and "tool_calls" not in weighted[-1]:
        if any("tool_calls" in each for each in weighted) or own:
            raise InputError(
                "a `response_format` shaped its reply, and an example cannot have both that and "
                "tools. To train on it as an answer, remove its tools."
            )
        remark("a `response_format` becomes the `answer_form`", "changed")
        record, tools = record | {FORM_KEY: {"json_schema": schema}}, []
    messages = list(map(_without_weight, weighted))
    turns = [at for at, m in enumerate(weighted) if m["role"] == "assistant" and "weight" not in m]
    if turns[:1] == [0]:
        turns.pop(0)
        yield Finding(
            source, record_id, "skipped", "the assistant's first turn, for lack of a prompt"
        )
    if turns and any(message["role"] == "user" for message in messages[turns[-1] :]):
        remark("a user's message that follows the last reference")
    # The request's settings held for its last turn alone.
    last_tools = (
        choosable_tools(record, tools) if turns[-1:] in ([], [len(messages) - 1]) else tools
    )
    common: dict[str, Any] = {
        "source": source,
        "match_rules": _match_rules(record.get("marks")),
        "group": None if (group := record.get("group")) is None else str(group),
        "synthetic": record.get("synthetic") is True,
        "labelled_by": str(record["labelled_by"]) if record.get("labelled_by") else None,
    }
    form = common["form"] = read_form(record[FORM_KEY]) if FORM_KEY in record else None
    if form and (tools or any("tool_calls" in message for message in messages)):
        raise InputError(f"it has tools or calls, and an `{FORM_KEY}`. Keep one.")
    if not turns:
        _check_is_prompt(messages, bool(tools or form))
        yield Example(record_id, messages, last_tools, calls=[], has_reference=False, **common)
    if not tools and any("tool_calls" in messages[turn] for turn in turns):
        raise InputError("the assistant calls, but no tools are offered. Pass them as --tools.")
    if record.get("answers") is not None:
        check_answers(record["answers"])
    for number, turn in enumerate(turns, 1):
        example = Example(
            id=record_id if len(turns) == 1 else f"{record_id}#{number}",
            messages=messages[:turn],
            tools=last_tools if turn == turns[-1] else tools,
            calls=[Call(**call["function"]) for call in messages[turn].get("tool_calls", [])],
            text=messages[turn]["content"],
            answers=record.get("answers") if turn == turns[-1] else None,
            **common,
        )
        yield with_form(example) if form else example


def read_prompt(record: Json, source: str) -> Example:
    """Return a request's conversation, as the prompt of a turn that is yet to come. Tags in its
    text are only text."""
    weighted = read_messages(record["messages"])
    _, tools = _settle(record, weighted, [], list, from_arrow=False)
    if not weighted or weighted[-1]["role"] not in ("user", "tool"):
        raise InputError("the messages end with neither the user's turn nor a tool's. Add one.")
    messages = list(map(_without_weight, weighted))
    return Example(source, messages, tools, [], source=source, has_reference=False)


def _settle(
    record: Json,
    messages: list[Message],
    in_text: list[Any],
    offered: Callable[[list[Tool]], list[Tool]],
    from_arrow: bool,
) -> tuple[list[Tool], list[Tool]]:
    """Take thoughts and Arrow's fillers out of the messages. Return the record's own tools, and
    those that it gets. `in_text` are the tools that its system text listed."""
    written = record.get("tools") or record.get("functions")
    for message in messages if FORM_KEY not in record else ():  # a form may ask for the thought
        if message["role"] == "assistant":
            message["content"] = without_thought(message["content"])
    padded = from_arrow or padding.is_padded(record)
    own = read_tools(padding.tools_without_nulls(written) if padded else written)
    tools = offered(own := own or read_tools(in_text))
    if "null" in check_is_text(messages):
        schemas = schemas_of(tools)
        for call in padding.calls_stored_as_objects(record["messages"], messages):
            if call["name"] in schemas:
                padding.remove_fillers(call["arguments"], schemas[call["name"]], padded)
    return own, tools


def _without_weight(message: Message) -> Message:
    (message := message.copy()).pop("weight", None)
    return message


def _check_is_prompt(messages: list[Message], has_a_grammar: bool) -> None:
    if not messages or messages[-1]["role"] not in ("user", "tool"):
        raise InputError(
            "no assistant turn follows a prompt that is whole, and not switched off as by "
            "`weight: 0`. Add one."
        )
    if not has_a_grammar:
        raise InputError("it has no assistant turn and offers no tools. Pass them as --tools.")


def _match_rules(written: Any) -> MatchRules:
    if not isinstance(written, dict):
        return MatchRules()
    return MatchRules(*(tuple(map(str, written.get(key) or ())) for key in MatchRules._fields))


def _marks(rules: MatchRules) -> Json | None:
    marks = {key: names for key, names in rules._asdict().items() if names or key != "no_call"}
    return marks if any(rules) else None


def as_record(example: Example) -> Json:
    """Return TRL's conversational form. Reading it gives this one example back."""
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
        FORM_KEY: example.form and form_record(example.form),
        CATALOGS_KEY: {name: each.entries() for name, each in example.catalogs.items()} or None,
    }
    return {key: value for key, value in record.items() if value is not None}


def stored_records(examples: Iterable[Example]) -> Iterator[Json]:
    """Return the examples as a run folder holds them."""
    return each_listed_once((as_record(replace(e, catalogs={})), e.catalogs) for e in examples)
