"""Builds the training set, and says why any example is not in it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from itertools import compress
from math import inf

import numpy as np

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, located, notice
from feasible_mass.core.records import Example, Tool
from feasible_mass.data.checks import DatasetCheck
from feasible_mass.data.evaluation_set import with_no_call_tools
from feasible_mass.data.findings import Finding, summary
from feasible_mass.data.load import Loader
from feasible_mass.data.sources import credit_for
from feasible_mass.data.tools import check_names
from feasible_mass.data.unserved import Unserved, draw_unserved
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.sources import ModelSource, find_model
from feasible_mass.evaluate.render import MIN_NEW_TOKENS
from feasible_mass.formats.call_format import CallFormat, rendering_fault
from feasible_mass.formats.canonical import canonical_arguments, canonical_text
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.grounding.names import catalogued
from feasible_mass.grammar.schema_grammar import (
    accepts,
    check_schemas_compile,
    ebnf_accepts,
    form_ebnf,
)
from feasible_mass.training.development import Development, divide, held_out_to_calibrate
from feasible_mass.training.objective import Masks, Objective
from feasible_mass.training.rows import IGNORED, TrainingRow, labelled_row, training_row
from feasible_mass.training.tool_prompt import (
    called_tools,
    choose_tool_prompt,
    notice_listed,
    prompt_style,
)

FINDINGS_FILE = "data.findings.jsonl"
_LEFT_OUT = (
    "no_reference",
    "invalid_reference",
    "absent",
    "reply_like_a_call",
    "refused_by_template",
    "too_long",
)
_REPLY_NEEDS_AUTO = "a plain reply needs `tool_choice: auto`"
_ROOM = " with room for max_new_tokens"


@dataclass
class TrainingData:
    source: ModelSource
    call_format: CallFormat
    max_length: int | None
    findings: list[Finding]
    credit: list[str]
    room_to_decode: int | None  # under `label_free`, the most tokens that follow a prompt
    tool_prompt: str
    learned_tools: list[Tool]
    requested: RequestedRules = field(default_factory=RequestedRules)
    examples: int = 0
    rows: list[TrainingRow] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)  # the overlong ones too
    has_parallel_calls: bool = False
    has_answers_alone: bool = True
    named_arguments: set[str] = field(default_factory=set)
    development: Development | None = None
    objective: Objective | None = None
    referenced: list[Example] = field(default_factory=list)
    kept: list[Example] = field(default_factory=list)  # those of the rows
    held_out: list[Example] = field(default_factory=list)  # to calibrate on
    unserved: Unserved = field(default_factory=lambda: Unserved([], [], 0))
    notes: list[str] = field(default_factory=list)
    usable: int = 0

    def add(self, example: Example, findings: list[Finding]) -> bool:
        """Say whether it became a row."""
        self.examples += 1
        if self.room_to_decode:
            findings = [
                finding for finding in findings if finding.kind not in ("no_reference", "absent")
            ]
        self.findings += findings
        if row := self._row(example, findings):
            self.rows.append(row)
            self.kept.append(example)
            self.usable += 1
            self.has_parallel_calls |= len(example.calls) > 1
            self.has_answers_alone &= bool(example.form)
            own = catalogued(example.calls, example)
            self.named_arguments.update(
                str(at) for at, value, known in own if value in known and known.aliases_of(value)
            )
            self.findings += _outside_grammar(example)
        return bool(row)

    def hold_out(self) -> None:
        marks = held_out_to_calibrate(self.kept)
        self.held_out = list(compress(self.kept, marks))
        trained = [not mark for mark in marks]
        self.kept, self.rows = (list(compress(each, trained)) for each in (self.kept, self.rows))  # type: ignore[assignment]
        if self.held_out:
            self.notes.append(f"{len(self.held_out)} of them are held out, to set the thresholds.")

    def mix_in_unserved(self, config: Config, others: list[Example]) -> None:
        """Draw requests that the tools do not serve, and train on some of them."""
        declining = (each for each in self.kept if each.calls and each.kind == "no_call")
        reply = next(declining, Example("", [], [], [], config.withheld_reply))
        self.unserved = draw_unserved(self.kept, [*self.held_out, *others], reply)
        if config.tool_choice == "required" and "tool_choice" in config.model_fields_set:
            return
        count = round(config.unserved_ratio * sum(each.kind == "call" for each in self.kept))
        lengths, before = list(self.lengths), len(self.rows)
        for example in self.unserved.training[:count]:
            if row := self._row(example, []):
                self.rows.append(row)
                self.kept.append(example)
        self.lengths = lengths
        if mixed := len(self.rows) - before:
            self.notes.append(
                f"{mixed} model-written requests that these tools do not serve are mixed in, so "
                "that it learns when not to call. --unserved_ratio 0 leaves them out."
            )

    @property
    def digest(self) -> str:
        rows = sha256()
        for row in self.rows:
            rows.update(row["input_ids"].tobytes() + row["labels"].tobytes())
        return rows.hexdigest()

    def masks(self, examples: list[Example]) -> Masks:
        """Return the split loss's grammars. `examples` are those of the rows."""
        check_schemas_compile(examples)
        rules, grammars = self.requested.resolve(examples), []
        for example in examples:
            if not (allowed := rules.allow(example)):
                cause = "`parallel_tool_calls` is false" if example.calls else _REPLY_NEEDS_AUTO
                self.findings.append(Finding(example.source, example.id, "outside_rules", cause))
            grammars.append(self.call_format.grammar(example, rules) if allowed else None)
        return Masks(grammars, self._grammars)

    def set_development(self, examples: list[Example]) -> None:
        rules, rows, grammars = self.requested.resolve(examples), [], []
        check, lengths = DatasetCheck(), list(self.lengths)
        for example in examples:
            faults = [each for each in check.findings(example) if each.kind in _LEFT_OUT]
            self.findings += faults
            if row := self._row(example, faults):
                check_schemas_compile([example])
                rows.append(row)
                self.held_out.append(example)
                is_taxed = example.has_structured_reference
                grammars.append(self.call_format.grammar(example, rules) if is_taxed else None)
        if not rows:
            last = self.findings[-1]
            raise InputError(
                f"no example of the development split can be used. {last.source}: {last.reason}. "
                "Name other `dev_data`, or raise `dev_size`."
            )
        self.development, self.lengths = Development(rows, grammars, self._grammars), lengths

    def report(self, shown: int | None) -> list[str]:
        median, high, longest = np.percentile(self.lengths, (50, 95, 100), method="higher")
        dev, context = self.development, ", the model's context" * self._limit_is_the_context
        held = f" Another {len(dev.rows)} are for development." if dev else ""
        return [
            f"{self.usable} of {self.examples} examples can be trained on.{held}",
            *self.notes,
            f"Tokens: median {median}, 95th percentile {high}, longest {longest}. "
            f"The limit is {self.max_length}{context}.",
            *summary(self.findings, shown),
        ]

    @property
    def _limit_is_the_context(self) -> bool:
        return self.max_length is not None and self.max_length == self.source.context_length

    @cached_property
    def _grammars(self) -> Grammars:
        return Grammars(self.call_format, self.source.vocab_size)

    def _row(self, example: Example, findings: list[Finding]) -> TrainingRow | None:
        """Return the example's row, or None if it cannot be trained on whole. It is never cut."""
        if any(finding.kind in _LEFT_OUT for finding in findings):
            return None
        try:
            if example.has_reference:
                row, room = training_row(example, self.call_format), 0
            else:
                row = labelled_row(self.call_format.prompt_ids(example), [])
                room = self.room_to_decode or 0
        except InputError as error:
            fault = rendering_fault(example, error)
        else:
            self.lengths.append(length := len(row["input_ids"]) + room)
            if self.max_length is None or length <= self.max_length:
                return row
            limit = f"{self._limit_is_the_context * 'a context of '}{self.max_length}"
            fault = "too_long", f"{length} tokens{_ROOM * bool(room)}, against {limit}"
        self.findings.append(Finding(example.source, example.id, *fault))
        return None


