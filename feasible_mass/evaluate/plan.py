"""Which cells a comparison decodes, and with what options."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from feasible_mass.core import processes
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.records import CONSTRAINED, FREE, GROUNDED, SNAP, Example, Json
from feasible_mass.data.load import Loader
from feasible_mass.evaluate.model_names import without_shots
from feasible_mass.evaluate.scoring.results import DecodingSettings
from feasible_mass.evaluate.strategies import STRATEGIES, Snap


@dataclass(frozen=True)
class DecodingPlan:
    config: Config  # gives the token limit, and the options of grounded decoding
    decodings: Sequence[str] = ()  # if empty: free and constrained together, with the reference tax
    whitespace: str = "fixed"
    temperature: float = 0.0
    sampling_seed: int = 0
    drafts: int = 1
    formatter: str | None = None  # if None, each model formats its own drafts
    retries: int = 2
    shots: int = 3
    shots_from: Sequence[Example] = ()
    model_shots: dict[str, int] = field(default_factory=dict)  # for all the cells of these models
    chosen_on: dict[str, int] = field(default_factory=dict)  # examples that chose a base's prompt

    def for_examples(self, examples: list[Example]) -> "DecodingPlan":
        """Return the plan for this data. With catalogues or spans it grounds values by default."""
        has_catalogs, decodings = any(each.catalogs for each in examples), self.decodings
        config = self.config
        if not decodings and (has_catalogs or config.copy_arguments):
            controls = [SNAP] if has_catalogs else []
            decodings = [FREE, CONSTRAINED, *controls, GROUNDED]
            if processes.count() > 1:
                raise InputError(
                    "grounded values are decoded in one process. Start it with python."
                )
        needs_one = [each for each in decodings if issubclass(STRATEGIES[each], Snap)]
        if GROUNDED in decodings and not config.copy_arguments:
            needs_one.append(GROUNDED)
        if config.max_value_tax is not None:
            needs_one.append("max_value_tax")
        if needs_one and not has_catalogs:
            raise InputError(f"`{needs_one[0]}` has no catalogue. Pass --catalogs ARGUMENT=FILE.")
        if config.max_span_tax is not None and not config.copy_arguments:
            raise InputError("`max_span_tax` has no span to judge. Pass --copy_arguments.")
        if GROUNDED not in decodings and {config.max_value_tax, config.max_span_tax} != {None}:
            notice("A threshold on the tax has no effect here. Add --decoding grounded.")
        return replace(self, decodings=decodings)

    @property
    def needs_development(self) -> bool:
        thresholds = self.config.max_value_tax, self.config.max_span_tax
        return GROUNDED in self.decodings and "auto" in thresholds

    @property
    def options(self) -> set[str]:
        """The options that its strategies read."""
        return {key for name in self.decodings for key in STRATEGIES[name].options}

    def settings(self) -> DecodingSettings:
        """Return the settings that have an effect."""
        values = vars(self) | self.config.grounded_options
        return DecodingSettings(
            decodings=list(self.decodings) or None,
            whitespace=None if self.whitespace == "fixed" else self.whitespace,
            temperature=self.temperature or None,
            sampling_seed=self.sampling_seed if self.temperature or self.drafts > 1 else None,
            **{key: values[key] for key in self.options - {"shots_from"}},
        )


def plan_decoding(config: Config, models: list[str], options: Json) -> DecodingPlan:
    """Return the plan with the `options` that were given, and read its shots. Refuse an option
    that would have no effect."""
    model_shots = {name: count for name in models if (count := without_shots(name)[1])}
    plain = {key: value for key, value in options.items() if key != "shots_from"}
    plan = DecodingPlan(config, model_shots=model_shots, **plain)
    if model_shots and "shots" in plan.options:
        raise InputError(f"{next(iter(model_shots))} has shots already. Leave few_shot out.")
    unused = options.keys() - plan.options
    if len(models) > 1 or model_shots:  # beside a tuned model, a base gets shots by itself
        unused.discard("shots_from")
    for name, strategy in STRATEGIES.items():
        if keys := unused.intersection(strategy.options):
            raise InputError(f"--{min(keys)} has no effect here. Add --decoding {name}.")
    if "sampling_seed" in options and plan.settings().sampling_seed is None:
        raise InputError("--sampling_seed has no effect on greedy decoding. Pass --temperature.")
    if plan.decodings and processes.count() > 1:
        raise InputError("--decoding times its strategies in one process. Start it with python.")
    needs_shots = model_shots or "shots" in plan.options
    if files := options.get("shots_from", config.dataset_name if needs_shots else []):
        return replace(plan, shots_from=Loader.of(config, "train").examples_of_each(files))
    return plan
