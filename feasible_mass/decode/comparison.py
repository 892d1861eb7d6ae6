"""Models side by side, on the same examples: from evaluation sets to judged samples."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from feasible_mass import strict_json
from feasible_mass.decode.cells import Task
from feasible_mass.decode.runner import Runner
from feasible_mass.decode.schema_grammar import check_schemas_compile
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
        self._strategies = {
            data.name: Strategies(runner, self._formatter, self._tasks[data.name], data, plan)
            for data in sets
        }

    def run(self, progress: Progress) -> list[ScoredSet]:
        """In the first process, or the only one."""
        samples: dict[str, list[Sample]] = {data.name: [] for data in self._sets}
        for name in self._runner.sources:
            for data, outputs in self._cells(name, progress):
                samples[data] += map(Task.judged, self._tasks[data], outputs)
        self._runner.unload()
        return [ScoredSet(data, samples[data.name], self._settings(data)) for data in self._sets]

    def assist(self) -> None:
        """In each of the other processes."""
        for name in self._runner.sources:
            self._runner.assist(name, self._all_tasks)

    def settings(self) -> Json:
        """All that the outputs depend on. The batch's size is not among it."""
        return {
            "models": self._runner.weights | self._formatter.weights,
            "data": {data.name: data.description()["sha256"] for data in self._sets},
            "tool_choice": [data.rules.tool_choice for data in self._sets],
            "parallel_tool_calls": [data.rules.parallel_tool_calls for data in self._sets],
            "max_new_tokens": [tasks[0].max_new_tokens for tasks in self._tasks.values()],
            "chat_template": strict_json.digest(self._runner.format.tokenizer.chat_template),
            **self._runner.conditions,
            **self._plan.settings(),
        }

    @property
    def _all_tasks(self) -> list[Task]:
        return [task for tasks in self._tasks.values() for task in tasks]

    def _cells(self, name: str, progress: Progress) -> Iterator[tuple[str, list[Output]]]:
        """Each with its data's name. Unless they are timed, a model's cells share their passes."""
        if self._plan.decodings:
            for data, strategies in self._strategies.items():
                for decoding in self._plan.decodings:
                    yield data, strategies.outputs(name, decoding, progress)
            return
        decoded = self._runner.decoded(name, self._all_tasks, progress)
        for data, tasks in self._tasks.items():
            for decoding in (FREE, CONSTRAINED):
                yield data, [task.output(name, decoding, decoded[task.key]) for task in tasks]

    def _settings(self, data: EvaluationSet) -> Json:
        limit = {"max_new_tokens": self._tasks[data.name][0].max_new_tokens}
        return limit | self._plan.settings() | self._strategies[data.name].settings()


def checked_tasks(runner: Runner, data: EvaluationSet, plan: Plan) -> list[Task]:
    check_schemas_compile(data.examples)
    call_format = replace(runner.format, bounded_whitespace=plan.whitespace == "bounded")
    if (limit := plan.max_new_tokens) is None:
        longest = max(len(call_format.target_ids(example)) for example in data.eligible)
        limit = max(MIN_NEW_TOKENS, ceil(HEADROOM * longest))
    sampling = plan.temperature, str(plan.sampling_seed)
    tasks = [Task(example, call_format, data.rules, limit, *sampling) for example in data.examples]
    runner.check_fit(tasks)
    return tasks
