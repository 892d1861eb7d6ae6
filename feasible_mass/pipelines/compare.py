"""`compare`, from its models' names to its report."""

from pathlib import Path

from feasible_mass.config.settings import Config
from feasible_mass.core import processes
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice
from feasible_mass.core.records import GROUNDED
from feasible_mass.data.evaluation_set import (
    EvaluationSet,
    load_development_sets,
    load_evaluation_sets,
)
from feasible_mass.evaluate.calibrator import Calibrator
from feasible_mass.evaluate.comparison import Comparison
from feasible_mass.evaluate.model_names import find_models, requested_rules
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.remote import RemoteCells
from feasible_mass.evaluate.render import RenderedSet, render, renderable
from feasible_mass.evaluate.runner import Runner
from feasible_mass.report.model_notes import shipping_note
from feasible_mass.report.page import publish_run
from feasible_mass.runs.gate_options import GateOptions
from feasible_mass.runs.output_cache import check_can_start, default_folder, in_progress
from feasible_mass.runs.results import CommandSettings, Provenance, Results, versions_of
from feasible_mass.scoring.gate import GateResult
from feasible_mass.scoring.summary import summarise_data
from feasible_mass.training.recipe import Recipe


def compare(
    names: list[str],
    recipe: Recipe,
    *,
    files: list[str] | None,
    limit: int | None,
    plan: DecodingPlan,
    gate_options: GateOptions,
    out: Path | None,
    overwrite: bool,
    reuse: bool,
    precision: float,
    clients: int,
) -> GateResult | None:
    """Return the gate's result. All that can fail without weights fails before a model loads."""
    config = recipe.config
    if out and processes.rank() == 0:
        check_can_start(out, overwrite)

    # Load
    remote = RemoteCells.among(names, plan, clients)
    local = [name for name in names if name not in remote.endpoints]
    sources = find_models(local, config, recipe.command_line, takes_shots=True)
    rules = requested_rules(config, sources)
    sets = load_evaluation_sets(files or config.eval_data, config, rules, limit)
    plan = plan.for_examples([example for data in sets for example in data.examples])
    runner, formatter = Runner(sources, config, GROUNDED in plan.decodings), None
    if plan.formatter and plan.formatter not in names:
        formatter = Runner(find_models([plan.formatter], config, recipe.command_line), config)

    # Render
    sets = [renderable(runner, data) for data in sets]
    rendered = [render(runner, data, plan) for data in sets]
    development = _development(runner, sets, plan, config)
    comparison = Comparison(runner, rendered, plan, formatter, development)
    if processes.rank() > 0:
        comparison.assist()
        return None
    cells = comparison.has_tax() | remote.has_tax()
    gate = gate_options.gate(
        sets, dict(sorted(cells.items(), key=lambda c: names.index(c[0].model))), out
    )
    provenance = _provenance(runner, formatter, plan, config, limit)
    for data in sets:
        for note in shipping_note(provenance.models, summarise_data(data)):
            notice(f"{data.source}: {note}")

    # Decode
    settings = comparison.settings(no_reuse=not reuse)
    settings.models.update({name: str(each) for name, each in remote.endpoints.items()})
    folder = out or default_folder(settings)
    with in_progress(folder, settings, overwrite, reuse) as stored:
        served = remote.samples(sets, stored)  # first, since a wrong URL or key fails at once
        outputs = comparison.decode(stored)

        # Score
        scored = comparison.judge(outputs)
        held, models = comparison.judge_development(outputs), {m.name: m for m in provenance.models}
        for name in comparison.calibrated:
            calibrator = Calibrator(name, sources[name], runner.formats[name], plan)
            calibration = calibrator.calibrate(held, scored, precision)
            models[name] = models[name].replace(calibration=calibration)
        for own, more in zip(scored, served, strict=True):
            own.samples.extend(more)
            own.samples.sort(key=lambda sample: names.index(sample.output.model))
        models |= {each.name: each for each in remote.records()}
        results = Results.of(provenance.replace(models=[models[n] for n in names]), scored, gate)

        # Store and report
        publish_run(folder, results, scored)
    return results.gate


def _development(
    runner: Runner, sets: list[EvaluationSet], plan: DecodingPlan, config: Config
) -> list[RenderedSet]:
    """A threshold of `auto` needs them. A confidence is left out where they cannot serve."""
    is_tuned = any(source.shipped_rules for source in runner.sources.values())
    if not (plan.needs_development or (config.dev_data and is_tuned)):
        return []
    try:
        held = load_development_sets(config, requested_rules(config, runner.sources), sets)
        calls = [data for data in held if not data.examples[0].form]
        return [render(runner, renderable(runner, data), plan) for data in calls]
    except InputError as error:
        if plan.needs_development:
            raise
        notice(f"No confidence is calibrated: {error}")
        return []


def _provenance(
    runner: Runner, formatter: Runner | None, plan: DecodingPlan, config: Config, limit: int | None
) -> Provenance:
    settings = config.model_dump(include={"seed", "decode_batch_size", "decode_batch_tokens"})
    return Provenance(
        versions=versions_of("feasible-mass", "jsonschema", *runner.libraries),
        command="compare",
        models=[
            each.replace(
                ships=runner.sources[each.name].shipped_rules, shots=plan.model_shots.get(each.name)
            )
            for each in runner.model_records()
        ],
        call_format=runner.format_record() if runner.sources else None,
        device=runner.device_name,
        dtype=runner.dtype,
        processes=processes.count(),
        formatter=formatter.model_records()[0] if formatter else None,
        settings=CommandSettings(limit=limit, **settings),
    )
