"""An adapter or a model, ready to call tools from Python."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from threading import Lock

from feasible_mass.config.settings import BEAMS, Config
from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import CONSTRAINED, Json, KeyOrder, Output, ToolChoice
from feasible_mass.data.argument_names import check_names
from feasible_mass.data.catalogs import merged
from feasible_mass.engine.grammars import Grammars
from feasible_mass.engine.loop import decode
from feasible_mass.engine.selection import engine_factory
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.thresholds import Thresholds
from feasible_mass.grounding.sources import Grounding
from feasible_mass.models import hardware
from feasible_mass.models.call_formats import load_call_format
from feasible_mass.models.sources import find_model
from feasible_mass.models.weights import load_for_decoding
from feasible_mass.serving.reply import (
    Catalogs,
    Reply,
    ToolOrFunction,
    catalogs_of,
    prompt_of,
    reply_of,
)


class ToolCaller:
    """Decodes greedily under the grammar, as `compare`'s constrained cell does.

    `model` is the folder or Hub id of an adapter, a checkpoint, an export or a chat model. An
    adapter gets the base that it was trained on, in 4 or 8 bits if it was. `key_order` is
    "schema" for a model that was trained here, and otherwise "any". The other arguments are those
    of `compare`'s grounded cell.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        dtype: str = "float32",
        use_cpu: bool = False,
        key_order: KeyOrder | None = None,
        catalogs: Catalogs | None = None,
        copy_arguments: Sequence[str] = (),
        beams: int = BEAMS,
        nearness: float = 0.0,
        max_value_tax: float | None = None,
        max_span_tax: float | None = None,
    ) -> None:
        limits = {"max_value_tax": max_value_tax, "max_span_tax": max_span_tax}
        if "auto" in limits.values():
            raise InputError("`auto` is chosen by `compare`. Give the number that it printed.")
        search = {"copy_arguments": copy_arguments, "beams": beams, "nearness": nearness}
        self._config, self._catalogs = (
            Config.parse({}, None, search | limits),
            catalogs_of(catalogs),
        )
        self._thresholds = Thresholds(**self._config.model_dump(include={*limits}))
        device = hardware.best_device(use_cpu)
        dtype = hardware.weight_dtype(dtype, device)
        self._source = source = find_model(os.fspath(model))
        self._format = replace(
            load_call_format(source), key_order=source.settings.key_order(key_order)
        )
        self._grammars = Grammars(self._format, source.vocab_size)
        self._new_engine = engine_factory(load_for_decoding(source, dtype, device))
        self._engine = self._new_engine(1, 1)
        self._lock = Lock()  # the engine holds the cache of one request

    def __call__(
        self,
        messages: Sequence[Json],
        tools: Sequence[ToolOrFunction],
        *,
        tool_choice: ToolChoice | None = None,
        parallel_tool_calls: bool | None = None,
        max_new_tokens: int = 256,
        catalogs: Catalogs | None = None,
    ) -> Reply:
        """Return the assistant's next turn. The two call settings default to the adapter's.
        `catalogs` take the place of the caller's own, argument by argument."""
        if not isinstance(max_new_tokens, Integral) or max_new_tokens < 1:
            raise InputError(f"max_new_tokens is {max_new_tokens}. Give a number above 0.")
        own = self._source.settings.call_rules
        rules = RequestedRules(tool_choice, parallel_tool_calls, own).resolve()
        own_catalogs, config = catalogs_of(catalogs), self._config
        with self._lock:
            example = prompt_of(messages, tools, merged(self._catalogs, own_catalogs))
            check_names([], [replace(example, catalogs=own_catalogs)])
            check_names(config.copy_arguments, [example], refuses=False)  # its tools may be a few
            self._source.settings.notice_ungrounded([example])
            self._format.notice_unlearned([example])
            task = Task(example, self._format, rules, max_new_tokens, only=CONSTRAINED)
            if example.catalogs or config.copy_arguments:
                grounding = Grounding(example, config.copy_arguments, config.nearness)
                task = replace(task, grounding=grounding, beams=config.beams)
            context, length = self._source.context_length, len(task.job.prompt_ids)
            if context and length + max_new_tokens > context:
                raise InputError(
                    f"a prompt of {length} tokens and {max_new_tokens} new ones exceed the "
                    f"model's context, {context}. Shorten it, or lower max_new_tokens."
                )
            (output,) = self._thresholds.outputs([task], self._decode)
            return reply_of(example, output, self._format, rules)

    def _decode(self, tasks: list[Task]) -> list[Output]:
        try:
            decoded = dict(decode([task.job for task in tasks], self._engine, self._grammars))
        except BaseException:  # its cache is half written
            self._engine = self._new_engine(1, 1)
            raise
        return [task.output("", CONSTRAINED, decoded[task.job]) for task in tasks]
