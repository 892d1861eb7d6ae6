"""Ask again with the validator's message, until the output is valid or the context is full."""

from feasible_mass.core.records import FREE, Output
from feasible_mass.evaluate.strategies.base import (
    Decode,
    Strategy,
    follow_up,
    reseeded,
)
from feasible_mass.evaluate.task import Task, with_history

_MOST_PROBLEM_CHARACTERS = 300  # a validator's message quotes the whole value


class Retry(Strategy):
    options = ("retries",)

    def outputs(self, decode: Decode) -> list[Output]:
        attempts: list[list[Output]] = [[] for _ in self.tasks]
        pending = dict(enumerate(self.tasks))
        for number in range(1, self.plan.retries + 2):
            outputs = decode(list(pending.values()), FREE) if pending else []
            for (at, task), output in zip(list(pending.items()), outputs, strict=True):
                attempts[at].append(output)
                del pending[at]
                judgement = task.judged(output).judgement
                if not judgement.valid and (problem := judgement.problem):
                    again = _with_error(task, output.output, problem[:_MOST_PROBLEM_CHARACTERS])
                    if self.runners[self.model].fits(self.model, again):
                        pending[at] = reseeded(again, f"retry {number}", task.temperature)
        return [with_history(own[-1], own[:-1], own) for own in attempts]


def _with_error(task: Task, output: str, problem: str) -> Task:
    wanted = "answer in the required form" if task.example.form else "tool call, and nothing else"
    return follow_up(task, output, f"That is not valid: {problem}. Write the corrected {wanted}.")
