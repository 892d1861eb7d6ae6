"""Renders an evaluation set as each model's tasks. It needs tokenizers, but no weights."""

from dataclasses import dataclass, replace
from itertools import product
from math import ceil

from feasible_mass.core.errors import InputError, notice_once
from feasible_mass.core.records import Example
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.data.findings import Finding
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.scoring.results import DecodingSettings
from feasible_mass.evaluate.shots import choose_shots, with_shots
from feasible_mass.evaluate.task import Task, grounding_of
from feasible_mass.formats.call_format import rendering_fault
from feasible_mass.grammar.grammars import check_schemas_compile

MIN_NEW_TOKENS = 128
HEADROOM = 1.25  # a right output may be wordier than its reference


@dataclass(frozen=True, eq=False)
class RenderedSet:
    data: EvaluationSet
    tasks: dict[str, list[Task]]  # by model, with its shots in the prompts if it has any
    shots: list[Example]  # for the strategies that show some
    settings: DecodingSettings


def renderable(runner: Runner, data: EvaluationSet) -> EvaluationSet:
    """Leave out, for all the models alike, each example that some model's template refuses."""
    faults: dict[str, Finding] = {}
    for call_format, example in product(dict.fromkeys(runner.formats.values()), data.examples):
        try:
            call_format.prompt(example)
        except InputError as error:
            found = Finding(example.source, example.id, *rendering_fault(example, error))
            faults.setdefault(example.id, found)
    return data.without(list(faults.values()))


def render(runner: Runner, data: EvaluationSet, plan: DecodingPlan) -> RenderedSet:
    """Return every model's tasks. All get one token limit, which suits the wordiest tokenizer."""
    check_schemas_compile(data.examples)
    bounded = plan.whitespace == "bounded"
    for name, own in runner.formats.items():
        if bounded and not own.syntax.writes_json:
            notice_once(
                f"--whitespace bounded applies only to JSON, and {name} writes {own.syntax.name}."
            )
    formats = {own: replace(own, bounded_whitespace=bounded) for own in runner.formats.values()}
    if (limit := plan.config.max_new_tokens) is None:
        lengths = (len(own.target_ids(each)) for own in formats for each in data.eligible)
        longest = max(lengths, default=0)
        limit = max(MIN_NEW_TOKENS, ceil(HEADROOM * longest))
    by_format = {
        own: [
            Task(
                each,
                call_format,
                data.rules,
                limit,
                temperature=plan.temperature,
                seed=str(plan.sampling_seed),
                grounding=grounding_of(each, plan.config),
            )
            for each in data.examples
        ]
        for own, call_format in formats.items()
    }
    tasks, shot_ids = {name: by_format[runner.formats[name]] for name in runner.sources}, {}
    for name, count in plan.model_shots.items():
        shots = choose_shots(plan.shots_from, data, count)
        tasks[name] = [task.showing(with_shots(task.example, shots)) for task in tasks[name]]
        shot_ids[name] = [shot.id for shot in shots]
    for name in tasks:
        runner.formats[name].notice_unlearned(data.examples, name)
        runner.sources[name].settings.notice_ungrounded(data.examples, name)
        runner.check_fit(name, tasks[name])
    shots = choose_shots(plan.shots_from, data, plan.shots) if "shots" in plan.options else []
    settings = plan.settings().replace(max_new_tokens=limit, model_shot_ids=shot_ids)
    return RenderedSet(data, tasks, shots, settings.replace(shot_ids=[shot.id for shot in shots]))
