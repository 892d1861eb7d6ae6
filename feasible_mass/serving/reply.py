"""A constrained output as a program wants it: parsed, judged, and with its feasible mass."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import exp
from typing import Any

from transformers.utils import DocstringParsingException, TypeHintParsingException, get_json_schema

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice_once
from feasible_mass.core.records import CONSTRAINED, Call, Example, FinishReason, Json, Output, Trace
from feasible_mass.data.chat import read_prompt
from feasible_mass.data.checks import GrammarGapCheck
from feasible_mass.engine.schema_grammar import check_schemas_compile
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.scoring.judge import judge

ToolOrFunction = Json | Callable[..., Any]


@dataclass(frozen=True)
class Reply:
    """`calls` is empty for a plain reply, and for an output that is not valid."""

    calls: list[Call]
    text: str
    valid: bool
    problem: str | None
    finish_reason: FinishReason
    token_ids: list[int]
    log_z: list[float]

    @property
    def z(self) -> list[float]:
        """Z_t for each token, the stop token included."""
        return [exp(value) for value in self.log_z]

    @property
    def tax(self) -> float:
        """The sum of −log Z_t, in nats."""
        return abs(sum(self.log_z))


def prompt_of(messages: Sequence[Json], tools: Sequence[ToolOrFunction]) -> Example:
    """Read as data files are. A function stands for the schema that `transformers` gives it."""
    if isinstance(tools, list | tuple):
        try:
            tools = [get_json_schema(tool) if callable(tool) else tool for tool in tools]
        except (DocstringParsingException, TypeHintParsingException) as error:
            raise InputError(f"{error} Add that to the function, or pass its schema.") from None
    try:  # tuples become lists
        record = json.loads(json.dumps({"messages": messages, "tools": tools}))
    except (TypeError, ValueError) as error:
        raise InputError(f"the messages or tools are not JSON ({error}). Pass dicts.") from None
    example = read_prompt(record, "the request")
    check_schemas_compile([example])
    for finding in GrammarGapCheck().findings(example):
        notice_once(f"The grammar cannot enforce this rule: {finding.reason}")
    return example


def reply_of(example: Example, trace: Trace, call_format: CallFormat, rules: CallRules) -> Reply:
    text, syntax = call_format.text(list(trace.token_ids)), call_format.syntax
    output = Output("", CONSTRAINED, text, trace.finish_reason)
    verdict = judge(example, output, syntax, rules.tool_choice)
    return Reply(
        syntax.parse(text) if verdict.valid else [],
        text,
        verdict.valid,
        verdict.problem,
        trace.finish_reason,
        list(trace.token_ids),
        list(trace.log_z or ()),
    )
