"""A constrained output as a program wants it: parsed, judged, and with its feasible mass."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import exp
from secrets import token_hex
from typing import Any, Self

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import (
    AnswerForm,
    Call,
    Example,
    FinishReason,
    GroundedValue,
    Json,
    Judgement,
    Output,
    Withheld,
)
from feasible_mass.evaluate.scoring.judge import WITHHELD, calls_of, judge
from feasible_mass.formats.openai_chat import tool_call
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grammar.grounding.names import with_ids
from feasible_mass.grammar.schema.respelling import fitted
from feasible_mass.grammar.schema.validity import first_fault


@dataclass(frozen=True)
class Answer:
    """An output that has been parsed and judged. The guards and the reply both start from it."""

    example: Example
    output: Output
    syntax: Syntax
    rules: CallRules
    could_call: bool  # whether a call was on offer in this turn
    verdict: Judgement  # of what the model wrote, whether or not it is withheld
    calls: list[Call]  # with the catalogues' names as they were written

    @classmethod
    def of(
        cls,
        example: Example,
        output: Output,
        syntax: Syntax,
        rules: CallRules,
        could_call: bool = True,
    ) -> Self:
        output, could_call = replace(output, abstained=False), could_call and not example.form
        verdict, calls = judge(example, output, syntax, rules.tool_choice), []
        if could_call and output.finish_reason == "stop":
            with suppress(ValueError):
                calls = calls_of(output, example, syntax)
        return cls(example, output, syntax, rules, could_call, verdict, calls)

    def with_output(self, **changes: Any) -> Self:
        return replace(self, output=replace(self.output, **changes))


@dataclass(frozen=True)
class Reply:
    """The assistant's turn.

    `text` is what the model wrote, and `message` is what to add to the conversation. `calls` is
    empty for a plain reply and for an invalid output. If a guard stopped a call, `abstained` is
    true, `withheld` gives the reason and `candidate` the call. `values` are the arguments that
    came from a catalogue or a span. `ignored` names what was not read of the request.
    """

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
    usage: dict[str, int] = field(default_factory=dict, compare=False)  # in OpenAI's form
    ignored: list[str] = field(default_factory=list)

    @property
    def z(self) -> list[float]:
        """Z_t for each token, the stop token included."""
        return [exp(value) for value in self.log_z]

    @property
    def tax(self) -> float:
        """The sum of −log Z_t, in nats."""
        return abs(sum(self.log_z))


def reply_of(answer: Answer, turn_id: str, form: AnswerForm | None = None) -> Reply:
    """`form` is the one that the request asked a reply to have."""
    example, output, verdict = answer.example, answer.output, answer.verdict
    calls: list[Call] = []
    message: Json = {"role": "assistant", "content": None}
    if output.abstained:
        calls = _no_call(example, output)
    elif verdict.valid:
        calls = with_ids(answer.calls, example)
    if calls:
        message["tool_calls"] = [tool_call(call_id(turn_id, n), c) for n, c in enumerate(calls)]
    elif output.abstained:
        # A client that asked for JSON parses `content`, so there a guard's words are a refusal.
        if form and form.json_schema is not None:
            message["refusal"] = output.reply
        else:
            message["content"] = output.reply
            message |= {"refusal": verdict.problem} if output.withheld == "invalid_call" else {}
    elif _is_content(answer):
        message["content"] = output.output
    elif output.finish_reason == "stop":
        message["refusal"] = verdict.problem
    if output.thought:
        message["reasoning_content"] = output.thought
    reason = WITHHELD[output.withheld] if output.abstained and output.withheld else None
    return Reply(
        calls=calls,
        text=output.output,
        valid=verdict.valid,
        problem=verdict.problem or reason,
        finish_reason="stop" if output.abstained else output.finish_reason,
        token_ids=list(output.token_ids or ()),
        log_z=list(output.log_z or ()),
        values=list(output.values or ()),
        abstained=output.abstained,
        confidence=output.confidence,
        message=message,
        withheld=output.withheld,
        candidate=Call(**output.candidate) if output.candidate else None,
    )


def _no_call(example: Example, output: Output) -> list[Call]:
    """Return a call to the first offered tool that means "I cannot do that". After a result there
    is none, since the turn must end."""
    if output.candidate and not example.follows_a_result:
        for name in filter(example.schemas.__contains__, example.match_rules.no_call):
            call = Call(name, fitted({}, example.schemas[name]))
            return [] if first_fault([call], example.schemas) else [call]
    return []


def _is_content(answer: Answer) -> bool:
    """Return whether the output belongs in `content`. A call does not, even if it is cut short,
    and neither does a complete answer that breaks its form."""
    text, is_cut, syntax = (
        answer.output.output,
        answer.output.finish_reason == "length",
        answer.syntax,
    )
    if answer.example.form:
        return answer.verdict.valid or is_cut
    return not (syntax.tries_to_call(text) or (is_cut and syntax.opening.startswith(text)))


def new_turn_id() -> str:
    return token_hex(12)


def call_id(turn_id: str, number: int) -> str:
    return f"call_{turn_id}{number}"
