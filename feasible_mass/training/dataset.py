"""Builds the training set, and says why any example is not in it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from math import inf

import numpy as np

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, located, notice
from feasible_mass.core.records import Example, Json, Tool
from feasible_mass.data.checks import DatasetCheck
from feasible_mass.data.conversations import conversations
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
from feasible_mass.grammar.grammars import (
    Grammars,
    accepts,
    check_schemas_compile,
    ebnf_accepts,
    form_ebnf,
)
from feasible_mass.grammar.grounding.names import catalogued
from feasible_mass.grammar.schema.respelling import canonical_arguments, canonical_text
from feasible_mass.grammar.tags import Grammar
from feasible_mass.training.development import Development, divide, held_out_to_calibrate
from feasible_mass.training.loss import Loss, TargetGrammars
from feasible_mass.training.loss_terms import choose_loss
from feasible_mass.training.rows import (
    TrainingRow,
    conversation_rows,
    labelled_row,
    swapped_rows,
    training_row,
)
from feasible_mass.training.tool_prompt import (
    called_tools,
    choose_tool_prompt,
    has_plentiful_calls,
    notice_listed,
    prompt_style,
    wants_tool_tokens,
    with_tool_tokens,
)

FINDINGS_FILE = "data.findings.jsonl"
AS_TARGETS = "history as targets"  # among a run's settings
_MOST_FOR_A_SEED = 30  # grown rows that count as calls of their own
_FEW = 0.1  # of the examples
_LEFT_OUT = (  # the kinds of finding that keep an example out of training
    "no_reference",
    "invalid_reference",
    "absent",
    "reply_like_a_call",
    "refused_by_template",
    "too_long",
)


@dataclass(kw_only=True)
class TrainingData:
    source: ModelSource
    call_format: CallFormat
    max_length: int | None
    room_to_decode: int | None  # under `label_free`, the most tokens that follow a prompt
    tool_prompt: str
    learned_tools: list[Tool]
    new_tokens: dict[int, list[int]]  # for each tool token, the plain ones that it starts from
    credit: list[str]
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)
    examples: int  # how many there were, outside the development split
    referenced: list[Example]  # those with a reference that the checks passed
    usable: list[Example] = field(default_factory=list)  # those that gave a row
    lengths: list[int] = field(default_factory=list)  # in tokens, the overlong ones too
    rows: list[TrainingRow] = field(default_factory=list)  # what is trained on
    kept: list[Example] = field(default_factory=list)  # the turns that are trained on
    row_turns: list[list[int]] = field(default_factory=list)  # each row's, as indices into `kept`
    swapped_rows: list[TrainingRow] = field(default_factory=list)  # `rows` again, for later epochs
    row_grammars: list[TargetGrammars] = field(default_factory=list)  # if the loss has masks
    held_out: list[Example] = field(default_factory=list)  # to calibrate on
    unserved: Unserved = field(default_factory=lambda: Unserved([], [], 0))
    requested: RequestedRules = field(default_factory=RequestedRules)
    development: Development | None = None
    loss: Loss | None = None

    @property
    def has_answers_alone(self) -> bool:
        return all(example.form for example in self.usable)

    @property
    def named_arguments(self) -> list[str]:
        """The arguments in which some reference has a catalogue's entry with aliases."""
        values = (each for example in self.usable for each in catalogued(example.calls, example))
        named = (at for at, value, known in values if value in known and known.aliases_of(value))
        return sorted(set(map(str, named)))

    @property
    def digest(self) -> str:
        rows = sha256()
        for row in self.rows:
            rows.update(row["input_ids"].tobytes() + row["labels"].tobytes())
        return rows.hexdigest()

    def add(self, example: Example, findings: list[Finding]) -> None:
        if self.room_to_decode:
            findings = [each for each in findings if each.kind not in ("no_reference", "absent")]
        self.findings += findings
        if not _is_left_out(findings) and (row := self._row(example, self.lengths)):
            self.rows.append(row)
            self.kept.append(example)
            self.usable.append(example)
            self.findings += _outside_grammar(example)

    def hold_out(self, marked: list[Example]) -> None:
        """Choose the examples to set the thresholds on: those that the files mark for development,
        or else some rows, which are taken out of training."""
        check = DatasetCheck()
        self.held_out = [e for e in marked if not _is_left_out(check.findings(e)) and self._row(e)]
        if self.held_out:
            self.notes.append(f"{len(self.held_out)} rows are marked dev, and set the thresholds.")
            return
        is_held = held_out_to_calibrate(self.kept)
        self.held_out = [each for each, held in zip(self.kept, is_held, strict=True) if held]
        self.kept = [each for each, held in zip(self.kept, is_held, strict=True) if not held]
        self.rows = [each for each, held in zip(self.rows, is_held, strict=True) if not held]
        if self.held_out:
            self.notes.append(f"{len(self.held_out)} of them are held out, to set the thresholds.")

    def mix_in_unserved(self, config: Config, others: list[Example]) -> None:
        """Draw requests that the tools do not serve, and train on some of them."""
        declining = (each for each in self.kept if each.calls and each.kind == "no_call")
        reply = next(declining, Example("", [], [], [], config.withheld_reply))
        self.unserved = draw_unserved(self.kept, [*self.held_out, *others], reply)
        if config.tool_choice == "required" and "tool_choice" in config.model_fields_set:
            return
        calling = (any(self.kept[at].kind == "call" for at in own) for own in self._conversations())
        real = sum(each.kind == "call" and not each.synthetic for each in self.kept)
        # Rows that grew from a few seeds repeat their wordings. Beside many varied refusals, they
        # would teach the model to refuse every new wording.
        count = round(config.unserved_ratio * min(sum(calling), _MOST_FOR_A_SEED * real or inf))
        before = len(self.rows)
        for example in self.unserved.training[:count]:
            if row := self._row(example):
                self.rows.append(row)
                self.kept.append(example)
        if mixed := len(self.rows) - before:
            self.notes.append(
                f"{mixed} model-written requests that these tools do not serve are mixed in, so "
                "that it learns when not to call. --unserved_ratio 0 leaves them out."
            )

    def set_loss(self, config: Config) -> None:
        grammars = self._grammars if config.splits_the_loss else None
        if grammars:
            check_schemas_compile(self.kept)
            rules = self.requested.resolve(self.kept)
            self.row_grammars = [[self._grammar_for_loss(each, rules)] for each in self.kept]
        has_conversations = self.call_format.history_as_targets
        self.loss = choose_loss(config, self.kept, self.rows, grammars, has_conversations)
        if config.call_weight is None and (weight := self.loss.weights.get("call_loss")):
            self.notes.append(f"Replies have more tokens than calls, so call_weight is {weight:g}.")

    def join_turns(self) -> None:
        """Make each conversation one row. Until now every turn has had its own."""
        own = self._conversations()
        self.rows, self.row_turns = conversation_rows(self.rows, own)
        if grammars := self.row_grammars:
            self.row_grammars = [[grammars[at][0] for at in turns] for turns in self.row_turns]
        if long := [turns for turns in own if len(turns) > 1]:
            rows = len(long) + len(self.rows) - len(own)
            note = f"Conversations: {len(long)}, with {sum(map(len, long))} turns. Rows: {rows}."
            if rows > len(long):
                note += " A new row begins where history is written unlike a target."
            self.notes.append(note)

    def swap_values(self, epochs: int) -> None:
        """Add a version of each row, with other values, for each epoch after the first."""
        turns = [[self.kept[at] for at in own] for own in self.row_turns]
        swapped = swapped_rows(self.rows, turns, epochs - 1, self.call_format, self.max_length)
        self.swapped_rows = list(swapped)

    def _conversations(self) -> list[list[int]]:
        if self.call_format.history_as_targets and not self.room_to_decode:
            return conversations(self.kept)
        return [[at] for at in range(len(self.kept))]

    def set_development(self, examples: list[Example]) -> None:
        rules, check = self.requested.resolve(examples), DatasetCheck()
        rows, grammars = [], []
        for example in examples:
            faults = [each for each in check.findings(example) if each.kind in _LEFT_OUT]
            self.findings += faults
            if not faults and (row := self._row(example)):
                check_schemas_compile([example])
                self.held_out.append(example)
                is_taxed = example.has_structured_reference
                grammar = self.call_format.grammar(example, rules) if is_taxed else None
                rows.append(row)
                grammars.append(grammar)
        if not rows:
            last = self.findings[-1]
            raise InputError(
                f"no example of the development split can be used. {last.source}: {last.reason}. "
                "Name other `dev_data`, or raise `dev_size`."
            )
        rows, turns = conversation_rows(rows, conversations(self.held_out))
        own = [[grammars[at] for at in each] for each in turns]
        self.development = Development(rows, list(own), self._grammars)

    def report(self, shown: int | None) -> list[str]:
        median, high, longest = np.percentile(self.lengths, (50, 95, 100), method="higher")
        dev, context = self.development, ", the model's context" if self._limit_is_context else ""
        held = f" Another {len(self.held_out)} are for development." if dev else ""
        return [
            f"{len(self.usable)} of {self.examples} examples can be trained on.{held}",
            *self.notes,
            f"Tokens: median {median}, 95th percentile {high}, longest {longest}. "
            f"The limit is {self.max_length}{context}.",
            *summary(self.findings, shown),
        ]

    @property
    def _limit_is_context(self) -> bool:
        return self.max_length is not None and self.max_length == self.source.context_length

    @cached_property
    def _grammars(self) -> Grammars:
        return Grammars(self.call_format, self.source.vocab_size)

    def _row(self, example: Example, lengths: list[int] | None = None) -> TrainingRow | None:
        """Return the example's row, or record why it has none. A row is never truncated."""
        try:
            if example.has_reference:
                row, room = training_row(example, self.call_format), 0
            else:
                row = labelled_row(self.call_format.prompt_ids(example), [])
                room = self.room_to_decode or 0
        except InputError as error:
            fault = rendering_fault(example, error)
        else:
            length = len(row["input_ids"]) + room
            if lengths is not None:
                lengths.append(length)
            if self.max_length is None or length <= self.max_length:
                return row
            tokens = "tokens with room for max_new_tokens" if room else "tokens"
            limit = f"a context of {self.max_length}" if self._limit_is_context else self.max_length
            fault = "too_long", f"{length} {tokens}, against {limit}{_crowding(example)}"
        self.findings.append(Finding(example.source, example.id, *fault))
        return None

    def _grammar_for_loss(self, example: Example, rules: CallRules) -> Grammar | None:
        """Return the example's grammar, or None if the call rules forbid its reference."""
        if rules.allow(example):
            return self.call_format.grammar(example, rules)
        cause = "a plain reply needs `tool_choice: auto`"
        if example.calls:
            cause = "`parallel_tool_calls` is false"
        self.findings.append(Finding(example.source, example.id, "outside_rules", cause))
        return None


