"""Turns an example into a job for the engine, and the decoded tokens into an output."""

from array import array
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.config import Config
from feasible_mass.core.errors import notice_once
from feasible_mass.core.records import (
    CONSTRAINED,
    FREE,
    SPENT,
    AnswerForm,
    Decoded,
    Example,
    Output,
    Sample,
    Tool,
    schemas_of,
)
from feasible_mass.engine.job import NO_CUTOFF, Cutoff, Job, Thinking
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import structural_tag
from feasible_mass.grammar.grounding.cursor import values_along
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.grammar.schema.dates import with_full_times
from feasible_mass.grammar.tags import Grammar, in_any_order, one_of


class Choices(NamedTuple):
    """What a request allows in its turn. The prompt still shows all the offered tools."""

    tools: list[Tool]
    form: AnswerForm | None  # of a reply. Without one, a reply is any text that is not a call


@dataclass(frozen=True)
class Task:
    example: Example
    call_format: CallFormat
    rules: CallRules
    max_new_tokens: int
    _: KW_ONLY
    context_length: int | None = None  # if set, the output is limited to what the prompt leaves
    temperature: float = 0.0
    cutoff: Cutoff = NO_CUTOFF
    stop: tuple[str, ...] = ()  # a request's texts that end a plain reply
    seed: str = ""  # with the example's id, it decides a sample
    only: str | None = None  # the one path to decode, which then gets no help from the reference
    prefilled: bool = False  # the prompt ends with the output's opening
    grammar: Grammar | None = None  # in place of the example's own
    choices: Choices | None = None  # a request's, in place of all the example's tools
    grounding: Grounding | None = None  # where its values come from, if it `is_grounded`
    is_grounded: bool = False
    needs_full_times: bool = False  # with seconds, and a date-time with its offset
    prompt_from: Example | None = None  # the same conversation, as the chat template takes it

    @cached_property
    def job(self) -> Job:
        example, call_format, thinking = self.example, self.call_format, self._thinking()
        prompt_ids = call_format.prompt_ids(self.prompt_from or example)
        prompt_ids += [] if thinking else self._opening
        room = (self.context_length or inf) - len(prompt_ids) - self._most_thought_tokens
        follows_reference = example.has_structured_reference and not self.only
        grounding = self.grounding if self.is_grounded and not example.form else None
        seed = int(strict_json.digest([self.seed, example.id]), 16) if self.temperature else 0
        grammar = None if self.only == FREE else self._grammar()
        return Job(
            prompt_ids=array("i", prompt_ids),
            grammar=with_full_times(grammar) if self.needs_full_times else grammar,
            max_new_tokens=int(min(self.max_new_tokens, room)),
            stop_ids=call_format.stop_ids,
            reference_ids=array("i", call_format.target_ids(example) if follows_reference else []),
            is_closed=self._is_closed,
            with_free_path=self.only != CONSTRAINED,
            temperature=self.temperature,
            cutoff=self.cutoff,
            noise_seed=seed,
            grounding=grounding,
            thinking=thinking,
        )

    @cached_property
    def key(self) -> str:
        """The key of its cached output. Equal keys give equal outputs from one model."""
        job, grounding = self.job, self.job.grounding
        return strict_json.digest(
            {
                "tokens": [job.prompt_ids, job.reference_ids, self._opening],
                "limits": [job.max_new_tokens, self._most_thought_tokens],
                "grammar": job.grammar and [job.grammar, structural_tag(job.grammar)],
                "paths": [self.only, vars(self.rules), bool(self.example.form)],
                "sampling": [job.temperature, job.cutoff, job.noise_seed, self.stop],
                "grounding": grounding and [grounding.digest, job.beams],
            }
        )

    @property
    def most_new_tokens(self) -> int:
        return self.max_new_tokens + self._most_thought_tokens

    @property
    def _most_thought_tokens(self) -> int:
        return self.call_format.thought.max_tokens if self.call_format.thought else 0

    @property
    def callable_tools(self) -> list[Tool]:
        return self.choices.tools if self.choices else self.example.tools

    @property
    def openings(self) -> tuple[str, ...]:
        """The texts with which the turn's first call may begin."""
        syntax = self.call_format.syntax
        return tuple(syntax.before + syntax.head(name) for name in schemas_of(self.callable_tools))

    def may_be_a_call(self, text: str) -> bool:
        return any(each.startswith(text[: len(each)]) for each in self.openings)

    def before_stop(self, text: str) -> str:
        """Return a plain reply up to its first stop text. A call or JSON is never cut."""
        form = self.choices and self.choices.form
        if not self.stop or self.may_be_a_call(text) or (form and form.json_schema is not None):
            return text
        return min((text.partition(each)[0] for each in self.stop), key=len)

    def showing(self, example: Example) -> "Task":
        """Return the task with another prompt. Spans still come from the original conversation."""
        return replace(self, example=example)

    def made_to_call(self) -> "Task":
        choices = self.choices and self.choices._replace(form=None)
        return replace(self, rules=replace(self.rules, tool_choice="required"), choices=choices)

    def made_to_reply(self) -> "Task":
        """Return the task with a grammar that bars a call's first character."""
        barred = ord(self.call_format.syntax.opening[0])
        grammar: Grammar = {"type": "regex", "pattern": rf"[^\s\x{barred:02x}][\s\S]*"}
        return replace(self, grammar=grammar, choices=None, is_grounded=False, only=CONSTRAINED)

    def example_for(self, output: Output) -> Example:
        """Return the example by which the output is judged: as a call, or by a reply's form."""
        if not self.choices:
            return self.example
        is_call = output.output.startswith(self.openings)
        return replace(self.example, form=None if is_call else self.choices.form)

    def _grammar(self) -> Grammar:
        call_format, rules = self.call_format, self.rules
        if not self.choices:
            return self.grammar or call_format.grammar(self.example, rules)
        example = replace(self.example, tools=self.choices.tools)
        as_reply = replace(example, form=self.choices.form)
        if not (self.choices.tools and self.choices.form):
            return call_format.grammar(as_reply, rules)
        ordered = replace(call_format, key_order="schema")
        either = one_of(
            ordered.grammar(example, replace(rules, tool_choice="required")),
            ordered.grammar(as_reply, rules),
        )
        return in_any_order(either) if call_format.key_order == "any" else either

    def _thinking(self) -> Thinking | None:
        if not (thought := (call_format := self.call_format).thought):
            return None
        return Thinking(
            thought.max_tokens,
            lambda ids: thought.close_tag in call_format.text(ids[-len(thought.close_tag) :]),
            lambda ids: call_format.closed_thought(ids) + self._opening,
        )

    def judged(self, output: Output) -> Sample:
        verdict = judge(self.example, output, self.call_format.syntax, self.rules.tool_choice)
        return Sample(self.example, output, verdict)

    def output(self, model: str, decoding: str, decoded: Decoded) -> Output:
        trace = decoded.free if decoding == FREE else decoded.constrained
        token_ids = [*self._opening, *trace.token_ids]
        text = self.call_format.text(token_ids)
        if decoding == FREE:  # its last token may run past the call
            text = text[: self._closed_at(text)]
        has_reference = decoding == CONSTRAINED and decoded.reference_log_z is not None
        token_text = self.call_format.token_text
        pieces, first = token_text.pieces(token_ids), len(self._opening) + 1
        prompt_ids, thought_ids = self.job.prompt_ids, decoded.thought_ids or ()
        spent = len(prompt_ids), len(thought_ids) + len(trace.token_ids), decoded.seconds
        values = None
        if decoding == CONSTRAINED and self.job.grounding:
            start = self.call_format.cursor(self.job.grounding)
            values = values_along(start, pieces, trace, decoded.candidates or ())
        return Output(
            model=model,
            decoding=decoding,
            output=text,
            finish_reason=trace.finish_reason,
            prompt_ids=array("i", [*prompt_ids, *thought_ids]) if thought_ids else prompt_ids,
            token_ids=trace.token_ids,
            log_z=trace.log_z,
            overrides=trace.overrides,
            reference_ids=self.job.reference_ids if has_reference else None,
            reference_log_z=decoded.reference_log_z if has_reference else None,
            tokens=["".join(pieces[:first]), *pieces[first:]],
            log_p=trace.log_p,
            top_tokens=list(map(token_text.text_of, trace.top_ids)) if trace.top_ids else None,
            top_log_p=trace.top_log_p,
            top_allowed=trace.top_allowed,
            spent=dict(zip(SPENT, spent, strict=True)) if self.only else None,
            syntax=self.call_format.syntax.name,
            values=values,
            thought=self._thought_in(list(thought_ids)),
            respelled=self.call_format.is_respelled(self.example),
        )

    def _thought_in(self, token_ids: list[int]) -> str | None:
        if not (thought := self.call_format.thought):
            return None
        if thought.close_tag not in self.call_format.text(token_ids[: thought.max_tokens]):
            notice_once(
                f"A thought reached max_thought_tokens, {thought.max_tokens}, and was closed "
                "there. Raise that to let the model finish."
            )
        return self.call_format.text(token_ids).partition(thought.close_tag)[0].strip()

    @cached_property
    def _opening(self) -> list[int]:
        return self.call_format.opening(self.example) if self.prefilled else []

    def _is_closed(self, token_ids: list[int]) -> bool:
        if self.only == CONSTRAINED and not self.stop:
            return False
        text = self.call_format.text(self._opening + token_ids)
        return self.before_stop(text) != text if self.stop else self._closed_at(text) is not None

    def _closed_at(self, text: str) -> int | None:
        """Return where a free output ends. With one call allowed, that is after the call."""
        if self.rules.parallel_tool_calls or self.example.form:
            return None
        return self.call_format.syntax.end_of_first_call(text)


def grounding_of(example: Example, config: Config) -> Grounding:
    options = config.grounded_options
    return Grounding(example, config.copy_arguments, options["nearness"], beams=config.beams)
