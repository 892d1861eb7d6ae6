"""Which cells a comparison decodes, and with what options."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from feasible_mass.core import processes
from feasible_mass.core.config import BEAMS, Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice
from feasible_mass.core.records import CONSTRAINED, FREE, GROUNDED, SNAP, Example
from feasible_mass.data.load import Loader
from feasible_mass.evaluate.model_names import without_shots
from feasible_mass.evaluate.scoring.results import DecodingSettings
from feasible_mass.evaluate.strategies import STRATEGIES, strategy_named


@dataclass(frozen=True)
class DecodingPlan:
    max_new_tokens: int | None = None
    decodings: Sequence[str] = ()  # none: free and constrained together, with the reference tax
    whitespace: str = "fixed"
    temperature: float = 0.0
    sampling_seed: int = 0
    drafts: int = 1
    formatter: str | None = None  # none: each model formats its own drafts
    retries: int = 2
    shots: int = 3
    shots_from: Sequence[Example] = ()
    model_shots: dict[str, int] = field(default_factory=dict)  # in all the cells of these models
    chosen_on: dict[str, int] = field(default_factory=dict)  # how many chose each base's prompt
    copy_arguments: list[str] = field(default_factory=list)
    beams: int = BEAMS
    nearness: float = 0.0
    max_value_tax: float | Literal["auto"] | None = None
    max_span_tax: float | Literal["auto"] | None = None

    def for_examples(self, examples: list[Example]) -> "DecodingPlan":
        """Return the plan, which by default grounds the values where something can ground them."""
        has_catalogs, decodings = any(each.catalogs for each in examples), self.decodings
        if not decodings and (has_catalogs or self.copy_arguments):
            decodings = [FREE, CONSTRAINED, *[SNAP] * has_catalogs, GROUNDED]
            if processes.count() > 1:
                raise InputError(
                    "grounded values are decoded in one process. Start it with python."
                )
        needs_one = [each for each in decodings if each in (SNAP, "listed", "retrieved")]
        needs_one += [GROUNDED] * (GROUNDED in decodings and not self.copy_arguments)
        needs_one += ["max_value_tax"] * (self.max_value_tax is not None)
        if needs_one and not has_catalogs:
            raise InputError(f"`{needs_one[0]}` has no catalogue. Pass --catalogs ARGUMENT=FILE.")
        if self.max_span_tax is not None and not self.copy_arguments:
            raise InputError("`max_span_tax` has no span to judge. Pass --copy_arguments.")
        if GROUNDED not in decodings and {self.max_value_tax, self.max_span_tax} != {None}:
            notice("A threshold on the tax has no effect here. Add --decoding grounded.")
        return replace(self, decodings=decodings)

    @property
    def needs_development(self) -> bool:
        return GROUNDED in self.decodings and "auto" in (self.max_value_tax, self.max_span_tax)

    @property
    def options(self) -> set[str]:
        """The options that its strategies read."""
        return {key for name in self.decodings for key in strategy_named(name).options}

    def settings(self) -> DecodingSettings:
        """Return the settings that have an effect."""
        return DecodingSettings(
            decodings=list(self.decodings) or None,
            whitespace=None if self.whitespace == "fixed" else self.whitespace,
            temperature=self.temperature or None,
            sampling_seed=self.sampling_seed if self.temperature or self.drafts > 1 else None,
            **{key: getattr(self, key) for key in self.options - {"shots_from"}},
        )


def plan_decoding(
    given: DecodingSettings, shots_from: list[str] | None, models: list[str], config: Config
) -> DecodingPlan:
    """Fill in the defaults, refuse an option that would have no effect, and read the shots."""
    model_shots = {name: count for name in models if (count := without_shots(name)[1])}
    plan = DecodingPlan(config.max_new_tokens, model_shots=model_shots, **given.model_dump())
    plan = replace(plan, **config.grounded_options)
    if model_shots and "shots" in plan.options:
        raise InputError(f"{next(iter(model_shots))} has shots already. Leave few_shot out.")
    unused = given.model_dump().keys() - plan.options
    if shots_from and len(models) == 1 and not model_shots:  # beside a tuned one, a base gets shots
        unused |= {"shots_from"} - plan.options
    for name in STRATEGIES:
        if keys := unused & set(strategy_named(name).options):
            raise InputError(f"--{min(keys)} has no effect here. Add --decoding {name}.")
    if given.sampling_seed is not None and plan.settings().sampling_seed is None:
        raise InputError("--sampling_seed has no effect on greedy decoding. Pass --temperature.")
    if plan.decodings and processes.count() > 1:
        raise InputError("--decoding times its strategies in one process. Start it with python.")
    files = shots_from or (config.dataset_name if model_shots or "shots" in plan.options else [])
    return replace(
        plan, shots_from=Loader.of(config, "train").examples_of_each(files) if files else []
    )
