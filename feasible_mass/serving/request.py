"""Reads a chat completion request.

A client cannot change what its framework sends, so a parameter is refused only if the answer would
be wrong without it. One that merely tunes another model is ignored, and the reply names it.
"""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import islice
from math import inf
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from transformers.utils import DocstringParsingException, TypeHintParsingException, get_json_schema

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import InputError, abridged, first_line, located, notice_once
from feasible_mass.core.records import AnswerForm, Example, Json, Tool
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.data.chat import choosable_tools, read_prompt, reply_schema
from feasible_mass.data.checks import GrammarGapCheck
from feasible_mass.data.findings import Remark, remark
from feasible_mass.data.json_records import check_is_text
from feasible_mass.data.parts import kind_of
from feasible_mass.data.tools import read_tools
from feasible_mass.engine.choice import TOP_K
from feasible_mass.evaluate.task import Choices, Task
from feasible_mass.grammar.answer_forms import checked_schema
from feasible_mass.grammar.grammars import check_schemas_compile
from feasible_mass.grammar.grounding.arguments import unshadowed
from feasible_mass.serving.errors import ApiError, about
from feasible_mass.serving.history import mended, only_functions
from feasible_mass.serving.reply import new_turn_id

# They say how a request is billed, cached or traced, and change no reply.
_WITHOUT_EFFECT = frozenset(
    """user metadata safety_identifier service_tier prediction prompt_cache_key store
    storage_routing prompt_cache_retention prompt_cache_options""".split()  # noqa: SIM905
)
# These values change nothing.
_NEUTRAL: Json = {
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), 0),
    **dict.fromkeys(("repetition_penalty", "repeat_penalty"), 1),
    **{"logit_bias": {}, "modalities": ["text"]},
    **{"continue_final_message": False, "add_generation_prompt": True},
}
_USE_A_SCHEMA = "Use `response_format`"
# With another value, these ask for an answer that this server cannot give.
_REFUSED = {
    **dict.fromkeys(("logit_bias", "modalities", "audio", "web_search_options"), "Remove it"),
    **dict.fromkeys(("continue_final_message", "add_generation_prompt"), "Remove it"),
    **dict.fromkeys(("moderation", "chat_template", "documents"), "Remove it"),
    **dict.fromkeys(("grammar", "json_schema", "structured_outputs"), _USE_A_SCHEMA),
    **dict.fromkeys(("guided_json", "guided_regex", "guided_choice"), _USE_A_SCHEMA),
    **dict.fromkeys(("guided_grammar", "format"), _USE_A_SCHEMA),
    **dict.fromkeys(("functions", "function_call"), "Use `tools` and `tool_choice`"),
}
_MOST_CHOICES, _MOST_STOPS, _MOST_IGNORED = 16, 64, 32
Share = Annotated[float, Field(ge=0, le=1)]
TokenLimit = Annotated[int, Field(gt=0)] | Literal[-1, -2]  # llama.cpp's and Ollama's "no limit"
StopTexts = Annotated[
    list[Annotated[str, Field(max_length=1000)]],
    Field(max_length=_MOST_STOPS),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
    AfterValidator(lambda texts: list(filter(None, texts))),
]
ToolOrFunction = Json | Callable[..., Any]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """OpenAI's parameters, three of vLLM's, and `catalogs`. One that is null counts as absent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str = ""
    messages: Any
    tools: Any = None
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    response_format: Json | None = None
    max_completion_tokens: TokenLimit | None = None
    max_tokens: TokenLimit | None = None
    stop: StopTexts = []
    n: Annotated[int, Field(ge=1, le=_MOST_CHOICES)] = 1
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.0
    top_p: Share = 1.0
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] = 0
    min_p: Share = 0.0
    chat_template_kwargs: Json = {}
    reasoning_effort: str | None = None
    seed: int | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0)] = 0  # at most `TOP_K` are given
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    catalogs: Any = None

    @classmethod
    def of(cls, body: Json) -> Self:
        given = {k: v for k, v in body.items() if v is not None and k not in _WITHOUT_EFFECT}
        for key in (key for key in given if key not in cls.model_fields):
            if given[key] == _NEUTRAL.get(key):
                continue
            if key in _REFUSED:
                message = f"`{key}` is not supported. {_REFUSED[key]}."
                raise ApiError(message, key, "unsupported_parameter")
            if near := get_close_matches(key, cls.model_fields.keys() - given.keys(), 1, 0.9):
                message = f"`{abridged(key)}` is unknown. Did you mean `{near[0]}`?"
                raise ApiError(message, key, "unknown_parameter")
            remark(f"the parameter `{abridged(key, 60)}`")
        try:
            request = cls.model_validate(given)
        except ValidationError as error:
            key, cause = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            shown = abridged(repr(given[key]), 80) if key in given else "absent"
            raise ApiError(f"`{key}` is {shown}. {cause}.", key) from None
        if request.top_logprobs and not request.logprobs:
            raise ApiError("`top_logprobs` needs `logprobs`. Set that to true.", "top_logprobs")
        if request.top_logprobs > TOP_K:
            remark(f"`top_logprobs` beyond the first {TOP_K}")
        return request

    @property
    def token_limit(self) -> float | None:
        given = self.max_completion_tokens or self.max_tokens
        return inf if given and given < 0 else given

    def answer_form(self) -> AnswerForm | None:
        if not self.response_format or (kind := kind_of(self.response_format)) == "text":
            return None
        with about("response_format"):
            if kind not in ("json_schema", "json_object"):
                raise InputError("the `type` of `response_format` is unknown. Use json_schema.")
            if not (schema := reply_schema({"response_format": self.response_format})):
                raise InputError(
                    "`response_format` holds no schema. Put one in `json_schema.schema`."
                )
            check_is_text(schema)
            with located("`response_format`"):
                return AnswerForm(checked_schema(schema))


def read_body(raw: bytes) -> Json:
    try:
        body = strict_json.loads(raw.decode(json.detect_encoding(raw)))
    except ValueError as error:
        raise ApiError(f"the body is not JSON ({first_line(error)}). Send an object.") from None
    if not isinstance(body, dict):
        raise ApiError("the body must be a JSON object with `messages`.")
    return body


def as_json(value: Any) -> Any:
    """Turn a Python caller's messages or tools into what a client would send. An SDK's object
    becomes a dict, and a function the schema that `transformers` gives it."""

    def dumped(each: object) -> Any:
        if isinstance(each, BaseModel):
            return each.model_dump(mode="json", exclude_none=True, warnings=False)
        if callable(each):
            return get_json_schema(each)
        raise TypeError(f"it holds a {type(each).__name__}")

    try:
        return json.loads(json.dumps(value, default=dumped))
    except (DocstringParsingException, TypeHintParsingException) as error:
        raise InputError(f"{error} Add that to the function, or pass its schema.") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"the messages or tools are not JSON ({error}). Pass dicts.") from None


def prompt_of(messages: Any, tools: Any, catalogs: dict[str, Catalog] | None = None) -> Example:
    """Read a request's messages and tools as an example with no reference."""
    with about("tools"):
        tools = only_functions(tools)
        for reason in unenforced_rules(read_tools(tools)):
            notice_once(f"The grammar cannot enforce this rule: {reason}")
    with about("messages"):
        example = read_prompt({"messages": mended(messages), "tools": tools}, "the request")
    return replace(example, catalogs=unshadowed(catalogs or {}, example.schemas))


