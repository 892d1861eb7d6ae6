"""Decodes the cells of models side by side, on the same examples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from feasible_mass.core import strict_json
from feasible_mass.core.records import CONSTRAINED, FREE, Output, main_decoding
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.render import RenderedSet
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.strategies import strategy_named
from feasible_mass.evaluate.task import Task
from feasible_mass.runs.output_cache import OutputCache
from feasible_mass.runs.unfinished import UnfinishedComparison
from feasible_mass.scoring.results import DecodingSettings
from feasible_mass.scoring.summary import CellName, ScoredSet

Outputs = dict[RenderedSet, list[list[Output]]]  # for each cell, an output for each example


class Comparison:
    def __init__(
        self,
        runner: Runner,
        sets: list[RenderedSet],
        plan: DecodingPlan,
        formatter: Runner | None = None,
        development: Sequence[RenderedSet] = (),
    ) -> None:
        """`formatter` runs the plan's, where that is not among the models compared. Thresholds are
        chosen on `development`, where the tuned models' main cells are decoded too."""
        self._runner, self._sets, self._plan = runner, sets, plan
        self._runners = {name: own for own in (runner, formatter) if own for name in own.sources}
        self._main = main_decoding(plan.decodings or [CONSTRAINED])
        self.calibrated = [n for n, s in runner.sources.items() if s.shipped_rules and self._main]
        self._development = [
            replace(each, tasks={name: each.tasks[name] for name in self.calibrated})
            for each in development
        ]
        self._strategies = {
            (name, each, decoding): strategy_named(decoding)(
                name,
                tasks,
                each.shots,
                plan,
                self._runners,
                [task for own in development for task in own.tasks[name]],
            )
            for each in (*sets, *self._development)
            for name, tasks in each.tasks.items()
            for decoding in plan.decodings
            if each in sets or decoding == self._main
        }
        for strategy in self._strategies.values():
            strategy.check()

    def has_tax(self) -> dict[CellName, bool]:
        """Return each cell, with whether it is decoded under the grammar."""
        cells = product(self._runner.sources, self._plan.decodings or (FREE, CONSTRAINED))
        return {CellName(*cell): strategy_named(cell[1]).masked for cell in cells}

    def decode(self, stored: OutputCache) -> Outputs:
        """Decode what is not stored, one model at a time. Only the first process calls this."""
        outputs: Outputs = {each: [] for each in (*self._sets, *self._development)}
        for name in self._runner.sources:
            for rendered, cell in self._cells(name, stored):
                outputs[rendered].append(cell)
        self._runner.unload()
        return outputs

    def assist(self) -> None:
        """Decode the share of one of the other processes."""
        for name in self._runner.sources:
            self._runner.assist(name, self._tasks(name))

    def judge(self, outputs: Outputs) -> list[ScoredSet]:
        return [self._judged(each, outputs[each]) for each in self._sets]

    def judge_development(self, outputs: Outputs) -> list[ScoredSet]:
        return [self._judged(each, outputs[each]) for each in self._development]

    def _judged(self, rendered: RenderedSet, cells: list[list[Output]]) -> ScoredSet:
        scored = ScoredSet(rendered.data, [], self._with_thresholds(rendered))
        for cell in cells:
            tasks = rendered.tasks[cell[0].model]
            # A task's own example may hold shots, which are no part of the sample.
            for task, example, output in zip(tasks, scored.data.examples, cell, strict=True):
                scored.samples.append(replace(task, example=example).judged(output))
        return scored

    def settings(self, no_reuse: bool) -> UnfinishedComparison:
        """Return all that the outputs depend on. The batch's size is not among it."""
        by_model = {}
        for name, conditions in self._runner.conditions.items():
            template = strict_json.digest(self._runner.formats[name].tokenizer.chat_template)
            by_model[name] = conditions.replace(chat_template=template)
        return UnfinishedComparison(
            models={name: runner.weights[name] for name, runner in self._runners.items()},
            data={each.data.name: each.data.sha256 for each in self._sets},
            tool_choice=[each.data.rules.tool_choice for each in self._sets],
            parallel_tool_calls=[each.data.rules.parallel_tool_calls for each in self._sets],
            max_new_tokens=[each.settings.max_new_tokens or 0 for each in self._sets],
            by_model=by_model,
            decoding=self._plan.settings(),
            no_reuse=no_reuse,
        )

    def _with_thresholds(self, rendered: RenderedSet) -> DecodingSettings:
        own = ((m, s) for (m, each, _), s in self._strategies.items() if each is rendered)
        return rendered.settings.replace(thresholds={m: s.chosen for m, s in own if s.chosen})

    def _sets_of(self, name: str) -> list[RenderedSet]:
        return [each for each in (*self._sets, *self._development) if name in each.tasks]

    def _tasks(self, name: str) -> list[Task]:
        return [task for each in self._sets_of(name) for task in each.tasks[name]]

    def _cells(self, name: str, stored: OutputCache) -> Iterator[tuple[RenderedSet, list[Output]]]:
        """Yield a model's cells, each with its data. Untimed ones share their passes."""
        if not self._plan.decodings:
            decoded = self._runner.decoded(name, self._tasks(name), stored)
            for each, path in product(self._sets_of(name), (FREE, CONSTRAINED)):
                yield (
                    each,
                    [task.output(name, path, decoded[task.key]) for task in each.tasks[name]],
                )
        for (model, rendered, decoding), strategy in self._strategies.items():
            if model == name:
                outputs = strategy.outputs(partial(self._decode, stored, decoding, model=name))
                yield rendered, [replace(each, model=name, decoding=decoding) for each in outputs]

    def _decode(
        self, stored: OutputCache, label: str, tasks: list[Task], path: str, model: str
    ) -> list[Output]:
        for idle in set(self._runners.values()) - {self._runners[model]}:
            idle.unload()
        tasks = [replace(task, only=path) for task in tasks]
        decoded = self._runners[model].decoded(model, tasks, stored, label)
        return [task.output(model, path, decoded[task.key]) for task in tasks]
