"""How a model is served: its settings, its tasks, its guards and its second tries.

The server, `ToolCaller`, the `served` cell and the calibration all go through `ServingPolicy`, so
what is measured is what is served.
"""

from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from typing import Self

from pydantic import field_validator

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.config import GROUNDED_OPTIONS, Config
from feasible_mass.core.errors import notice
from feasible_mass.core.records import Example, Json, Output
from feasible_mass.engine.adapter_folder import CALIBRATION_FILE
from feasible_mass.engine.sources import ModelSource, optional_file
from feasible_mass.engine.weights import int8_obstacle
from feasible_mass.evaluate.scoring.confidence import (
    CAUTIOUS_THRESHOLD,
    Calibration,
    chance_of_a_call,
)
from feasible_mass.evaluate.task import Task, grounding_of
from feasible_mass.evaluate.thresholds import DecodeTasks, decode_grounded
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grounding.arguments import values_of
from feasible_mass.serving.guards import Guards
from feasible_mass.serving.reply import Answer
from feasible_mass.serving.scope import Scope

MAX_NEW_TOKENS = 256
_ALIKE = 0.8  # "yogurt" and "yoghurt" are this alike, and "John" and "join" are not


class StoredCalibration(Calibration):
    """`calibration.json`, which `train` and `compare --calibrate` write."""

    format_version: int = 1
    adapter_sha256: str | None

    @field_validator("settings")
    @classmethod
    def _only_options(cls, settings: Json) -> Json:
        """A model from the Hub must not name files on this machine."""
        return {key: value for key, value in settings.items() if key in GROUNDED_OPTIONS}


def calibration_of(source: ModelSource) -> StoredCalibration | None:
    """Return the model's stored calibration, if it was made for these weights."""
    if not source.is_trained_here:
        return None
    home, revision = (source.adapter, None) if source.adapter else (source.base, source.revision)
    if not (path := optional_file(home, CALIBRATION_FILE, revision, offline_ok=True)):
        return None
    stored = StoredCalibration.read(path)
    if source.adapter and stored.adapter_sha256 != source.adapter_sha256:
        notice(f"{path} is for other weights, and is not used.")
        return None
    return stored


