"""What flows through the pipeline: Example -> Trace -> Sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
ToolChoice = Literal["required", "auto"]
FinishReason = Literal["stop", "length"]

FREE = "free"
CONSTRAINED = "constrained"


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json


@dataclass(frozen=True)
class Example:
    """One assistant turn to learn or predict, and everything that came before it."""

    id: str
    messages: list[Json]
    tools: list[Json]
    calls: list[Call]
    text: str = ""
    answers: list[Json] | None = None  # BFCL's alternatives; they bring BFCL's rules with them
    group: str | None = None
    source: str = field(default="", compare=False)  # file and line, for messages

    @property
    def schemas(self) -> dict[str, Json]:
        return {tool["function"]["name"]: tool["function"]["parameters"] for tool in self.tools}

    @property
    def cluster(self) -> str:
        """Examples of one tool succeed or fail together, so intervals treat them as a unit."""
        return self.group or " ".join(sorted({call.name for call in self.calls} or self.schemas))


@dataclass(frozen=True)
class CallRules:
    """What a turn may hold. One setting serves a whole data file, in every cell."""

    tool_choice: ToolChoice
    parallel_tool_calls: bool

    def allow(self, calls: list[Call]) -> bool:
        if not calls:
            return self.tool_choice == "auto"
        return len(calls) == 1 or self.parallel_tool_calls


@dataclass(frozen=True)
class Trace:
    """A path of tokens. Under a grammar it has log Z at each step, and the overridden steps."""

    token_ids: Sequence[int]
    finish_reason: FinishReason
    log_z: Sequence[float] | None = None
    overrides: Sequence[int] | None = None


@dataclass(frozen=True)
class Decoded:
    """All that one model yields for one prompt."""

    free: Trace
    constrained: Trace
    reference_log_z: Sequence[float] | None  # None without a reference that the grammar accepts


@dataclass(frozen=True)
class Output:
    """What one model wrote for one example, and whatever is known of how it got there."""

    model: str
    decoding: str
    output: str
    finish_reason: FinishReason = "stop"
    prompt_ids: Sequence[int] | None = None
    token_ids: Sequence[int] | None = None
    log_z: Sequence[float] | None = None
    overrides: Sequence[int] | None = None
    reference_ids: Sequence[int] | None = None
    reference_log_z: Sequence[float] | None = None


@dataclass(frozen=True)
class Judgement:
    valid: bool
    correct: bool  # of the strict parse; accuracy counts outputs that are also valid
    lenient_correct: bool
    called: bool
    problem: str | None = None  # why the output is invalid

    @property
    def accurate(self) -> bool:
        return self.valid and self.correct


@dataclass(frozen=True)
class Sample:
    example: Example
    output: Output
    judgement: Judgement
