"""What flows through the pipeline: Example -> Trace -> Sample."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

from pydantic import Field

from feasible_mass.core.catalog import Catalog

Json = dict[str, Any]  # an object of any shape, such as a call's arguments or a row of a log
Schema = dict[str, Any]  # a JSON Schema
LogP = Annotated[float, Field(le=0, strict=True)]  # checked where a file is read
ToolChoice = Literal["required", "auto"]
KeyOrder = Literal["schema", "any"]
FinishReason = Literal["stop", "length"]
ErrorKind = Literal[
    "no_parse",
    "cut",
    "wrong_tool",
    "call_count",
    "missing_argument",
    "extra_argument",
    "wrong_argument",
    "no_prediction",
    "wrong_answer",
    "bad_reply",
    "false_statement",
    "wrong_reply",
    "wrong_question",
    "abstained",
]
SplitName = Literal["train", "dev", "test"]
Kind = Literal["call", "no_call", "after_result"]
Withheld = Literal[
    "doubt",
    "invented_value",
    "overridden_value",
    "not_in_catalog",
    "invalid_call",
    "repeated_call",
    "after_result",
    "garbled_call",
    "false_statement",
    "partial_call",
]

FREE = "free"
CONSTRAINED = "constrained"
GROUNDED, SNAP = "grounded", "snap"
SERVED = "served"  # the cell of what a server returns: ours with no flags, or one behind a URL
SPENT = ("prompt_tokens", "new_tokens", "seconds")


class Function(TypedDict):
    name: str
    description: NotRequired[str]
    parameters: Schema


class Tool(TypedDict):
    type: str
    function: Function


class FunctionCall(TypedDict):
    name: str
    arguments: Json


class ToolCall(TypedDict):
    id: NotRequired[str]
    type: str
    function: FunctionCall


class Message(TypedDict):
    """A message in the form that chat templates take."""

    role: str
    content: str
    name: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    weight: NotRequired[int]  # 0 marks an assistant turn that is not to be learned or scored


def main_decoding(decodings: Collection[str]) -> str | None:
    """Return the decoding that is the constrained half of the 2×2."""
    return next((each for each in (GROUNDED, CONSTRAINED) if each in decodings), None)


def schemas_of(tools: Iterable[Tool]) -> dict[str, Schema]:
    """Return each tool's schema by the tool's name."""
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json


class MatchRules(NamedTuple):
    """The arguments whose strings are not compared exactly, each as `path` or `tool.path`, and the
    tools that are scored as no call."""

    free_text: tuple[str, ...] = ()
    caseless: tuple[str, ...] = ()
    no_call: tuple[str, ...] = ()

    def acts(self, calls: Iterable[Call]) -> bool:
        """Return whether any of the calls counts as a call."""
        return any(call.name not in self.no_call for call in calls)


@dataclass(frozen=True)
class AnswerForm:
    """The form of an answer that is not a call. With none of the three grammars, it is any text."""

    json_schema: Schema | None = None
    regex: str | None = None
    ebnf: str | None = None
    answer_field: str | None = None  # in JSON: keys and indices, joined by dots
    answer_pattern: str | None = None  # in a text: its last match, or that one's first group


@dataclass(frozen=True)
class Example:
    """One assistant turn to learn or predict, and everything that came before it."""

    id: str
    messages: list[Message]
    tools: list[Tool]
    calls: list[Call]
    text: str = ""
    answers: list[Json] | None = None  # BFCL's accepted answers, which are matched by BFCL's rules
    group: str | None = None
    source: str = field(default="", compare=False)  # file and line, for messages
    has_reference: bool = True  # if false, `calls` and `text` mean nothing
    match_rules: MatchRules = field(default_factory=MatchRules)
    synthetic: bool = False
    form: AnswerForm | None = None  # with one, there are no tools and `text` is the reference
    catalogs: dict[str, Catalog] = field(default_factory=dict, compare=False)  # by `tool.path`
    absent: list[Call] = field(
        default_factory=list
    )  # the reference, if it names what a catalogue lacks
    labelled_by: str | None = None  # the model that wrote the reference
    written_by: str | None = None  # the model that wrote the user's words, or their template
    split: SplitName | None = field(default=None, compare=False)  # if its row says

    def without_reference(self) -> "Example":
        return replace(self, calls=[], text="", answers=None, has_reference=False)

    @property
    def has_structured_reference(self) -> bool:
        return bool(self.calls or (self.form and self.has_reference))

    @property
    def kind(self) -> Kind:
        """What the reference is: a call, a reply to the user, or a reply to a tool's result."""
        if self.match_rules.acts(self.calls) or self.answers:
            return "call"
        return "after_result" if self.follows_a_result else "no_call"

    @property
    def turn(self) -> int:
        """Which of the assistant's turns this is, from 1. A greeting that opens the conversation
        is none."""
        spoken = [m["role"] for m in self.messages if m["role"] != "system"]
        return 1 + spoken[1:].count("assistant")

    @property
    def follows_a_result(self) -> bool:
        return self.last_speaker == "tool"

    @property
    def last_speaker(self) -> str | None:
        """The role of the last message that is not the system's."""
        return next((m["role"] for m in reversed(self.messages) if m["role"] != "system"), None)

    def earlier_calls(self, in_this_turn: bool = False) -> list[Call]:
        """Return the conversation's calls, or only those since the user last spoke."""
        calls: list[Call] = []
        for message in self.messages:
            if in_this_turn and message["role"] == "user":
                calls.clear()
            calls += (Call(**each["function"]) for each in message.get("tool_calls", ()))
        return calls

    @property
    def schemas(self) -> dict[str, Schema]:
        return schemas_of(self.tools)

    @property
    def turns(self) -> list[tuple[str, str, list[FunctionCall]]]:
        """Each message as (role, text, calls). It leaves out the ids, which no prompt shows."""
        return [
            (m["role"], m["content"], [call["function"] for call in m.get("tool_calls", [])])
            for m in self.messages
        ]

    @property
    def cluster(self) -> str:
        """Examples of one tool succeed or fail together, so intervals treat them as a unit."""
        tools = {call.name for call in self.calls} or self.schemas
        return self.group or (self.id if self.form else " ".join(sorted(tools)))


