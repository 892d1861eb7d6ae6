"""Decodes the cells of models side by side, on the same examples."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import CONSTRAINED, FREE, SERVED, Decoded, Output, main_decoding
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.render import RenderedSet
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.runs.output_cache import OutputCache
from feasible_mass.evaluate.runs.unfinished import UnfinishedComparison
from feasible_mass.evaluate.scoring.results import DecodingSettings
from feasible_mass.evaluate.scoring.summary import CellName, ScoredSet
from feasible_mass.evaluate.strategies import strategy_named
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.thresholds import DecodeTasks
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.serving.served import MAX_NEW_TOKENS, Serving

Outputs = dict[RenderedSet, list[list[Output]]]  # for each cell, an output for each example
ServingOf = Callable[[str, CallFormat, DecodeTasks], Serving]  # by a tuned model's name


class Comparison:
    def __init__(
        self,
        runner: Runner,
        sets: list[RenderedSet],
        plan: DecodingPlan,
        formatter: Runner | None = None,
        development: Sequence[RenderedSet] = (),
        serving_of: ServingOf | None = None,
    ) -> None:
        """`formatter` runs the plan's, where that is not among the models compared. A threshold
        of `auto` is chosen on `development`. With `serving_of`, tuned models get a served cell."""
        self._runner, self._sets, self.plan = runner, sets, plan
        self._runners = {name: own for own in (runner, formatter) if own for name in own.sources}
        self._known: dict[str, dict[str, Decoded]] = defaultdict(dict)  # by model, and task's key
        self._main = main_decoding(plan.decodings or [CONSTRAINED])
        self._serving_of = serving_of
        serves = serving_of and self._main and any(not each.data.examples[0].form for each in sets)
        self.served = [
            name
            for name, source in runner.sources.items()
            if serves and source.settings.is_tuned and name not in plan.model_shots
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
            for each in sets
            for name, tasks in each.tasks.items()
            for decoding in plan.decodings
        }
        for strategy in self._strategies.values():
            strategy.check()

    def has_tax(self) -> dict[CellName, bool]:
        """Return each cell, with whether it is decoded under the grammar."""
        cells = {}
        for name in self._runner.sources:
            for decoding in self.plan.decodings or (FREE, CONSTRAINED):
                cells[CellName(name, decoding)] = strategy_named(decoding).masked
            if name in self.served and not any(s.data.examples[0].form for s in self._sets):
                cells[CellName(name, SERVED)] = True
        return cells

    def decode(self, stored: OutputCache) -> Outputs:
        """Decode what is not stored, one model at a time. Only the first process calls this."""
        outputs: Outputs = {each: [] for each in self._sets}
        for name in self._runner.sources:
            for rendered, cell in self._cells(name, stored):
                outputs[rendered].append(cell)
            if self._serving_of and name in self.served:
                decode = partial(self._decode_served, stored, name)
                serving = self._serving_of(name, self._served_format(name), decode)
                for rendered in (each for each in self._sets if not each.data.examples[0].form):
                    self._add_served(name, serving, decode, rendered, outputs[rendered])
        self._runner.unload()
        return outputs

    def assist(self) -> None:
        """Decode the share of one of the other processes."""
        for name in self._runner.sources:
            self._runner.assist(name, self._tasks(name))

    def judge(self, outputs: Outputs) -> list[ScoredSet]:
        return [self._judged(each, outputs[each]) for each in self._sets]

    def _judged(self, rendered: RenderedSet, cells: list[list[Output]]) -> ScoredSet:
        scored = ScoredSet(rendered.data, [], self._with_thresholds(rendered))
        for cell in cells:
            tasks = rendered.tasks[cell[0].model]
            # A task's own example may hold shots, which are no part of the sample.
            for task, example, output in zip(tasks, scored.data.examples, cell, strict=True):
                rules = CallRules("auto") if output.decoding == SERVED else task.rules
                scored.samples.append(replace(task, example=example, rules=rules).judged(output))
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
            decoding=self.plan.settings(),
            no_reuse=no_reuse,
        )

    def _with_thresholds(self, rendered: RenderedSet) -> DecodingSettings:
        own = ((m, s) for (m, each, _), s in self._strategies.items() if each is rendered)
        return rendered.settings.replace(thresholds={m: s.chosen for m, s in own if s.chosen})

    def _tasks(self, name: str) -> list[Task]:
        return [task for each in self._sets for task in each.tasks[name]]

    def _cells(self, name: str, stored: OutputCache) -> Iterator[tuple[RenderedSet, list[Output]]]:
        """Yield a model's cells, each with its data. Untimed ones share their passes."""
        if not self.plan.decodings:
            decoded = self._runner.decoded(name, self._tasks(name), stored)
            self._known[name] |= decoded
            for each, path in product(self._sets, (FREE, CONSTRAINED)):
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
        self._known[model] |= decoded
        return [task.output(model, path, decoded[task.key]) for task in tasks]

    def _served_format(self, name: str) -> CallFormat:
        order = self._runner.sources[name].settings.key_order()
        return replace(self._runner.formats[name], key_order=order, thought=None)

    def _decode_served(self, stored: OutputCache, name: str, tasks: list[Task]) -> list[Output]:
        """Decode only what the model's other cells have not, as when their settings differ."""
        known = self._known[name]
        tasks = [task if task.key in known else replace(task, only=CONSTRAINED) for task in tasks]
        if new := [task for task in tasks if task.key not in known]:
            known |= self._runner.decoded(name, new, stored, SERVED)
        return [task.output(name, CONSTRAINED, known[task.key]) for task in tasks]

    def _add_served(
        self,
        name: str,
        serving: Serving,
        decode: DecodeTasks,
        rendered: RenderedSet,
        cells: list[list[Output]],
    ) -> None:
        """Add the served cell. The main cell gets confidences too, if it has the served prompts."""
        limit = self.plan.max_new_tokens or min(
            MAX_NEW_TOKENS, rendered.settings.max_new_tokens or 0
        )
        call_format = self._served_format(name)
        tasks = [serving.task(example, call_format, limit) for example in rendered.data.examples]
        (main,) = (c for c in cells if (c[0].model, c[0].decoding) == (name, self._main))
        first = serving.guarded(tasks, serving.decoded(tasks, decode))
        if serving.calibration and [o.prompt_ids for o in main] == [o.prompt_ids for o in first]:
            pairs = zip(main, serving.guarded(tasks, main), strict=True)
            main[:] = [replace(own, confidence=each.confidence) for own, each in pairs]
        served = serving.with_second_tries(tasks, first, decode)
        cells.append([replace(each, decoding=SERVED, spent=None) for each in served])
