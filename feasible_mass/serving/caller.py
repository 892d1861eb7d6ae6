"""An adapter or a model, ready to call tools from Python."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, KeyOrder
from feasible_mass.data.findings import remarks_of_a_row
from feasible_mass.engine.scheduler import Ticket
from feasible_mass.evaluate.model_names import find_named
from feasible_mass.serving.catalogs import Catalogs, catalogs_of
from feasible_mass.serving.reply import Reply
from feasible_mass.serving.request import ChatRequest, ToolOrFunction, as_json, ignored_among
from feasible_mass.serving.served_model import ServedModel


class ToolCaller:
    """`feasible-mass serve` without HTTP. It decodes and withholds as the server does, and
    calls from several threads share their forward passes.

    `model` is the folder or Hub id of an adapter, a checkpoint, an export or a chat model. An
    adapter gets the base that it was trained on, in 4 or 8 bits if it was. The name may
    end in a precision, such as `:full`. The other arguments are `serve`'s flags, and default to
    what the adapter has stored.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        dtype: str | None = None,
        use_cpu: bool = False,
        key_order: KeyOrder | None = None,
        catalogs: Catalogs | None = None,
        copy_arguments: Sequence[str] | None = None,
        beams: int | None = None,
        nearness: float | None = None,
        max_value_tax: float | None = None,
        max_span_tax: float | None = None,
        call_syntax: str | None = None,
        thinking: bool | None = None,
        max_thought_tokens: int | None = None,
        min_confidence: float | None = None,
        withheld_reply: str | None = None,
        no_call_tools: Sequence[str] | None = None,
    ) -> None:
        if not (min_confidence is None or 0 <= min_confidence <= 1):
            raise InputError(f"min_confidence is {min_confidence}. Give a number from 0 to 1.")
        keys: Json = {"dtype": dtype, "use_cpu": bool(use_cpu), "key_order": key_order}
        keys |= {"copy_arguments": copy_arguments, "beams": beams, "nearness": nearness}
        keys |= {"max_value_tax": max_value_tax, "max_span_tax": max_span_tax}
        keys |= {"call_syntax": call_syntax, "thinking": thinking}
        keys |= {"max_thought_tokens": max_thought_tokens}
        keys |= {"withheld_reply": withheld_reply, "no_call_tools": no_call_tools}
        given = {key: value for key, value in keys.items() if value is not None}
        source = find_named(os.fspath(model), Config.of({"use_cpu": bool(use_cpu)}))
        self._model = ServedModel(source, given, catalogs, min_confidence).load()

    def __call__(
        self,
        messages: Sequence[Any],
        tools: Sequence[ToolOrFunction] | None = None,
        *,
        tool_choice: str | Json | None = None,
        parallel_tool_calls: bool | None = None,
        max_new_tokens: int | None = None,
        catalogs: Catalogs | None = None,
        **parameters: Any,
    ) -> Reply:
        """Return the assistant's next turn. `tool_choice` defaults to "auto", and
        `parallel_tool_calls` to the adapter's.
        `catalogs` take the place of the caller's own, argument by argument. `parameters` are
        OpenAI's others, such as `temperature` or `response_format`."""
        if max_new_tokens is not None:
            if not isinstance(max_new_tokens, Integral) or max_new_tokens < 1:
                raise InputError(f"max_new_tokens is {max_new_tokens}. Give a number above 0.")
            parameters["max_completion_tokens"] = int(max_new_tokens)
        parameters |= {"messages": as_json(messages), "tools": as_json(tools)}
        parameters["catalogs"] = catalogs_of(catalogs)
        parameters |= {"tool_choice": tool_choice, "parallel_tool_calls": parallel_tool_calls}
        with remarks_of_a_row() as remarks:
            turn = self._model.turn(request := ChatRequest.of(parameters))
        if request.stream or request.n > 1:
            key = "stream" if request.stream else "n"
            raise InputError(f"`{key}` needs the server. Remove it, or run `feasible-mass serve`.")
        return replace(self._model.answer(turn, Ticket()), ignored=ignored_among(remarks))
