"""How a model is served: the settings that it brings, under those that replace them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

from feasible_mass.config.settings import Config
from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.records import Example, Json, Output
from feasible_mass.evaluate.guards import Guards
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.thresholds import DecodeTasks, Thresholds
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grounding.sources import Grounding
from feasible_mass.models.encoder import load_encoder
from feasible_mass.models.sources import ModelSource
from feasible_mass.scoring.confidence import CAUTIOUS_THRESHOLD, Calibration
from feasible_mass.scoring.scope import ScopeClassifier, open_request

MAX_NEW_TOKENS = 256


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
        return self.with_missed_calls(tasks, outputs, decode)

    def guarded(self, tasks: list[Task], outputs: list[Output]) -> list[Output]:
        return list(map(self._guarded, tasks, outputs))

    def with_missed_calls(
        self, tasks: list[Task], outputs: list[Output], decode: DecodeTasks
    ) -> list[Output]:
        """Where the model replied but the scope classifier expects a call, make the model call,
        and take that call if it passes the guards."""
        outputs = list(outputs)
        declined = [at for at, each in enumerate(outputs) if self._is_declined(tasks[at], each)]
        again = [tasks[at].made_to_call() for at in declined]
        for at, output in zip(declined, self.decoded(again, decode), strict=True):
            call = self._guarded(tasks[at], output)
            if not call.withheld and (call.confidence or 0) >= self._own_threshold:
                outputs[at] = call
        return outputs

    def _guarded(self, task: Task, output: Output) -> Output:
        example, syntax = task.example_for(output), task.call_format.syntax
        could_call = bool(task.callable_tools and not example.form)
        return self.guards.apply(example, output, syntax, task.rules, could_call)

    def _is_declined(self, task: Task, output: Output) -> bool:
        is_reply = not task.call_format.syntax.tries_to_call(output.output)
        return is_reply and bool(task.callable_tools) and self.guards.expects_a_call(task.example)

    @property
    def _own_threshold(self) -> float:
        """A lower `min_confidence` withholds less, and must not turn more replies into calls."""
        stored = self.calibration.least_confidence if self.calibration else 1.0
        return max(stored, self.guards.min_confidence)

    def _tax_limit(self, key: str) -> float | None:
        """`auto` counts as unset until a calibration has chosen a number."""
        return None if (limit := getattr(self.config, key)) == "auto" else limit


def _scope_of(classifier: ScopeClassifier) -> Callable[[Example, list[str]], float | None]:
    encode = load_encoder(classifier.encoder, classifier.revision)
    vector = lru_cache(256)(lambda request: encode([request])[0])
    return lambda example, tools: classifier.probability(vector(open_request(example)), tools)
