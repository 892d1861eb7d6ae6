"""Prompts that show a model what it wrote before."""

from dataclasses import replace

from feasible_mass.decode.cells import Task
from feasible_mass.records import Json

_MOST_PROBLEM_CHARACTERS = 300  # a validator's message quotes the whole value


def with_draft(task: Task, draft: str) -> Task:
    wanted = "answer in the required form" if task.example.form else "reply, calling tools as shown"
    return _continued(task, draft, f"Use that draft to write your final {wanted}.")


def with_error(task: Task, output: str, problem: str) -> Task:
    wanted = "answer in the required form" if task.example.form else "tool call, and nothing else"
    problem = problem[:_MOST_PROBLEM_CHARACTERS]
    return _continued(task, output, f"That is not valid: {problem}. Write the corrected {wanted}.")


def _continued(task: Task, said: str, request: str) -> Task:
    turns: list[Json] = [
        {"role": role, "content": task.call_format.without_turn_markers(text)}
        for role, text in (("assistant", said), ("user", request))
    ]
    return replace(task, example=replace(task.example, messages=task.example.messages + turns))