@dataclass(frozen=True)
class ServingPolicy:
    source: ModelSource
    config: Config
    calibration: Calibration | None
    min_confidence: float | None = None  # in place of the stored threshold

    @classmethod
    def of(
        cls,
        source: ModelSource,
        calibration: Calibration | None,
        keys: Json,
        min_confidence: float | None = None,
    ) -> Self:
        """The config `keys` override those of the calibration, which override training's."""
        own = source.serving_keys() | (calibration.settings if calibration else {})
        given = {key: value for key, value in keys.items() if value != "auto" or key not in own}
        return cls(source, Config.of(own | given), calibration, min_confidence)

    @property
    def rules(self) -> CallRules:
        """`tool_choice` is `auto` unless another is given, as in OpenAI's API."""
        trained = self.source.settings.call_rules or CallRules()
        return self.config.requested_rules(replace(trained, tool_choice="auto")).resolve()

    def int8(self, device: str, config: Config) -> bool:
        """Return whether it is served in int8. Its name or the config's `dtype` may say."""
        if self.source.int8 is not None:
            return self.source.int8
        is_as_good = bool(self.calibration and self.calibration.int8)
        return is_as_good and config.allows_int8 and not int8_obstacle(self.source, device)

    @cached_property
    def guards(self) -> Guards:
        threshold, calibration = self.min_confidence, self.calibration
        if threshold is None:
            cautious = CAUTIOUS_THRESHOLD if self.source.settings.is_tuned else 0.0
            threshold = calibration.least_confidence if calibration else cautious
        return Guards(
            trained=self.source.settings,
            withheld_reply=self.config.withheld_reply,
            no_call_tools=tuple(self.config.no_call_tools),
            calibration=calibration,
            min_confidence=threshold,
            max_value_tax=_number(self.config.max_value_tax),
            scope=Scope(calibration.scope) if calibration and calibration.scope else None,
        )

    def task(self, example: Example, call_format: CallFormat, max_new_tokens: int) -> Task:
        trained = self.source.settings
        has_sources = bool(example.catalogs or self.config.copy_arguments)
        return Task(
            example,
            call_format,
            self.rules,
            max_new_tokens,
            grounding=grounding_of(example, self.config),
            is_grounded=bool(example.tools) and has_sources,
            needs_full_times=not trained.is_tuned or trained.trained_on_short_times is False,
        )

    def answers(self, tasks: list[Task], decode: DecodeTasks) -> list[Answer]:
        """Return what is served: decode, apply the guards, and try again where that may help."""
        answers = self.guarded(tasks, self.decoded(tasks, decode))
        answers = self.with_second_tries(tasks, answers, decode)
        return self._with_own_replies(tasks, answers, decode)

    def decoded(self, tasks: list[Task], decode: DecodeTasks) -> list[Output]:
        return decode_grounded(tasks, decode, max_span_tax=_number(self.config.max_span_tax))

    def guarded(self, tasks: list[Task], outputs: list[Output]) -> list[Answer]:
        return [self.guards.apply(_parsed(*each)) for each in zip(tasks, outputs, strict=True)]

    def with_second_tries(
        self, tasks: list[Task], answers: list[Answer], decode: DecodeTasks
    ) -> list[Answer]:
        """Decode again where a narrower grammar may give the right call, and take that call if it
        passes the guards."""
        tries = {at: self._second_try(tasks[at], each.output) for at, each in enumerate(answers)}
        again, answers = {at: task for at, task in tries.items() if task}, list(answers)
        if not again:
            return answers
        no_threshold = replace(self.guards, min_confidence=0.0)
        any_value = replace(no_threshold, trained=no_threshold.trained.replace(copied_arguments=[]))
        # A lower `min_confidence` withholds less, but must not let more second tries through.
        stored = self.calibration.least_confidence if self.calibration else 1.0
        threshold = max(stored, self.guards.min_confidence)
        for at, output in zip(again, self.decoded(list(again.values()), decode), strict=True):
            first, second = answers[at].output, no_threshold.apply(_parsed(tasks[at], output))
            if first.candidate:
                if not _is_respelling(first, output, tasks[at]):
                    continue
                # Only the spelling has changed, so the first call's confidence still holds.
                confidence = any_value.apply(_parsed(tasks[at], first)).output.confidence
                second = second.with_output(confidence=confidence)
            if not second.output.withheld and (second.output.confidence or 0) >= threshold:
                answers[at] = second
        return answers

    def _second_try(self, task: Task, output: Output) -> Task | None:
        """A model that replied is made to call, if the scope classifier expects a call. One that
        invented a value is held to spans, since it may only have misspelled one."""
        syntax, grounding = task.call_format.syntax, task.grounding
        if not task.callable_tools or task.temperature:
            return None
        if not syntax.tries_to_call(output.output):
            is_due = self.guards.expects_a_call(task.example, output.output)
            return task.made_to_call() if is_due else None
        has_invented = output.withheld == "invented_value" and output.abstained
        if not (has_invented and grounding and syntax.writes_json):
            return None
        copied = [*grounding.copy_arguments, *self.source.settings.copied_arguments]
        beams = grounding.beams if task.is_grounded else 1
        held = replace(grounding, copy_arguments=copied, beams=beams)
        return replace(task, grounding=held, is_grounded=True)

    def _with_own_replies(
        self, tasks: list[Task], answers: list[Answer], decode: DecodeTasks
    ) -> list[Answer]:
        """Replace a guard's words by the model's own reply, where it held a reply likelier than
        its withheld call. Greedy decoding favours calls: all of them begin with one token, while
        the chance of a reply is spread over many first words."""
        again = {
            at: task.made_to_reply()
            for at, (task, answer) in enumerate(zip(tasks, answers, strict=True))
            if self.source.settings.history_as_targets and _would_rather_reply(task, answer)
        }
        answers = list(answers)
        for at, output in zip(again, decode(list(again.values())) if again else (), strict=True):
            later = [step for step in output.overrides or () if step]  # step 0 is forced here
            reply = self.guards.apply(_parsed(tasks[at], replace(output, overrides=later))).output
            if reply.finish_reason == "stop" and not reply.withheld:
                answers[at] = answers[at].with_output(reply=reply.output)
        return answers


def _would_rather_reply(task: Task, answer: Answer) -> bool:
    if not (answer.output.abstained and answer.output.candidate) or task.call_format.thought:
        return False
    has_a_set_form = task.example.match_rules.no_call or (task.choices and task.choices.form)
    may_reply = task.rules.tool_choice == "auto" and not has_a_set_form
    return may_reply and chance_of_a_call(answer.output, answer.syntax) < 0.5


def _number(threshold: float | str | None) -> float | None:
    """`auto` counts as unset until a calibration has chosen a number."""
    return None if isinstance(threshold, str) else threshold


def _parsed(task: Task, output: Output) -> Answer:
    example, output = (
        task.example_for(output),
        replace(output, output=task.before_stop(output.output)),
    )
    could_call = bool(task.callable_tools)
    return Answer.of(example, output, task.call_format.syntax, task.rules, could_call)


def _is_respelling(first: Output, second: Output, task: Task) -> bool:
    """Return whether the two make the same calls, apart from a few letters of their strings."""
    parse, schemas = task.call_format.syntax.parse, task.example.schemas
    try:
        before, after = (values_of(parse(each.output, schemas)) for each in (first, second))
    except ValueError:
        return False
    return len(before) == len(after) and all(
        place == other and (old == new or _is_misspelled(old, new))
        for (place, old), (other, new) in zip(before, after, strict=True)
    )


def _is_misspelled(written: object, said: object) -> bool:
    if not (isinstance(written, str) and isinstance(said, str)):
        return False
    return SequenceMatcher(None, written.casefold(), said.casefold()).ratio() >= _ALIKE
