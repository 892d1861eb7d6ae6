"""How a model is served: the settings that it brings, under those that replace them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from typing import Self

from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.config import Config
from feasible_mass.core.records import Example, Json, Output
from feasible_mass.engine.encoder import load_encoder
from feasible_mass.engine.sources import ModelSource
from feasible_mass.evaluate.scoring.confidence import CAUTIOUS_THRESHOLD, Calibration
from feasible_mass.evaluate.scoring.scope import ScopeClassifier, open_request
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.thresholds import DecodeTasks, Thresholds
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grounding.arguments import values_of
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.serving.guards import Guards

MAX_NEW_TOKENS = 256
_ALIKE = 0.8  # "yogurt" and "yoghurt" are, and "John" and "join" are not


@dataclass(frozen=True)
class Serving:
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
        """`keys` are config keys that replace the model's own."""
        own = source.own_keys(calibration)
        given = {key: value for key, value in keys.items() if value != "auto" or key not in own}
        return cls(source, Config.parse({}, None, own | given), calibration, min_confidence)

    @property
    def rules(self) -> CallRules:
        """`auto` unless another choice is given, as in OpenAI's API."""
        trained = self.source.settings.call_rules or CallRules()
        config, own = self.config, replace(trained, tool_choice="auto")
        choice = config.tool_choice if "tool_choice" in config.model_fields_set else None
        return RequestedRules(choice, config.parallel_tool_calls, own).resolve()

    @cached_property
    def guards(self) -> Guards:
        threshold, calibration = self.min_confidence, self.calibration
        if threshold is None:
            cautious = CAUTIOUS_THRESHOLD if self.source.settings.is_tuned else 0.0
            threshold = calibration.least_confidence if calibration else cautious
        unsure = calibration.max_unsure_tax if calibration else None
        return Guards(
            self.source.settings,
            self.config.withheld_reply,
            tuple(self.config.no_call_tools),
            calibration,
            threshold,
            unsure,
            self._tax_limit("max_value_tax"),
            _scope_of(calibration.scope) if calibration and calibration.scope else None,
        )

    def task(self, example: Example, call_format: CallFormat, max_new_tokens: int) -> Task:
        options = self.config.grounded_options
        is_grounded = example.tools and (example.catalogs or options["copy_arguments"])
        return Task(
            example,
            call_format,
            self.rules,
            max_new_tokens,
            grounding=Grounding(example, options["copy_arguments"], options["nearness"]),
            beams=options["beams"] if is_grounded else 0,
        )

    def decoded(self, tasks: list[Task], decode: DecodeTasks) -> list[Output]:
        """Return the outputs before the guards."""
        return Thresholds(max_span_tax=self._tax_limit("max_span_tax")).outputs(tasks, decode)

    def answers(self, tasks: list[Task], decode: DecodeTasks) -> list[Output]:
        """Return what is served."""
        outputs = self.guarded(tasks, self.decoded(tasks, decode))
        return self.with_second_tries(tasks, outputs, decode)

    def guarded(self, tasks: list[Task], outputs: list[Output]) -> list[Output]:
        return [_guarded(self.guards, *each) for each in zip(tasks, outputs, strict=True)]

    def with_second_tries(
        self, tasks: list[Task], outputs: list[Output], decode: DecodeTasks
    ) -> list[Output]:
        """Decode again where a narrower grammar may give the right call, and take that call if it
        passes the guards."""
        tries = dict(enumerate(map(self._second_try, tasks, outputs)))
        again, outputs = {at: task for at, task in tries.items() if task}, list(outputs)
        if not again:
            return outputs
        undoubting = replace(self.guards, min_confidence=0.0)
        trusting = replace(undoubting, trained=undoubting.trained.replace(copied_arguments=[]))
        for at, output in zip(again, self.decoded(list(again.values()), decode), strict=True):
            first, second = outputs[at], _guarded(undoubting, tasks[at], output)
            if first.candidate:
                if not _is_respelling(first, second, tasks[at]):
                    continue
                # The model is as sure of the call as it was. Only the spelling is not its own.
                confidence = _guarded(trusting, tasks[at], first).confidence
                second = replace(second, confidence=confidence)
            if not second.withheld and (second.confidence or 0) >= self._own_threshold:
                outputs[at] = second
        return outputs

    def _second_try(self, task: Task, output: Output) -> Task | None:
        """A model that replied is made to call, if the scope classifier expects a call. One that
        wrote a value that is nowhere is held to spans, since it may only have misspelled one."""
        syntax, grounding = task.call_format.syntax, task.grounding
        if not task.callable_tools or task.temperature:
            return None
        if not syntax.tries_to_call(output.output):
            return task.made_to_call() if self.guards.expects_a_call(task.example) else None
        if (
            output.withheld == "invented_value"
            and output.abstained
            and grounding
            and syntax.writes_json
        ):
            copied = [*grounding.copy_arguments, *self.source.settings.copied_arguments]
            held = replace(grounding, copy_arguments=copied)
            return replace(task, grounding=held, beams=task.beams or 1)
        return None

    @property
    def _own_threshold(self) -> float:
        """A lower `min_confidence` withholds less, and must not let more second tries through."""
        stored = self.calibration.least_confidence if self.calibration else 1.0
        return max(stored, self.guards.min_confidence)

    def _tax_limit(self, key: str) -> float | None:
        """`auto` counts as unset until a calibration has chosen a number."""
        return None if (limit := getattr(self.config, key)) == "auto" else limit


def _guarded(guards: Guards, task: Task, output: Output) -> Output:
    example, syntax = task.example_for(output), task.call_format.syntax
    could_call = bool(task.callable_tools and not example.form)
    return guards.apply(example, output, syntax, task.rules, could_call)


def _is_respelling(first: Output, second: Output, task: Task) -> bool:
    """Say whether the two make the same calls, but for a few letters of their texts."""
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


def _scope_of(classifier: ScopeClassifier) -> Callable[[Example, list[str]], float | None]:
    encode = load_encoder(classifier.encoder, classifier.revision)
    vector = lru_cache(256)(lambda request: encode([request])[0])
    return lambda example, tools: classifier.probability(vector(open_request(example)), tools)