def _outside_grammar(example: Example) -> Iterator[Finding]:
    if (form := example.form) and example.has_reference:
        text = canonical_text(example.text, form.json_schema)
        with located(example.source):
            if (ebnf := form_ebnf(form)) and not ebnf_accepts(ebnf, text):
                yield Finding(example.source, example.id, "outside_grammar", text)
    for call in example.calls:
        schema = example.schemas[call.name]
        text = strict_json.dumps(canonical_arguments(call.arguments, schema))
        with located(f"{example.source}: tool {call.name!r}"):
            if not accepts(schema, text):
                yield Finding(example.source, example.id, "outside_grammar", f"{call.name}: {text}")


def build_training_data(config: Config, begun_on: str | None = None) -> TrainingData:
    """Return the rows and the findings. It loads a tokenizer, but no weights. `begun_on` is the
    digest of an unfinished run's rows: one that began on all the examples alone goes on so."""
    if not (names := config.dataset_name):
        raise InputError("`dataset_name` is not set. Name a file, or synthetic:train.")
    loader = Loader.of(config, "train")
    examples = loader.examples_of_each(names)
    check_names(config.copy_arguments, examples)
    source = find_model(config.model_name_or_path, config.model_revision)
    if source.adapter:
        raise InputError(f"{source.adapter} is an adapter. Train on its base, {source.base}.")
    limit = min(filter(None, (config.max_length, source.context_length)), default=None)
    credit = credit_for(names, (example.id for example in examples))
    room = (config.max_new_tokens or MIN_NEW_TOKENS) if config.label_free else None
    evaluation = list(_evaluation_examples(config))
    examples, held = divide(examples, evaluation, config)
    if config.no_call_tools:
        examples, held = (with_no_call_tools(each, config) for each in (examples, held))
    if room:
        examples = [each.without_reference() for each in examples]
    check = DatasetCheck(evaluation)
    checked = [(example, check.findings(example)) for example in examples]
    usable = [e for e, found in checked if not any(each.kind in _LEFT_OUT for each in found)]
    requested = config.tool_prompt or "full"
    prompt = choose_tool_prompt(requested, usable, called := called_tools(usable))
    learned = called if prompt == "none" else []
    grounds = bool(config.copy_arguments) or any(each.catalogs for each in examples)
    call_format = load_call_format(source, prompt_style(prompt, learned, config, grounds))
    notice_listed(learned, usable)
    data = TrainingData(source, call_format, limit, loader.findings, credit, room, prompt, learned)
    if learned:  # a specialist is meant to be tested on its own tools
        checked = [(e, [f for f in found if f.kind != "shared_tool"]) for e, found in checked]
    for example, findings in checked:
        data.add(example, findings)
    data.referenced = usable
    if not data.rows:
        raise InputError(f"no example can be trained on. {_why_none(data)}")
    if not room and data.digest != begun_on:
        if not held and config.dev_size is None:
            data.hold_out()
        if learned:
            data.mix_in_unserved(config, [*held, *evaluation])
    kept = data.kept
    data.requested = RequestedRules(config.tool_choice, config.parallel_tool_calls)
    data.requested = replace(data.requested, tool_choice=data.requested.resolve(kept).tool_choice)
    if config.splits_the_loss or config.kl_weight or config.self_distillation:
        masks = data.masks(kept) if config.splits_the_loss else None
        openers = _call_openers(kept, data.rows) if config.self_distillation else ()
        data.objective = Objective(config.loss_weights, masks, config.label_free, openers)
    if held:
        data.set_development(held)
    return data


