"""Decodes the cells of several models on the same examples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from feasible_mass.core import processes
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import CONSTRAINED, FREE, SERVED, Decoded, Json, Output
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.render import RenderedSet, render
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.runs.cache import OutputCache
from feasible_mass.evaluate.runs.results import CommandSettings, Provenance, versions_of
from feasible_mass.evaluate.scoring.results import ModelRecord
from feasible_mass.evaluate.scoring.summary import CellName, ScoredSet
from feasible_mass.evaluate.strategies import STRATEGIES
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.training_data import seen_in_training


@dataclass
class Comparison:
    """Making one renders every task and checks that it can be decoded. No weights load."""

    runner: Runner
    data: list[EvaluationSet]
    plan: DecodingPlan
    formatter: Runner | None = None  # runs the plan's formatter, if that is not compared itself
    development: Sequence[EvaluationSet] = ()  # to choose a threshold of `auto` on

    def __post_init__(self) -> None:
        runner, plan = self.runner, self.plan
        self.sets = [render(runner, each, plan) for each in self.data]
        # For each set, its cells so far. A cell has an output for each example.
        self.cells: dict[RenderedSet, list[list[Output]]] = {each: [] for each in self.sets}
        self._runners = {n: own for own in (runner, self.formatter) if own for n in own.sources}
        self._known: dict[str, dict[str, Decoded]] = defaultdict(dict)  # by model, and task's key
        held = [render(runner, each, plan) for each in self.development if plan.needs_development]
        self._strategies = {
            (name, each, decoding): STRATEGIES[decoding](
                model=name,
                tasks=each.tasks[name],
                shots=each.shots,
                plan=plan,
                runners=self._runners,
                development=[task for own in held for task in own.tasks[name]],
            )
            for each, name, decoding in product(self.sets, runner.sources, plan.decodings)
        }
        for strategy in self._strategies.values():
            strategy.check()

    def has_tax(self) -> dict[CellName, bool]:
        """Return each cell, with whether it is decoded under the grammar."""
        cells = product(self.runner.sources, self.plan.decodings or (FREE, CONSTRAINED))
        return {CellName(name, decoding): STRATEGIES[decoding].masked for name, decoding in cells}

    def settings(self) -> Json:
        """Return all that the outputs depend on. The size of a batch does not matter."""
        return self.plan.settings().model_dump() | {
            "models": {name: runner.fingerprints[name] for name, runner in self._runners.items()},
            "data": {each.name: each.sha256 for each in self.data},
            "tool_choice": [each.rules.tool_choice for each in self.data],
            "parallel_tool_calls": [each.rules.parallel_tool_calls for each in self.data],
            "max_new_tokens": [each.settings.max_new_tokens for each in self.sets],
        }

    def decode(self, name: str, cache: OutputCache) -> None:
        """Add a model's cells. Only the first process calls this, and the others `assist`."""
        if not self.plan.decodings:  # free and constrained share their forward passes
            known = self._known[name] = self.runner.decoded(name, self._tasks(name), cache)
            for each, path in product(self.sets, (FREE, CONSTRAINED)):
                outputs = [task.output(name, path, known[task.key]) for task in each.tasks[name]]
                self.cells[each].append(outputs)
        for each, decoding in product(self.sets, self.plan.decodings):
            decode = partial(self._decode_one_path, cache, decoding, model=name)
            outputs = self._strategies[name, each, decoding].outputs(decode)
            self.cells[each].append([replace(o, model=name, decoding=decoding) for o in outputs])

    def assist(self) -> None:
        for name in self.runner.sources:
            self.runner.assist(name, self._tasks(name))

    def decode_served(
        self, name: str, cache: OutputCache, int8: bool, tasks: list[Task]
    ) -> list[Output]:
        """Return constrained outputs. A task that another cell has had in the same precision is
        not decoded again."""
        own = self._known[name]
        tasks = [task if task.key in own else replace(task, only=CONSTRAINED) for task in tasks]
        label = f"{SERVED} in int8" if int8 else SERVED
        known = own if int8 == bool(self.runner.sources[name].int8) else self._known[name + label]
        if new := [task for task in tasks if task.key not in known]:
            known |= self.runner.decoded(name, new, cache, label, int8)
        return [task.output(name, CONSTRAINED, known[task.key]) for task in tasks]

    def judged(self) -> list[ScoredSet]:
        return list(map(self._judged, self.sets))

    def model_records(self) -> list[ModelRecord]:
        return [
            each.replace(
                ships=self.runner.sources[each.name].shipped_rules,
                shots=self.plan.model_shots.get(each.name),
                prompt_chosen_on=self.plan.chosen_on.get(each.name),
            )
            for each in self.runner.model_records()
        ]

    def provenance(self, models: list[ModelRecord], limit: int | None) -> Provenance:
        runner, keys = self.runner, {"seed", "decode_batch_size", "decode_batch_tokens"}
        return Provenance(
            versions=versions_of("feasible-mass", "jsonschema", *runner.libraries),
            command="compare",
            models=models,
            call_format=runner.format_record() if runner.sources else None,
            device=runner.device_name,
            dtype=runner.dtype,
            processes=processes.count(),
            formatter=self.formatter.model_records()[0] if self.formatter else None,
            settings=CommandSettings(limit=limit, **self.plan.config.model_dump(include=keys)),
        )

    def _judged(self, rendered: RenderedSet) -> ScoredSet:
        own = ((m, s) for (m, each, _), s in self._strategies.items() if each is rendered)
        thresholds = {model: strategy.chosen for model, strategy in own if strategy.chosen}
        seen = seen_in_training(rendered.data, self.runner.sources.values(), self.plan.config)
        settings = rendered.settings.replace(thresholds=thresholds, seen_in_training=seen)
        scored = ScoredSet(rendered.data, [], settings)
        for cell in self.cells[rendered]:
            tasks = rendered.tasks[cell[0].model]
            # A task's own example may hold shots, which are not part of the sample.
            for task, example, output in zip(tasks, scored.data.examples, cell, strict=True):
                rules = CallRules("auto") if output.decoding == SERVED else task.rules
                scored.samples.append(replace(task, example=example, rules=rules).judged(output))
        return scored

    def _tasks(self, name: str) -> list[Task]:
        return [task for each in self.sets for task in each.tasks[name]]

    def _decode_one_path(
        self, cache: OutputCache, label: str, tasks: list[Task], path: str, model: str
    ) -> list[Output]:
        for idle in set(self._runners.values()) - {self._runners[model]}:
            idle.unload()
        tasks = [replace(task, only=path) for task in tasks]
        decoded = self._runners[model].decoded(model, tasks, cache, label)
        self._known[model] |= decoded
        return [task.output(model, path, decoded[task.key]) for task in tasks]
