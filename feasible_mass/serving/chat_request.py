"""A chat completion request. What cannot be honoured is refused by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from feasible_mass.core.errors import InputError, abridged, located
from feasible_mass.core.records import AnswerForm, Json
from feasible_mass.data.embedded import check_is_text
from feasible_mass.data.parts import kind_of
from feasible_mass.data.request_settings import reply_schema
from feasible_mass.engine.top_k import TOP_K
from feasible_mass.grammar.answer_forms import checked_schema

# They say how a request is billed, cached or traced, and change no reply.
_WITHOUT_EFFECT = frozenset(
    """user metadata safety_identifier service_tier prediction prompt_cache_key
    prompt_cache_retention prompt_cache_options""".split()  # noqa: SIM905
)
_ONLY_AS: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "stop": ([], ""),
    "presence_penalty": (0,),
    "frequency_penalty": (0,),
    "logit_bias": ({},),
    "store": (False,),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    **dict.fromkeys(("audio", "verbosity", "web_search_options", "moderation"), ()),
    **dict.fromkeys(("functions", "function_call"), ()),
}
_REMEDIES = dict.fromkeys(("functions", "function_call"), "Use `tools` and `tool_choice`")
Count = Annotated[int, Field(gt=0)]


class ParameterError(InputError):
    def __init__(self, message: str, param: str | None = None, code: str = "invalid_value") -> None:
        super().__init__(message)
        self.param, self.code = param, code


@contextmanager
def about(param: str) -> Iterator[None]:
    """Name the parameter in any InputError raised inside."""
    try:
        yield
    except ParameterError:
        raise
    except InputError as error:
        raise ParameterError(str(error), param) from None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """OpenAI's parameters, and `catalogs`. One that is null counts as absent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str = ""
    messages: Any
    tools: Any = None
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    response_format: Json | None = None
    max_completion_tokens: Count | None = None
    max_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.0
    top_p: Annotated[float, Field(ge=0, le=1)] = 1.0
    seed: int | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=TOP_K)] = 0
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    catalogs: Any = None

    @classmethod
    def of(cls, body: Json) -> Self:
        given = {k: v for k, v in body.items() if v is not None and k not in _WITHOUT_EFFECT}
        for key in (key for key in given if key not in cls.model_fields):
            if key not in _ONLY_AS:
                near = get_close_matches(key, cls.model_fields, 1, 0.8)
                remedy = f"Did you mean `{near[0]}`?" if near else "Remove it."
                raise ParameterError(
                    f"`{abridged(key)}` is unknown. {remedy}", key, "unknown_parameter"
                )
            if given[key] not in _ONLY_AS[key]:
                message = f"`{key}` is not supported. {_REMEDIES.get(key, 'Remove it')}."
                raise ParameterError(message, key, "unsupported_parameter")
        try:
            request = cls.model_validate(given)
        except ValidationError as error:
            key, cause = str(error.errors()[0]["loc"][0]), error.errors()[0]["msg"]
            shown = abridged(repr(given[key]), 80) if key in given else "absent"
            raise ParameterError(f"`{key}` is {shown}. {cause}.", key) from None
        if request.top_logprobs and not request.logprobs:
            raise ParameterError(
                "`top_logprobs` needs `logprobs`. Set that to true.", "top_logprobs"
            )
        return request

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
