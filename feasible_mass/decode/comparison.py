"""Models side by side, on the same examples: from evaluation sets to judged samples."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import ceil

from feasible_mass.decode.cells import Task
from feasible_mass.decode.runner import Runner
from feasible_mass.decode.schema_grammar import check_schemas_compile
from feasible_mass.decode.shots import covering_shots, with_shots
from feasible_mass.decode.strategies import Plan, Strategies
from feasible_mass.records import CONSTRAINED, FREE, Json, Output, Sample
from feasible_mass.report.progress import Progress
from feasible_mass.scoring.evaluation_set import EvaluationSet
from feasible_mass.scoring.results import ScoredSet

MIN_NEW_TOKENS = 128
HEADROOM = 1.25  # a right output may be wordier than its reference


class Comparison:
    """Everything that can fail without weights fails before the first model loads."""

    def __init__(
        self, runner: Runner, sets: list[EvaluationSet], plan: Plan, formatter: Runner | None = None
    ) -> None:
        """`formatter` runs the plan's, where that is not among the models compared."""
        self._runner, self._sets, self._plan = runner, sets, plan
        self._formatter = formatter or runner
        self._tasks = {data.name: checked_tasks(runner, data, plan) for data in sets}
        self._shots = {
            data.name: {
                name: covering_shots(plan.shots_from, data, count)
                for name, count in plan.model_shots.items()
            }
            for data in sets
        }
        self._prompted = {
            (data.name, name): self._with_shots(data.name, name)
            for data in sets
            for name in runner.sources
        }
        self._strategies = {
            (data.name, name): Strategies(
                runner, self._formatter, name, self._prompted[data.name, name], data, plan
            )
            for data in sets
            for name in runner.sources
        }

    def run(self, progress: Progress) -> list[ScoredSet]:
        """In the first process, or the only one."""
        samples: dict[str, list[Sample]] = {data.name: [] for data in self._sets}
        for name in self._runner.sources:
            for data, outputs in self._cells(name, progress):
                samples[data] += map(Task.judged, self._tasks[data][name], outputs)
        self._runner.unload()
        return [ScoredSet(data, samples[data.name], self._settings(data)) for data in self._sets]

    def assist(self) -> None:
        """In each of the other processes."""
        for name in self._runner.sources:
            self._runner.assist(name, self._all_tasks(name))

    def settings(self) -> Json:
        """All that the outputs depend on. The batch's size is not among it."""
        return {
            "models": self._runner.weights | self._formatter.weights,
            "data": {data.name: data.description()["sha256"] for data in self._sets},
            "tool_choice": [data.rules.tool_choice for data in self._sets],
            "parallel_tool_calls": [data.rules.parallel_tool_calls for data in self._sets],
            "max_new_tokens": [self._limit(data) for data in self._sets],
            **self._runner.settings(),
            **self._plan.settings(),
        }

    def _with_shots(self, data: str, name: str) -> list[Task]:
        tasks = self._tasks[data][name]
        if shots := self._shots[data].get(name):
            tasks = [replace(task, example=with_shots(task.example, shots)) for task in tasks]
            self._runner.check_fit(name, tasks)
        return tasks

    def _all_tasks(self, name: str) -> list[Task]:
        return [task for data in self._sets for task in self._prompted[data.name, name]]

    def _cells(self, name: str, progress: Progress) -> Iterator[tuple[str, list[Output]]]:
        """Each with its data's name. Unless they are timed, a model's cells share their passes."""
        if self._plan.decodings:
            for data, decoding in product(self._tasks, self._plan.decodings):
                yield data, self._strategies[data, name].outputs(decoding, progress)
            return
        decoded = self._runner.decoded(name, self._all_tasks(name), progress)
        for data, decoding in product(self._tasks, (FREE, CONSTRAINED)):
            tasks = self._prompted[data, name]
            yield data, [task.output(name, decoding, decoded[task.key]) for task in tasks]

    def _limit(self, data: EvaluationSet) -> int:
        return next(iter(self._tasks[data.name].values()))[0].max_new_tokens

    def _settings(self, data: EvaluationSet) -> Json:
        settings = {"max_new_tokens": self._limit(data)} | self._plan.settings()
        if shots := self._shots[data.name]:
            settings["model_shot_ids"] = {n: [each.id for each in own] for n, own in shots.items()}
        return settings | self._strategies[data.name, next(iter(self._runner.sources))].settings()


def checked_tasks(runner: Runner, data: EvaluationSet, plan: Plan) -> dict[str, list[Task]]:
    """Returns each model's tasks. All have one token limit, which suits the wordiest tokenizer."""
    check_schemas_compile(data.examples)
    bounded = plan.whitespace == "bounded"
    formats = {id(f): replace(f, bounded_whitespace=bounded) for f in runner.formats.values()}
    if (limit := plan.max_new_tokens) is None:
        longest = max(len(f.target_ids(each)) for f in formats.values() for each in data.eligible)
        limit = max(MIN_NEW_TOKENS, ceil(HEADROOM * longest))
    sampling = plan.temperature, str(plan.sampling_seed)
    by_format = {
        key: [Task(example, call_format, data.rules, limit, *sampling) for example in data.examples]
        for key, call_format in formats.items()
    }
    tasks = {name: by_format[id(runner.formats[name])] for name in runner.sources}
    for name, own in tasks.items():
        runner.formats[name].notice_unlearned(data.examples, name)
        runner.check_fit(name, own)
    return tasks
