"""The `served` cell of a comparison: each tuned model as `serve` would run it, with its guards."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from feasible_mass.core.config import GROUNDED_OPTIONS, Config
from feasible_mass.core.errors import InputError, notice, some_of
from feasible_mass.core.records import CONSTRAINED, SERVED, Json, main_decoding
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.engine.adapter_folder import CALIBRATION_FILE
from feasible_mass.engine.sources import ModelSource
from feasible_mass.engine.weights import gains_from_int8
from feasible_mass.evaluate.comparison import Comparison
from feasible_mass.evaluate.runs.cache import OutputCache
from feasible_mass.evaluate.scoring.confidence import FEWEST_EXAMPLES, Calibration
from feasible_mass.evaluate.scoring.results import ModelRecord
from feasible_mass.evaluate.scoring.summary import CellName
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.serving.calibration import DecodeIn, calibrate
from feasible_mass.serving.policy import (
    MAX_NEW_TOKENS,
    ServingPolicy,
    StoredCalibration,
    calibration_of,
)

PRECISION = 0.95


def with_served_keys(config: Config, sources: dict[str, ModelSource], grounds: bool) -> Config:
    """Give the config the last tuned model's catalogue files and `no_call_tools`, unless it has
    its own. Without those, what the model serves would be scored as wrong."""
    tuned = [source for source in sources.values() if source.settings.is_tuned]
    own: Json = tuned[-1].serving_keys() if tuned else {}
    files = {name: file for name, file in own.get("catalogs", {}).items() if Path(file).is_file()}
    return config.model_copy(
        update={
            "no_call_tools": config.no_call_tools or own.get("no_call_tools", []),
            "catalogs": config.catalogs or (files if grounds else {}),
        }
    )


@dataclass
class ServedCells:
    sources: dict[str, ModelSource]  # the models that get the cell
    config: Config
    development: list[EvaluationSet]  # to calibrate on. Without any, the stored calibrations hold
    precision: float | None
    _policies: dict[str, ServingPolicy] = field(default_factory=dict)
    _in_int8: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def of(
        cls, comparison: Comparison, development: list[EvaluationSet], precision: float | None
    ) -> "ServedCells":
        """Choose the models, and refuse a calibration that could not be made or stored."""
        plan, has_calls = comparison.plan, any(not d.examples[0].form for d in comparison.data)
        applies = has_calls and main_decoding(plan.decodings or [CONSTRAINED])
        sources = {
            name: source
            for name, source in comparison.runner.sources.items()
            if applies and source.settings.is_tuned and name not in plan.model_shots
        }
        if development:
            _check_can_calibrate(sources, development)
        return cls(sources, plan.config, development, precision)

    def has_tax(self, data: list[EvaluationSet]) -> dict[CellName, bool]:
        """Return the cells that a gate may judge. Every data file must have them."""
        has_answers = any(each.examples[0].form for each in data)
        return {} if has_answers else {CellName(name, SERVED): True for name in self.sources}

    def decode(self, name: str, comparison: Comparison, cache: OutputCache) -> None:
        """Add the model's served cell, after its other cells."""
        order = self.sources[name].settings.key_order()
        call_format = replace(comparison.runner.formats[name], key_order=order, thought=None)
        decode_in, device = partial(comparison.decode_served, name, cache), comparison.runner.device
        policy = self._policy(self.sources[name], call_format, decode_in, device)
        int8 = policy.int8(device, self.config)
        self._policies[name], self._in_int8[name], decode = policy, int8, partial(decode_in, int8)
        main = main_decoding(comparison.plan.decodings or [CONSTRAINED])
        for rendered, cells in comparison.cells.items():
            if rendered.data.examples[0].form:
                continue
            usual = min(MAX_NEW_TOKENS, rendered.settings.max_new_tokens or 0)
            limit = self.config.max_new_tokens or usual
            tasks = [policy.task(each, call_format, limit) for each in rendered.data.examples]
            served = [answer.output for answer in policy.answers(tasks, decode)]
            # The unguarded cell gets confidences too, if its prompts are the served ones.
            (unguarded,) = (c for c in cells if (c[0].model, c[0].decoding) == (name, main))
            prompts = [task.job.prompt_ids for task in tasks]
            if policy.calibration and [each.prompt_ids for each in unguarded] == prompts:
                pairs = zip(unguarded, policy.guarded(tasks, unguarded), strict=True)
                unguarded[:] = [replace(o, confidence=a.output.confidence) for o, a in pairs]
            cells.append([replace(each, decoding=SERVED, spent=None) for each in served])

    def recorded(self, model: ModelRecord, data: list[EvaluationSet]) -> ModelRecord:
        """Return the model's record with its threshold and calibration."""
        if not (policy := self._policies.get(model.name)):
            return model
        model = model.replace(
            min_confidence=policy.guards.min_confidence, served_in_int8=self._in_int8[model.name]
        )
        if not (found := policy.calibration):
            return model
        if seen := [each.source for each in data if each.source in found.development]:
            notice(f"{model.name} was calibrated on {some_of(seen)}, so its coverage is not shown.")
            return model
        return model.replace(calibration=Calibration.model_validate(dict(found, scope=None)))

    def store_calibrations(self, has_passed: bool) -> None:
        for name, policy in self._policies.items() if self.development else ():
            new, folder = policy.calibration, policy.source.folder
            assert isinstance(new, StoredCalibration) and folder
            if has_passed:
                new.write(path := folder / CALIBRATION_FILE)
                notice(f"{path} is replaced. Its threshold is {new.least_confidence:.3f}.")
            else:
                notice(f"The new calibration of {name} is not stored, since the gate failed.")

    def _policy(
        self, source: ModelSource, call_format: CallFormat, decode_in: DecodeIn, device: str
    ) -> ServingPolicy:
        calibration: Calibration | None = calibration_of(source)
        if self.development:
            keys = calibration.asked_settings if calibration else {}
            keys |= self.config.model_dump(include={*GROUNDED_OPTIONS}, exclude_defaults=True)
            calibration = calibrate(
                source,
                call_format,
                decode_in,
                [example for data in self.development for example in data.examples],
                keys=keys,
                tries_int8=self.config.allows_int8 and gains_from_int8(source, device),
                max_new_tokens=self.config.max_new_tokens or MAX_NEW_TOKENS,
                files=[data.source for data in self.development],
                scope=calibration.scope if calibration else None,
                precision=PRECISION if self.precision is None else self.precision,
            )
        keys = self.config.model_dump(include={"no_call_tools"}, exclude_defaults=True)
        return ServingPolicy.of(source, calibration, keys)


def _check_can_calibrate(sources: dict[str, ModelSource], development: list[EvaluationSet]) -> None:
    if not sources:
        raise InputError("--calibrate needs a model that was trained here, under the grammar.")
    if remote := [name for name, source in sources.items() if not source.folder]:
        raise InputError(f"--calibrate cannot store into {remote[0]}. Download it to a folder.")
    if sum(e.has_reference for data in development for e in data.examples) < FEWEST_EXAMPLES:
        raise InputError(f"--calibrate needs {FEWEST_EXAMPLES} development examples. Add some.")