@cached_by_value(256)
def unenforced_rules(tools: list[Tool]) -> list[str]:
    """Return the tools' rules that the grammar lacks. Refuse a schema that does not compile."""
    example = Example("", [], tools, [], source="the request")
    check_schemas_compile([example])
    return [finding.reason for finding in GrammarGapCheck().findings(example)]


def read_choices(
    request: ChatRequest, own: CallRules, tools: list[Tool]
) -> tuple[Choices, CallRules]:
    """Return what the request allows in its turn. `own` are the server's rules."""
    choice, parallel, form = request.tool_choice, request.parallel_tool_calls, request.answer_form()
    kind = choice if choice is None or isinstance(choice, str) else kind_of(choice)
    if kind not in (None, "none", "auto", "required") and not (
        isinstance(choice, dict) and kind in ("function", "allowed_tools")
    ):
        raise InputError(
            f"tool_choice is {abridged(repr(choice), 80)}. Give 'required' or 'auto', 'none', or "
            '{"type": "function", "function": {"name": ...}}.'
        )
    if not tools and kind not in (None, "none", "auto"):
        raise InputError("no tools are offered, and `tool_choice` asks for a call. Pass some.")
    if kind == "none" or not tools:
        return Choices([], form or (None if tools else AnswerForm())), CallRules("auto")
    if isinstance(choice, dict):
        tools = choosable_tools({"tool_choice": choice}, tools)
        allowed = choice.get("allowed_tools")
        mode = (allowed if isinstance(allowed, dict) else choice).get("mode", "auto")
        choice, parallel = ("required", False) if kind == "function" else (mode, parallel)
    if form and choice is None:  # a client that gives a reply's form expects replies
        choice = "auto"
    rules = RequestedRules(choice, parallel, own).resolve()
    return Choices(tools, form if rules.tool_choice == "auto" else None), rules


@dataclass(frozen=True)
class Turn:
    """A request that is ready to be decoded."""

    request: ChatRequest
    task: Task
    form: AnswerForm | None  # that a reply must have
    streams_text: bool  # while it is decoded, since no guard can replace it later
    streams_calls: bool
    id: str = field(default_factory=new_turn_id)

    def samples(self) -> Iterator[Self]:
        """Yield a turn for each of the `n` choices."""
        yield self
        for number in range(1, self.request.n):
            task = replace(self.task, seed=f"{self.task.seed}/{number}")
            yield replace(self, task=task, id=new_turn_id())


def ignored_among(remarks: Collection[Remark]) -> list[str]:
    """Return what was not read of a request, and say so in the server's output too."""
    for kind, text in islice(remarks, _MOST_IGNORED):
        remark(text, kind)
    return [text for kind, text in remarks if kind == "not_read"][:_MOST_IGNORED]
