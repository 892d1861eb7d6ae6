"""`compare`, from its models' names to its report."""

from dataclasses import replace
from pathlib import Path

from feasible_mass.core import processes
from feasible_mass.core.config import Config
from feasible_mass.core.notices import notice
from feasible_mass.core.records import GROUNDED
from feasible_mass.data.evaluation_set import (
    load_development_sets,
    load_evaluation_sets,
)
from feasible_mass.evaluate.comparison import Comparison
from feasible_mass.evaluate.fair_base import BasePrompt, FairBase
from feasible_mass.evaluate.model_names import find_models, requested_rules
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.remote import RemoteCells
from feasible_mass.evaluate.render import RenderedSet, render, renderable
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.runs.gate_options import GateOptions
from feasible_mass.evaluate.runs.output_cache import (
    OutputCache,
    check_can_start,
    default_folder,
    in_progress,
)
from feasible_mass.evaluate.runs.results import CommandSettings, Provenance, Results, versions_of
from feasible_mass.evaluate.scoring.gate import GateResult
from feasible_mass.evaluate.scoring.results import ModelRecord
from feasible_mass.evaluate.scoring.summary import summarise_data
from feasible_mass.report.model_notes import shipping_note
from feasible_mass.report.page import publish_run
from feasible_mass.serving.served_models import ServedModels, with_served_keys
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
    calibrate: bool,
    precision: float | None,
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
    config = with_served_keys(config, sources, processes.count() == 1)
    rules = requested_rules(config, sources)
    sets = load_evaluation_sets(files or config.eval_data, config, rules, limit)
    plan = plan.for_examples([example for data in sets for example in data.examples])
    runner, formatter = Runner(sources, config, GROUNDED in plan.decodings), None
    if plan.formatter and plan.formatter not in names:
        formatter = Runner(find_models([plan.formatter], config, recipe.command_line), config)

    # Render
    sets = [renderable(runner, data) for data in sets]
    rendered = [render(runner, data, plan) for data in sets]
    development = (
        load_development_sets(config, rules, sets) if calibrate or plan.needs_development else []
    )
    development = [renderable(runner, data) for data in development if not data.examples[0].form]
    served = ServedModels(sources, config, development if calibrate else [], precision)

    def compared(rendered: list[RenderedSet], plan: DecodingPlan) -> Comparison:
        held = [render(runner, data, plan) for data in development if plan.needs_development]
        return Comparison(runner, rendered, plan, formatter, held, served.serving_of)

    def with_fair_bases(stored: OutputCache | None) -> Comparison:
        fair = _with_fair_bases(FairBase.among(runner, rendered, plan, config), plan, stored)
        return compared([render(runner, d, fair) for d in sets], fair) if fair.chosen_on else first

    first = compared(rendered, plan)
    served.check(first.served)
    if processes.rank() > 0:
        with_fair_bases(None).assist()
        return None
    cells = first.has_tax() | remote.has_tax()
    gate = gate_options.gate(
        sets, dict(sorted(cells.items(), key=lambda c: names.index(c[0].model))), out
    )
    for data in sets:
        for note in shipping_note(_records(runner, plan), summarise_data(data)):
            notice(f"{data.source}: {note}")

    # Decode
    settings = first.settings(no_reuse=not reuse)
    settings.models.update({name: str(each) for name, each in remote.endpoints.items()})
    folder = out or default_folder(settings)
    with in_progress(folder, settings, overwrite, reuse) as stored:
        asked = remote.samples(sets, stored)  # first, since a wrong URL or key fails at once
        comparison = with_fair_bases(stored)
        outputs = comparison.decode(stored)

        # Score
        scored = comparison.judge(outputs)
        for own, more in zip(scored, asked, strict=True):
            own.samples.extend(more)
            own.samples.sort(key=lambda sample: names.index(sample.output.model))
        files = [data.source for data in sets]
        models = [served.recorded(each, files) for each in _records(runner, comparison.plan)]
        models = sorted([*models, *remote.records()], key=lambda each: names.index(each.name))
        results = Results.of(_provenance(runner, formatter, models, config, limit), scored, gate)

        # Store and report
        publish_run(folder, results, scored)
    served.store(not results.gate or results.gate.passed)
    return results.gate


def _with_fair_bases(
    bases: list[FairBase], plan: DecodingPlan, stored: OutputCache | None
) -> DecodingPlan:
    """Return the plan with each base's shots, and set its key order. The first process chooses."""
    for base in bases:
        if found := base.runner.queue.agreed(base.choose(stored) if stored else None):
            shots, order, trials = BasePrompt(*found)
            formats = base.runner.formats
            formats[base.name] = replace(formats[base.name], key_order=order)
            plan = replace(plan, chosen_on=plan.chosen_on | {base.name: trials})
            if shots:
                counts = plan.model_shots | {base.name: shots}
                plan = replace(plan, model_shots=counts, shots_from=base.pool)
    return plan


def _records(runner: Runner, plan: DecodingPlan) -> list[ModelRecord]:
    return [
        each.replace(
            ships=runner.sources[each.name].shipped_rules,
            shots=plan.model_shots.get(each.name),
            prompt_chosen_on=plan.chosen_on.get(each.name),
        )
        for each in runner.model_records()
    ]


def _provenance(
    runner: Runner,
    formatter: Runner | None,
    models: list[ModelRecord],
    config: Config,
    limit: int | None,
) -> Provenance:
    settings = config.model_dump(include={"seed", "decode_batch_size", "decode_batch_tokens"})
    return Provenance(
        versions=versions_of("feasible-mass", "jsonschema", *runner.libraries),
        command="compare",
        models=models,
        call_format=runner.format_record() if runner.sources else None,
        device=runner.device_name,
        dtype=runner.dtype,
        processes=processes.count(),
        formatter=formatter.model_records()[0] if formatter else None,
        settings=CommandSettings(limit=limit, **settings),
    )
