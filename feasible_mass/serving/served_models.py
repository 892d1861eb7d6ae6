"""The tuned models of a comparison as they are served, and their new calibrations if asked for."""

from dataclasses import dataclass, field
from pathlib import Path

from feasible_mass.core.config import GROUNDED_OPTIONS, Config
from feasible_mass.core.errors import InputError, some_of
from feasible_mass.core.notices import notice
from feasible_mass.core.records import Json
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.engine.adapter_folder import CALIBRATION_FILE, StoredCalibration
from feasible_mass.engine.sources import ModelSource
from feasible_mass.evaluate.scoring.confidence import FEWEST_EXAMPLES, Calibration
from feasible_mass.evaluate.scoring.results import ModelRecord
from feasible_mass.evaluate.thresholds import DecodeTasks
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.serving.calibrator import Calibrator
from feasible_mass.serving.served import MAX_NEW_TOKENS, Serving

PRECISION = 0.95


def with_served_keys(config: Config, sources: dict[str, ModelSource], grounds: bool) -> Config:
    """Give the config the last tuned model's catalogue files and `no_call_tools`, unless it has
    its own. Without those, what the model serves would be scored as wrong."""
    tuned = [source for source in sources.values() if source.settings.is_tuned]
    own: Json = tuned[-1].own_keys(None) if tuned else {}
    files = {name: file for name, file in own.get("catalogs", {}).items() if Path(file).is_file()}
    return config.model_copy(
        update={
            "no_call_tools": config.no_call_tools or own.get("no_call_tools", []),
            "catalogs": config.catalogs or (files if grounds else {}),
        }
    )


@dataclass
class ServedModels:
    sources: dict[str, ModelSource]
    config: Config
    development: list[EvaluationSet]  # to calibrate on. Without any, the stored calibrations hold
    precision: float | None
    _servings: dict[str, Serving] = field(default_factory=dict)

    def check(self, names: list[str]) -> None:
        """Refuse a calibration that could not be made or stored."""
        if not self.development:
            return
        if not names:
            raise InputError("--calibrate needs a model that was trained here, under the grammar.")
        if remote := [name for name in names if not self.sources[name].folder]:
            raise InputError(f"--calibrate cannot store into {remote[0]}. Download it to a folder.")
        if sum(e.has_reference for d in self.development for e in d.examples) < FEWEST_EXAMPLES:
            raise InputError(f"--calibrate needs {FEWEST_EXAMPLES} development examples. Add some.")

    def serving_of(self, name: str, call_format: CallFormat, decode: DecodeTasks) -> Serving:
        source = self.sources[name]
        calibration = source.calibration()
        if self.development:
            keys = calibration.asked_settings if calibration else {}
            keys |= self.config.model_dump(include={*GROUNDED_OPTIONS}, exclude_defaults=True)
            calibration = Calibrator(source, call_format, keys, decode).calibrate(
                [example for data in self.development for example in data.examples],
                self.config.max_new_tokens or MAX_NEW_TOKENS,
                [data.source for data in self.development],
                calibration.scope if calibration else None,
                PRECISION if self.precision is None else self.precision,
            )
        keys = self.config.model_dump(include={"no_call_tools"}, exclude_defaults=True)
        self._servings[name] = Serving.of(source, calibration, keys)
        return self._servings[name]

    def recorded(self, model: ModelRecord, scored: list[str]) -> ModelRecord:
        """Return the record with its threshold. `scored` are the files of the evaluation data."""
        if not (serving := self._servings.get(model.name)):
            return model
        model = model.replace(min_confidence=serving.guards.min_confidence)
        if not (found := serving.calibration):
            return model
        if seen := [each for each in scored if each in found.development]:
            notice(f"{model.name} was calibrated on {some_of(seen)}, so its coverage is not shown.")
            return model
        return model.replace(calibration=Calibration.model_validate(dict(found, scope=None)))

    def store(self, has_passed: bool) -> None:
        for name, serving in self._servings.items():
            if not (self.development and isinstance(new := serving.calibration, StoredCalibration)):
                continue
            if not has_passed:
                notice(f"The new calibration of {name} is not stored, since the gate failed.")
                continue
            assert serving.source.folder
            new.write(path := serving.source.folder / CALIBRATION_FILE)
            notice(f"{path} is replaced. Its threshold is {new.least_confidence:.3f}.")
