"""What a decoding strategy is. Each is decoded apart and sees no reference, so it can be timed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Protocol

from feasible_mass.core.records import Example, Message, Output
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.task import Task

if TYPE_CHECKING:
    from feasible_mass.evaluate.plan import DecodingPlan


class Decode(Protocol):
    def __call__(self, tasks: list[Task], path: str, model: str = ...) -> list[Output]:
        """Decode the tasks along one path, `FREE` or `CONSTRAINED`, or reuse stored outputs."""


@dataclass
class Strategy(ABC):
    """One way to get outputs, for one model on one data file."""

    masked: ClassVar[bool] = False  # its outputs follow the grammar, and so have a tax
    options: ClassVar[tuple[str, ...]] = ()  # the fields of the plan that only it reads

    model: str
    tasks: list[Task]
    shots: list[Example]
    plan: "DecodingPlan"
    runners: dict[str, Runner]  # by the name of a model, or of the formatter
    development: list[Task] = field(default_factory=list)  # to choose thresholds on
    chosen: dict[str, float | None] = field(default_factory=dict)  # those that it chose

    def check(self) -> None:  # noqa: B027
        """Refuse what cannot work. It is called before any weights load."""

    @abstractmethod
    def outputs(self, decode: Decode) -> list[Output]:
        """Return an output for each task."""


def follow_up(task: Task, said: str, request: str) -> Task:
    """Return the task with two more turns: what the model said, and a new request."""
    turns = [Message(role="assistant", content=said), Message(role="user", content=request)]
    return replace(task, example=replace(task.example, messages=task.example.messages + turns))


def reseeded(task: Task, name: str, temperature: float) -> Task:
    return replace(task, temperature=temperature, seed=f"{task.seed} {name}")