@dataclass(frozen=True)
class Quantization:
    bits: int
    kind: str = "int8"
    nested: bool = False


@dataclass(frozen=True)
class Trace:
    """A path of tokens. Under a grammar it has log Z at each step, and the overridden steps."""

    token_ids: Sequence[int]
    finish_reason: FinishReason
    log_z: Sequence[float] | None = None
    overrides: Sequence[int] | None = None
    log_p: Sequence[float] | None = None  # of each token, with no mask
    top_ids: Sequence[int] | None = None  # the top-k tokens, as many for each step in turn
    top_log_p: Sequence[float] | None = None
    top_allowed: Sequence[int] | None = None


@dataclass(frozen=True)
class Decoded:
    """Everything that one model decoded for one prompt."""

    free: Trace
    constrained: Trace
    reference_log_z: Sequence[float] | None  # None without a reference that the grammar accepts
    seconds: float = field(default=0.0, compare=False)  # its share of the forward passes' time
    candidates: list[dict[str, LogP]] | None = None  # for each value that was searched for
    thought_ids: Sequence[int] | None = None  # which stand between the prompt and the paths


@dataclass(frozen=True)
class Candidate:
    """What a value might have been, with the model's own probability of writing it."""

    value: str | int
    probability: float


@dataclass(frozen=True)
class GroundedValue:
    """A value that comes from a catalogue, or is a span of the conversation."""

    argument: str  # as `tool.path`
    written: str
    source: Literal["catalog", "span"]
    matches: tuple[str | int, ...]  # the values that it stands for. Several, if it is ambiguous
    tax: float | None = None  # −log Z of the whole value
    log_p: float | None = None
    candidates: tuple[Candidate, ...] = ()  # what the search found, the most probable first
    distance: float | None = None  # under `snap`, to the nearest name


@dataclass(frozen=True)
class Output:
    """What one model wrote for one example, and whatever is known of how it got there."""

    model: str
    decoding: str
    output: str
    finish_reason: FinishReason = "stop"
    prompt_ids: Sequence[int] | None = None
    token_ids: Sequence[int] | None = None
    log_z: Sequence[LogP] | None = None
    overrides: Sequence[int] | None = None
    reference_ids: Sequence[int] | None = None
    reference_log_z: Sequence[LogP] | None = None
    tokens: Sequence[str] | None = None
    log_p: Sequence[LogP] | None = None
    top_tokens: Sequence[str] | None = None
    top_log_p: Sequence[LogP] | None = None
    top_allowed: Sequence[int] | None = None
    earlier_outputs: Sequence[str] | None = None  # the draft, or the tries that were invalid
    spent: dict[str, int | float] | None = None  # by the names in `SPENT`, if it was timed
    syntax: str | None = None  # of its calls, where the run's models may differ in it
    text_unknown: bool = False  # a prediction that says "no calls", and gives no text
    values: Sequence[GroundedValue] | None = None
    abstained: bool = False  # `output` is withheld, so no call is made
    confidence: float | None = None  # the estimated chance that it is right
    thought: str | None = None  # what it thought first. `prompt_ids` end with it
    scope: float | None = None  # the scope classifier's chance that these tools, or none, are due
    withheld: Withheld | None = None  # why it is withheld, or would be without `required`
    candidate: Json | None = None  # the withheld call's `name` and `arguments`
    reply: str | None = None  # what is said in place of `output`
    respelled: bool = False  # it follows a learned schema that the request spells differently

    @property
    def tax(self) -> float | None:
        return abs(sum(self.log_z)) if self.log_z else None

    def top_at(self, step: int) -> slice:
        """Return where a step lies in the `top_` lists."""
        k = len(self.top_tokens or ()) // len(self.tokens or [""])
        return slice(step * k, (step + 1) * k)


@dataclass(frozen=True)
class Judgement:
    valid: bool
    correct: bool | None  # of the strict parse. None without a reference
    lenient_correct: bool | None
    called: bool
    problem: str | None = None  # why the output is invalid, or is not a proper reply
    error_kind: ErrorKind | None = None

    @property
    def accurate(self) -> bool:
        return self.valid and bool(self.correct)


@dataclass(frozen=True)
class Sample:
    example: Example
    output: Output
    judgement: Judgement
