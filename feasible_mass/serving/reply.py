"""A constrained output as a program wants it: parsed, judged, and with its feasible mass."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import exp
from secrets import token_hex
from typing import Any

from pydantic import BaseModel
from transformers.utils import DocstringParsingException, TypeHintParsingException, get_json_schema

from feasible_mass.core.caching import cached_by_value
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.catalog import Catalog, Entry
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice_once
from feasible_mass.core.records import (
    AnswerForm,
    Call,
    Example,
    FinishReason,
    GroundedValue,
    Json,
    Judgement,
    Output,
    Tool,
    Withheld,
)
from feasible_mass.data.catalog_files import read_catalog
from feasible_mass.data.catalogs import read_catalogs
from feasible_mass.data.chat import read_prompt
from feasible_mass.data.checks import GrammarGapCheck
from feasible_mass.data.tools import read_tools
from feasible_mass.evaluate.scoring.judge import WITHHELD, calls_of, judge
from feasible_mass.formats.openai_chat import tool_call
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grammar.grounding.names import with_ids
from feasible_mass.grammar.schema.respelling import fitted
from feasible_mass.grammar.schema.validity import first_fault
from feasible_mass.grammar.schema_grammar import check_schemas_compile
from feasible_mass.serving.chat_request import about

ToolOrFunction = Json | Callable[..., Any]
Catalogs = Mapping[str, Catalog | Iterable[Entry] | str | os.PathLike[str]]


@dataclass(frozen=True)
class Reply:
    """`calls` is empty for a plain reply, and for an output that is not valid. Where it has
    `abstained`, the `candidate` call is `withheld` for that reason, and `message` says something
    else. `text` is what the model wrote. `values` come from a catalogue, or are spans."""

    calls: list[Call]
    text: str
    valid: bool
    problem: str | None
    finish_reason: FinishReason
    token_ids: list[int]
    log_z: list[float]
    values: list[GroundedValue] = field(default_factory=list)
    abstained: bool = False
    confidence: float | None = None
    message: Json = field(default_factory=dict, compare=False)  # in OpenAI's form
    logprobs: list[Json] | None = None
    withheld: Withheld | None = None
    candidate: Call | None = None

    @property
    def z(self) -> list[float]:
        """Z_t for each token, the stop token included."""
        return [exp(value) for value in self.log_z]

    @property
    def tax(self) -> float:
        """The sum of −log Z_t, in nats."""
        return abs(sum(self.log_z))


def prompt_of(messages: Any, tools: Any, catalogs: dict[str, Catalog] | None = None) -> Example:
    """Read a request. A function stands for the schema that `transformers` gives it."""
    with about("tools"):
        if isinstance(tools, list | tuple):
            try:
                tools = [get_json_schema(tool) if callable(tool) else tool for tool in tools]
            except (DocstringParsingException, TypeHintParsingException) as error:
                raise InputError(f"{error} Add that to the function, or pass its schema.") from None
        read_tools(tools := _as_json(tools))
    with about("messages"):
        example = read_prompt({"messages": _as_json(messages), "tools": tools}, "the request")
    with about("tools"):
        for reason in unenforced_rules(example.tools):
            notice_once(f"The grammar cannot enforce this rule: {reason}")
    return replace(example, catalogs=catalogs or {})


@cached_by_value(256)
def unenforced_rules(tools: list[Tool]) -> list[str]:
    """Return the tools' rules that the grammar lacks. Refuse one that does not compile."""
    example = Example("", [], tools, [], source="the request")
    check_schemas_compile([example])
    return [finding.reason for finding in GrammarGapCheck().findings(example)]


def _as_json(value: Any) -> Any:
    """Tuples become lists, and an SDK's objects dicts."""

    def dumped(each: object) -> Any:
        if not isinstance(each, BaseModel):
            raise TypeError(f"it holds a {type(each).__name__}")
        return each.model_dump(mode="json", exclude_none=True, warnings=False)

    try:
        return json.loads(json.dumps(value, default=dumped))
    except (TypeError, ValueError) as error:
        raise InputError(f"the messages or tools are not JSON ({error}). Pass dicts.") from None


def catalogs_of(given: Catalogs | None) -> dict[str, Catalog]:
    """Each catalogue is a `Catalog`, a list of entries, or the path of a file."""
    if isinstance(given, Mapping):
        given = {
            name: read_catalog(os.fspath(each), name)
            if isinstance(each, str | os.PathLike)
            else each
            for name, each in given.items()
        }
    return read_catalogs({} if given is None else given)


def reply_of(
    example: Example, output: Output, syntax: Syntax, rules: CallRules, turn_id: str
) -> Reply:
    verdict = judge(example, replace(output, abstained=False), syntax, rules.tool_choice)
    calls: list[Call] = []
    message: Json = {"role": "assistant", "content": None}
    if output.abstained:
        calls = _no_call(example, output)
        message["content"] = None if calls else output.reply
    elif verdict.valid and not example.form:
        calls = with_ids(calls_of(output, example, syntax), example)
    if calls:
        message["tool_calls"] = [tool_call(call_id(turn_id, n), c) for n, c in enumerate(calls)]
    elif output.abstained:
        message |= {"refusal": verdict.problem} if output.withheld == "invalid_call" else {}
    elif _is_text(example, output, verdict, syntax):
        message["content"] = output.output
    elif output.finish_reason == "stop":
        message["refusal"] = verdict.problem
    if output.thought:
        message["reasoning_content"] = output.thought
    return Reply(
        calls,
        output.output,
        verdict.valid,
        verdict.problem
        or (WITHHELD[output.withheld] if output.abstained and output.withheld else None),
        "stop" if output.abstained else output.finish_reason,
        list(output.token_ids or ()),
        list(output.log_z or ()),
        list(output.values or ()),
        output.abstained,
        output.confidence,
        message,
        withheld=output.withheld,
        candidate=Call(**output.candidate) if output.candidate else None,
    )


def within_form(reply: Reply, form: AnswerForm | None) -> Reply:
    """A client that asked for JSON parses `content`, so a guard's words come as a refusal."""
    text = reply.message.get("content")
    if not (reply.abstained and text and form and form.json_schema is not None):
        return reply
    return replace(reply, message=reply.message | {"content": None, "refusal": text})


def _no_call(example: Example, output: Output) -> list[Call]:
    """Return a call to the first offered tool that means "I cannot do that". After a result there
    is none, since the turn must end."""
    if output.candidate and not example.follows_a_result:
        for name in filter(example.schemas.__contains__, example.match_rules.no_call):
            call = Call(name, fitted({}, example.schemas[name]))
            return [] if first_fault([call], example.schemas) else [call]
    return []


def _is_text(example: Example, output: Output, verdict: Judgement, syntax: Syntax) -> bool:
    """A call is none, nor the beginning of one, nor a whole answer that breaks its form."""
    text, is_cut = output.output, output.finish_reason == "length"
    if example.form:
        return verdict.valid or is_cut
    return not (syntax.tries_to_call(text) or (is_cut and syntax.opening.startswith(text)))


def new_turn_id() -> str:
    return token_hex(12)


def call_id(turn_id: str, number: int) -> str:
    return f"call_{turn_id}{number}"
