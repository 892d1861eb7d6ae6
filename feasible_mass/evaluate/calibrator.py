"""Gives a tuned model's outputs a confidence, and keeps the calibration with the model."""

from dataclasses import dataclass, replace
from functools import cached_property

from feasible_mass.config.settings import GROUNDED_OPTIONS
from feasible_mass.core.errors import some_of
from feasible_mass.core.notices import notice
from feasible_mass.core.records import GROUNDED, Json, Sample, main_decoding
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.models.sources import ModelSource
from feasible_mass.runs.adapter_folder import CALIBRATION_FILE, StoredCalibration
from feasible_mass.scoring.confidence import FEWEST_EXAMPLES, Calibration
from feasible_mass.scoring.summary import ScoredSet

_GUARDS = ("copy_arguments", "max_value_tax", "max_span_tax")


@dataclass(frozen=True)
class Calibrator:
    """For one model of a comparison."""

    name: str
    source: ModelSource
    call_format: CallFormat
    plan: DecodingPlan

    @cached_property
    def _on_disk(self) -> Calibration | None:
        return self.source.calibration()

    def calibrate(
        self, development: list[ScoredSet], scored: list[ScoredSet], precision: float
    ) -> Calibration | None:
        """Put a confidence into the model's main cell of each scored set, if one can be had."""
        if calibration := self._calibration(development, scored, precision):
            for each in scored:
                self._add_confidence(each, calibration)
        return calibration

    def _calibration(
        self, development: list[ScoredSet], scored: list[ScoredSet], precision: float
    ) -> Calibration | None:
        """Fit one on the development sets, or else take the stored one, if it suits this run."""
        samples = [s for each in development for s in self._own(each) if s.example.has_reference]
        if len(samples) < FEWEST_EXAMPLES:
            if samples:
                notice(
                    f"A confidence needs {FEWEST_EXAMPLES} development examples with a reference."
                )
            return self._stored(scored)
        sources = [each.data.source for each in development]
        fitted = Calibration.fit(samples, self.call_format.syntax, precision, sources)
        fitted = fitted.replace(settings=self._grounding(development[0]))
        if differences := self._unlike_serving(development) or self._dropped():
            notice(
                f"The calibration of {self.name} is not stored, since it is served with other "
                f"values of {', '.join(differences)}. To store one, compare it with those."
            )
        else:
            self._store(fitted)
        return fitted

    def _add_confidence(self, scored: ScoredSet, calibration: Calibration) -> None:
        own, syntax = set(map(id, self._own(scored))), self.call_format.syntax
        for at, sample in enumerate(scored.samples):
            if id(sample) in own:
                found = calibration.confidence(sample.output, sample.judgement, syntax)
                scored.samples[at] = replace(
                    sample, output=replace(sample.output, confidence=found)
                )

    def _own(self, scored: ScoredSet) -> list[Sample]:
        samples = [s for s in scored.samples if s.output.model == self.name and not s.example.form]
        main = main_decoding({sample.output.decoding for sample in samples})
        return [sample for sample in samples if sample.output.decoding == main]

    def _stored(self, scored: list[ScoredSet]) -> Calibration | None:
        if not (stored := self._on_disk):
            return None
        calls = [each for each in scored if self._own(each)]
        if seen := [each.data.source for each in calls if each.data.source in stored.development]:
            notice(f"{self.name} was calibrated on {some_of(seen)}, so its coverage is not shown.")
        elif not self._unlike_serving(calls) and all(
            self._grounding(each) == stored.settings for each in calls
        ):
            return stored
        else:
            notice(f"{self.name} was calibrated under other settings. Pass --dev_data.")
        return None

    def _grounding(self, scored: ScoredSet) -> Json:
        """Return the options of a grounded cell, with the thresholds that were chosen for it."""
        if GROUNDED not in self.plan.decodings:
            return {}
        options = {key: getattr(self.plan, key) for key in GROUNDED_OPTIONS}
        return options | scored.settings.thresholds.get(self.name, {})

    def _unlike_serving(self, sets: list[ScoredSet]) -> list[str]:
        """Return the settings in which this run differs from a server's defaults."""
        plan, settings = self.plan, self.source.settings
        differs = {
            "the call settings": any(each.data.rules != self.source.shipped_rules for each in sets),
            "temperature": plan.temperature,
            "shots": self.name in plan.model_shots,
            "whitespace": plan.whitespace != "fixed",
            "key_order": self.call_format.key_order != settings.key_order(),
            "the bits": self.source.quantization != settings.quantization,
        }
        return [name for name, holds in differs.items() if holds]

    def _dropped(self) -> list[str]:
        """Return what grounds or guards the served model's values, and is absent from this run."""
        served = self.source.grounding_keys(self._on_disk)
        if GROUNDED not in self.plan.decodings:
            return [key for key in ("catalogs", *_GUARDS) if served.get(key) not in (None, [], {})]
        unset = (key for key in _GUARDS if getattr(self.plan, key) in (None, []))
        return [key for key in unset if served.get(key) not in (None, [])]

    def _store(self, calibration: Calibration) -> None:
        if not (folder := self.source.folder) or calibration == self._on_disk:
            return
        stored = StoredCalibration(**dict(calibration), adapter_sha256=self.source.adapter_sha256)
        verb = "replaces the one" if (folder / CALIBRATION_FILE).exists() else "is stored"
        try:
            stored.write(folder / CALIBRATION_FILE)
            notice(f"The calibration of {self.name} {verb} in {folder / CALIBRATION_FILE}.")
        except OSError as error:
            notice(
                f"The calibration of {self.name} cannot be stored in {folder}: {error.strerror}."
            )