def _crowding(example: Example) -> str:
    sizes = [(len(each["content"]), each["role"] == "tool") for each in example.messages]
    in_results, total = (
        sum(size for size, is_result in sizes if is_result),
        sum(s for s, _ in sizes),
    )
    if 2 * in_results <= total:
        return ""
    return f". Tools' results are {in_results / total:.0%} of its text, so shorten those"


def _is_left_out(findings: list[Finding]) -> bool:
    return any(finding.kind in _LEFT_OUT for finding in findings)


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


def build_training_data(
    config: Config, begun: Json | None = None, begun_with: dict[str, int] | None = None
) -> TrainingData:
    """Return the rows and the findings. It loads a tokenizer, but no weights.

    `begun` has the settings of an unfinished run. If that run held nothing out, mixed nothing in
    or had a row for each turn, the same holds now, so that it can resume. `begun_with` has the tool
    tokens of a checkpoint that it resumes from, which stay as they are.
    """
    if not (names := config.dataset_name):
        raise InputError("`dataset_name` is not set. Name a file, or synthetic:train.")
    loader = Loader.of(config, "train")
    examples = loader.examples_of_each(names)
    check_names(config.copy_arguments, examples)
    source = find_model(config.model_name_or_path, config.model_revision)
    if source.adapter:
        raise InputError(f"{source.adapter} is an adapter. Train on its base, {source.base}.")
    credit = credit_for(names, (example.id for example in examples))
    room = (config.max_new_tokens or MIN_NEW_TOKENS) if config.label_free else None

    evaluation = list(_evaluation_examples(config))
    (examples, held), marked = divide(examples, evaluation, config), loader.marked_dev
    if config.no_call_tools:
        sides = examples, held, marked
        examples, held, marked = (with_no_call_tools(each, config) for each in sides)
    if room:
        examples = [each.without_reference() for each in examples]
    check = DatasetCheck(evaluation)
    checked = [(example, check.findings(example)) for example in examples]
    usable = [e for e, found in checked if not _is_left_out(found)]

    called = called_tools(usable)
    prompt = choose_tool_prompt(config.tool_prompt or "full", usable, called)
    learned = called if prompt == "none" else []
    grounds = bool(config.copy_arguments) or any(each.catalogs for each in examples)
    style = prompt_style(prompt, learned, config, grounds)
    new_tokens: dict[int, list[int]] = {}
    call_format = load_call_format(source, style)
    has_history = any(each.turn > 1 for each in usable) and (not begun or AS_TARGETS in begun)
    # With catalogues or spans, tool tokens have not been shown to cost nothing. And a history has
    # calls in plain tokens, so each call in tool tokens ends its conversation's row.
    follows_calls = sum(bool(each.earlier_calls()) for each in usable) > _FEW * len(usable)
    suits_tool_tokens = has_plentiful_calls(usable) and not (grounds or follows_calls)
    if wants_tool_tokens(config, call_format, begun_with, suits_tool_tokens):
        call_format = load_call_format(source, replace(style, is_bare=True))
        call_format, new_tokens = with_tool_tokens(call_format, usable, begun_with)
    notice_listed(learned, usable)

    data = TrainingData(
        source=source,
        call_format=replace(call_format, history_as_targets=has_history),
        max_length=min(filter(None, (config.max_length, source.context_length)), default=None),
        room_to_decode=room,
        tool_prompt=prompt,
        learned_tools=learned,
        new_tokens=new_tokens,
        credit=credit,
        findings=loader.findings,
        examples=len(examples),
        referenced=usable,
    )
    if learned:  # a specialist is meant to be tested on its own tools
        checked = [(e, [f for f in found if f.kind != "shared_tool"]) for e, found in checked]
    for example, findings in checked:
        data.add(example, findings)
    if not data.rows:
        raise InputError(f"no example can be trained on. {_why_none(data)}")
    if not room and data.digest != (begun or {}).get("training rows"):
        if not held and config.dev_size is None:
            data.hold_out(marked)
        if learned:
            data.mix_in_unserved(config, [*held, *evaluation])
    requested = RequestedRules(config.tool_choice, config.parallel_tool_calls)
    data.requested = replace(requested, tool_choice=requested.resolve(data.kept).tool_choice)
    data.set_loss(config)
    data.join_turns()
    if held:
        data.set_development(held)
    return data


def _evaluation_examples(config: Config) -> Iterator[Example]:
    loader = Loader.of(config, "test")
    for name in loader.without_batch_outputs(config.eval_data):
        try:
            yield from loader.examples(name)
        except InputError as error:
            notice(f"The overlap with the evaluation data is not checked: {error}")


def _why_none(data: TrainingData) -> str:
    """Return why no example gave a row, with the remedy."""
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
    if first.reason.endswith("."):  # such a reason includes its remedy
        return f"{first.source}: {first.reason}"
    remedy = remedy if first.kind == "no_reference" else "Correct that."
    return f"{first.source}: {first.reason}. {remedy}"
