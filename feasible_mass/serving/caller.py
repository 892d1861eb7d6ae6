"""An adapter or a model, ready to call tools from Python."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from threading import Lock

from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, KeyOrder, ToolChoice
from feasible_mass.engine.grammars import Grammars
from feasible_mass.engine.loop import decode
from feasible_mass.engine.selection import engine_factory
from feasible_mass.evaluate.task import Task
from feasible_mass.models import hardware
from feasible_mass.models.call_formats import load_call_format
from feasible_mass.models.sources import find_model
from feasible_mass.models.weights import load_for_decoding
from feasible_mass.serving.reply import Reply, ToolOrFunction, prompt_of, reply_of


class ToolCaller:
    """Decodes greedily under the grammar, as `compare`'s constrained cell does.

    `model` is the folder or Hub id of an adapter, a checkpoint, an export or a chat model. An
    adapter gets the base that it was trained on, in 4 or 8 bits if it was. `key_order` is
    "schema" for a model that was trained here, and otherwise "any".
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        dtype: str = "float32",
        use_cpu: bool = False,
        key_order: KeyOrder | None = None,
    ) -> None:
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
    ) -> Reply:
        """Return the assistant's next turn. The two call settings default to the adapter's."""
        if not isinstance(max_new_tokens, Integral) or max_new_tokens < 1:
            raise InputError(f"max_new_tokens is {max_new_tokens}. Give a number above 0.")
        own = self._source.settings.call_rules
        rules = RequestedRules(tool_choice, parallel_tool_calls, own).resolve()
        with self._lock:
            example = prompt_of(messages, tools)
            self._format.notice_unlearned([example])
            job = Task(example, self._format, rules, max_new_tokens).job
            context = self._source.context_length
            if context and len(job.prompt_ids) + max_new_tokens > context:
                raise InputError(
                    f"a prompt of {len(job.prompt_ids)} tokens and {max_new_tokens} new ones "
                    f"exceed the model's context, {context}. Shorten it, or lower "
                    "max_new_tokens."
                )
            jobs = [replace(job, with_free_path=False)]
            try:
                ((_, decoded),) = decode(jobs, self._engine, self._grammars)
            except BaseException:  # its cache is half written
                self._engine = self._new_engine(1, 1)
                raise
            return reply_of(example, decoded.constrained, self._format, rules)