def _call_openers(examples: list[Example], rows: list[TrainingRow]) -> tuple[int, ...]:
    calls = (row["labels"] for example, row in zip(examples, rows, strict=True) if example.calls)
    if not (openers := {int(labels[labels != IGNORED][0]) for labels in calls}):
        raise InputError(
            "`self_distillation` learns whether to call, but no example calls. Add some that do."
        )
    return tuple(openers)


def _evaluation_examples(config: Config) -> Iterator[Example]:
    loader = Loader.of(config, "test")
    for name in loader.without_batch_outputs(config.eval_data):
        try:
            yield from loader.examples(name)
        except InputError as error:
            notice(f"The overlap with the evaluation data is not checked: {error}")


def _why_none(data: TrainingData) -> str:
    if data.lengths:
        remedy = "Raise --max_length, or offer fewer tools."
        if min(data.lengths) > (context := data.source.context_length or inf):
            remedy = (
                f"The model's context is {context}. Shorten them, offer fewer tools, or choose "
                "another model."
            )
        return (
            f"The shortest has {min(data.lengths)} tokens and the longest {max(data.lengths)}, "
            f"against a limit of {data.max_length}. {remedy}"
        )
    first = next(finding for finding in data.findings if finding.kind in _LEFT_OUT)
    remedy = "Add references, run `feasible-mass draft`, or pass --label_free."
    if first.reason.endswith("."):  # it has its remedy
        return f"{first.source}: {first.reason}"
    remedy = remedy if first.kind == "no_reference" else "Correct that."
    return f"{first.source}: {first.reason}. {remedy}"
