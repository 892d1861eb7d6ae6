"""Gives an untuned base the strongest of a few prompts and key orders, so that tuning is not
credited with what a better prompt would do. The choice never sees the evaluation data."""

import random
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.records import CONSTRAINED, GROUNDED, Example, KeyOrder
from feasible_mass.data.checks import reference_problem, user_texts
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.data.load import Loader
from feasible_mass.engine.sources import ModelSource
from feasible_mass.evaluate.comparison import Comparison
from feasible_mass.evaluate.model_names import without_shots
from feasible_mass.evaluate.plan import DecodingPlan
from feasible_mass.evaluate.render import RenderedSet
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.runs.cache import OutputCache
from feasible_mass.evaluate.shots import choose_shots, with_shots
from feasible_mass.evaluate.task import Task, grounding_of
from feasible_mass.evaluate.training_data import training_examples
from feasible_mass.grammar.grammars import check_schemas_compile

_TRIALS, _FEWEST_TRIALS, _MOST_SHOTS = 36, 10, 32


class BasePrompt(NamedTuple):
    shots: int
    key_order: KeyOrder
    trials: int  # the development examples that chose it


def with_fair_bases(comparison: Comparison, cache: OutputCache | None) -> Comparison:
    """Return the comparison with the best prompt for each untuned model whose adapter is in it.
    Every process calls this. The first one, which has the `cache`, chooses for all."""
    runner, plan = comparison.runner, comparison.plan
    tuned = {s.merged_from or s.base: s for s in runner.sources.values() if s.settings.is_tuned}
    if any(each.examples[0].form for each in comparison.data):
        return comparison
    for name, source in runner.sources.items():
        if source.base not in tuned or source.adapter or source.is_trained_here:
            continue
        search = _PromptSearch(name, tuned[source.base], runner, comparison.sets, comparison.plan)
        if found := runner.queue.agreed(search.choose(cache) if cache else None):
            shots, order, trials = BasePrompt(*found)
            runner.formats[name] = replace(runner.formats[name], key_order=order)
            plan = replace(plan, chosen_on=plan.chosen_on | {name: trials})
            if shots:
                counts = plan.model_shots | {name: shots}
                plan = replace(plan, model_shots=counts, shots_from=search.pool)
    return replace(comparison, plan=plan) if plan.chosen_on else comparison


@dataclass(frozen=True)
class _PromptSearch:
    name: str
    tuned: ModelSource  # its training data gives the shots and the development examples
    runner: Runner
    sets: list[RenderedSet]
    plan: DecodingPlan

    def choose(self, cache: OutputCache) -> BasePrompt | None:
        """Choose the shots, and then the key order. A tie goes to fewer shots, and to the
        schema's order if there are any, since shots are written in it."""
        own_order = self.runner.formats[self.name].key_order
        orders: list[KeyOrder] = [own_order] if self.plan.config.key_order else ["any", "schema"]
        if len(orders) == 1 and not self._chooses_shots:
            return None
        shots = self._shots()
        if len(orders) * len(shots) == 1 or len(trials := self._trials(shots)) < _FEWEST_TRIALS:
            return None
        scores: dict[tuple[int, KeyOrder], int] = {}

        def score(count: int, order: KeyOrder) -> int:
            if (count, order) not in scores:
                tasks = [self._task(each, shots[count], order) for each in trials]
                label = f"with {count} shots, in {order} order, on development examples"
                decoded = self.runner.decoded(self.name, tasks, cache, label)
                outputs = (t.judged(t.output("", CONSTRAINED, decoded[t.key])) for t in tasks)
                scores[count, order] = sum(each.judgement.accurate for each in outputs)
            return scores[count, order]

        count = max(shots, key=lambda each: score(each, orders[-1]))
        preferred = orders[::-1] if count else orders
        return BasePrompt(count, max(preferred, key=lambda order: score(count, order)), len(trials))

    @cached_property
    def pool(self) -> list[Example]:
        if self.plan.shots_from:
            return list(self.plan.shots_from)
        try:
            return training_examples(self.tuned, self.plan.config)
        except InputError as error:
            notice(
                f"{self.name} keeps its plain prompt, which may understate it, since the training "
                f"data cannot be read: {error} Pass it as --shots_from."
            )
        return []

    @property
    def _chooses_shots(self) -> bool:
        """Examples of other tools teach little, so only a specialist's base gets any."""
        is_given = without_shots(self.name)[0] != self.name or "shots" in self.plan.options
        return bool(self.tuned.settings.learned_tools) and not is_given

    @property
    def _data(self) -> EvaluationSet:
        return self.sets[0].data

    def _shots(self) -> dict[int, list[Example]]:
        """Return each number of shots that fits every file, with the first file's shots."""
        if not self._chooses_shots:
            count = self.plan.model_shots.get(self.name, 0)
            return {count: choose_shots(self.pool, self._data, count) if count else []}
        kinds = {call.name for each in self.pool for call in each.calls[:1]}
        has_replies = any(not e.calls and e.has_reference for e in self.pool)
        each_once = len(kinds) + (has_replies and self._data.rules.tool_choice == "auto")
        found: dict[int, list[Example]] = {0: []}
        for count in sorted({min(n * each_once, _MOST_SHOTS) for n in (1, 2)} - {0}):
            with suppress(InputError):  # too few examples suit, or the context is too short
                drawn = [choose_shots(self.pool, each.data, count) for each in self.sets]
                for each, own in zip(self.sets, drawn, strict=True):
                    longest = max(each.tasks[self.name], key=lambda task: len(task.job.prompt_ids))
                    shown = longest.showing(with_shots(longest.example, own))
                    self.runner.check_fit(self.name, [shown])
                found[count] = drawn[0]
        return found

    def _trials(self, shots: dict[int, list[Example]]) -> list[Example]:
        """Return development examples in which a call is due. Those decide the verdict, and a
        prompt under which a model never calls would win on the others."""
        config = self.plan.config
        examples = Loader.of(config, "dev").examples_of_each(config.dev_data) or self.pool
        used = [e for each in self.sets for e in each.data.eligible]
        used += (shot for own in shots.values() for shot in own)
        seen, trials = {tuple(user_texts(each)) for each in used}, list[Example]()
        for example in random.Random(0).sample(examples, len(examples)):
            is_due = example.kind == "call" and self._data.rules.allow(example)
            if is_due and tuple(user_texts(example)) not in seen and not reference_problem(example):
                with suppress(InputError):  # its schema or its length rules it out
                    check_schemas_compile([example])
                    self.runner.check_fit(
                        self.name, [self._task(example, shots[max(shots)], "any")]
                    )
                    trials.append(example)
                    seen.add(tuple(user_texts(example)))
            if len(trials) == _TRIALS:
                break
        return trials

    def _task(self, example: Example, shots: list[Example], order: KeyOrder) -> Task:
        like, plan = self.sets[0].tasks[self.name][0], self.plan
        return replace(
            like,
            example=with_shots(example, shots),
            call_format=replace(like.call_format, key_order=order),
            only=CONSTRAINED,
            grounding=grounding_of(example, plan.config),
            is_grounded=GROUNDED in plan.decodings,
        )
