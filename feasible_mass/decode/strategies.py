"""Ways to get an output. Each is decoded apart and never sees a reference, so it can be timed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from feasible_mass.decode import follow_ups
from feasible_mass.decode.cells import Task
from feasible_mass.decode.runner import Runner
from feasible_mass.decode.shots import choose_shots, with_shots
from feasible_mass.errors import InputError
from feasible_mass.records import CONSTRAINED, FREE, Example, Json, Output
from feasible_mass.report.progress import Progress
from feasible_mass.scoring.evaluation_set import EvaluationSet

DRAFT_TEMPERATURE = 0.8  # of the drafts after the first, which would otherwise equal it
_MOST_FRAME_TOKENS = 64  # around a draft in the prompt


@dataclass(frozen=True)
class Plan:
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

    def settings(self) -> Json:
        """Those that have an effect."""
        keys = ["whitespace"] * (self.whitespace != "fixed")
        keys += ["temperature"] * bool(self.temperature)
        keys += ["sampling_seed"] * bool(self.temperature or self.drafts > 1)
        keys += ["drafts", "formatter"] * ("dccd" in self.decodings)
        keys += ["retries"] * ("retry" in self.decodings)
        keys += ["shots"] * self.shows_shots
        named = {"decodings": list(self.decodings)} if self.decodings else {}
        return named | {key: value for key in keys if (value := vars(self)[key]) is not None}

    @property
    def shows_shots(self) -> bool:
        return any(name.startswith("few_shot") for name in self.decodings)


Decode = Callable[..., list[Output]]  # `Strategies._decode`, from its tasks on


class Strategies:
    """For one model on one data file."""

    def __init__(
        self,
        runner: Runner,
        formatter: Runner,
        model: str,
        tasks: list[Task],
        data: EvaluationSet,
        plan: Plan,
    ) -> None:
        self._model, self._formats_with = model, plan.formatter or model
        self._runner, self._formatter, self._tasks, self._plan = runner, formatter, tasks, plan
        self._shots = choose_shots(plan.shots_from, data, plan.shots) if plan.shows_shots else []
        self._with_shots = [
            replace(task, example=with_shots(task.example, self._shots))
            for task in tasks
            if self._shots
        ]
        runner.check_fit(model, self._with_shots)
        call_format = formatter.formats[self._formats_with]
        call_format = replace(call_format, bounded_whitespace=plan.whitespace == "bounded")
        self._to_format = [replace(task, call_format=call_format) for task in tasks]
        if "dccd" in plan.decodings:
            room = tasks[0].max_new_tokens + _MOST_FRAME_TOKENS
            formatter.check_fit(self._formats_with, self._to_format, room)
        if call_format.syntax != runner.formats[model].syntax and not tasks[0].example.form:
            raise InputError(
                f"{plan.formatter} writes calls in another syntax than the models that draft. "
                "Choose another --formatter."
            )

    def settings(self) -> Json:
        return {"shot_ids": [shot.id for shot in self._shots]} if self._shots else {}

    def outputs(self, decoding: str, progress: Progress) -> list[Output]:
        model = self._model
        decode = partial(self._decode, progress, decoding, model=model)
        strategies: dict[str, Callable[[], list[Output]]] = {
            FREE: partial(decode, self._tasks, FREE),
            CONSTRAINED: partial(decode, self._tasks, CONSTRAINED),
            "dccd": partial(self._draft_then_format, decode, self._formats_with),
            "retry": partial(self._retry, decode),
            "few_shot": partial(decode, self._with_shots, FREE),
            "few_shot_constrained": partial(decode, self._with_shots, CONSTRAINED),
            "prefill": partial(decode, [replace(t, prefilled=True) for t in self._tasks], FREE),
        }
        return [replace(each, model=model, decoding=decoding) for each in strategies[decoding]()]

    def _decode(
        self, progress: Progress, label: str, tasks: list[Task], path: str, model: str
    ) -> list[Output]:
        tasks = [replace(task, only=path) for task in tasks]
        runner, idle = self._runner, self._formatter
        if model not in runner.sources:
            runner, idle = idle, runner
        if idle is not runner:
            idle.unload()
        decoded = runner.decoded(model, tasks, progress, label)
        return [task.output(model, path, decoded[task.key]) for task in tasks]

    def _draft_then_format(self, decode: Decode, formatter: str) -> list[Output]:
        """Of several drafts, the one counts whose formatting pays the lowest tax."""
        temperature, rounds = self._plan.temperature or DRAFT_TEMPERATURE, [self._tasks]
        for number in range(1, self._plan.drafts):
            rounds.append([_redrawn(t, f"draft {number}", temperature) for t in self._tasks])
        drafts = list(zip(*(decode(tasks, FREE) for tasks in rounds), strict=True))
        asked = [
            _redrawn(follow_ups.with_draft(task, draft.output), "format", task.temperature)
            for task, own in zip(self._to_format, drafts, strict=True)
            for draft in own
        ]
        formatted, outputs = iter(decode(asked, CONSTRAINED, model=formatter)), []
        for own in drafts:
            pairs = [(draft, next(formatted)) for draft in own]
            draft, best = min(pairs, key=lambda pair: pair[1].tax or 0.0)
            outputs.append(_after([draft], best, [each for pair in pairs for each in pair]))
        return outputs

    def _retry(self, decode: Decode) -> list[Output]:
        """Only validity decides whether to ask again. A full context ends the asking."""
        attempts: list[list[Output]] = [[] for _ in self._tasks]
        pending = dict(enumerate(self._tasks))
        for number in range(1, self._plan.retries + 2):
            outputs = decode(list(pending.values()), FREE) if pending else []
            for (at, task), output in zip(list(pending.items()), outputs, strict=True):
                attempts[at].append(output)
                del pending[at]
                judgement = task.judged(output).judgement
                if not judgement.valid and (problem := judgement.problem):
                    again = follow_ups.with_error(task, output.output, problem)
                    if self._runner.fits(self._model, again):
                        pending[at] = _redrawn(again, f"retry {number}", task.temperature)
        return [_after(own[:-1], own[-1], own) for own in attempts]


def _redrawn(task: Task, name: str, temperature: float) -> Task:
    return replace(task, temperature=temperature, seed=f"{task.seed} {name}")


def _after(earlier: list[Output], final: Output, paid: list[Output]) -> Output:
    spent = Counter[str]()
    for output in paid:
        spent.update(output.spent)
    return replace(final, earlier_outputs=[each.output for each in earlier], spent=dict(spent))
