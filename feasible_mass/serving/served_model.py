"""A loaded model that answers chat requests from any number of threads, in shared passes."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from secrets import token_hex

from feasible_mass.core.config import GROUNDED_OPTIONS, GROUNDING_KEYS, Config
from feasible_mass.core.errors import located
from feasible_mass.core.notices import notice
from feasible_mass.core.records import CONSTRAINED, Decoded, Example, Json, Output
from feasible_mass.data.argument_names import check_names
from feasible_mass.data.catalogs import merged, read_catalogs
from feasible_mass.engine import hardware
from feasible_mass.engine.call_formats import load_for_config
from feasible_mass.engine.job import Job
from feasible_mass.engine.scheduler import Scheduler, Ticket
from feasible_mass.engine.selection import engine_factory
from feasible_mass.engine.sources import ModelSource
from feasible_mass.engine.thinking import with_thoughts
from feasible_mass.engine.weights import cache_bytes_per_token, load_for_decoding
from feasible_mass.evaluate.task import Task
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.schema.simple import simplified_value
from feasible_mass.serving.chat_request import ChatRequest, ParameterError, about
from feasible_mass.serving.reply import (
    Catalogs,
    Reply,
    prompt_of,
    reply_of,
    unenforced_rules,
    within_form,
)
from feasible_mass.serving.served import MAX_NEW_TOKENS, Serving
from feasible_mass.serving.turn import Turn, read_choices
from feasible_mass.serving.watched_catalogs import WatchedCatalogs


class ServedModel:
    def __init__(
        self,
        source: ModelSource,
        keys: Json,
        catalogs: Catalogs | None = None,
        min_confidence: float | None = None,
    ) -> None:
        """Check all that needs no weights. `keys` are config keys that replace the model's own,
        and `catalogs` replace its files."""
        self.source = source
        self.serving = Serving.of(source, source.calibration(), keys, min_confidence)
        self._config = config = self.serving.config
        is_trainings = catalogs is None and "catalogs" not in keys
        place = f"the catalogues of {source.folder}, which --catalogs replaces"
        with located(place) if is_trainings else nullcontext():
            self._catalogs = WatchedCatalogs(config.catalogs if catalogs is None else catalogs)
        self._device = hardware.best_device(config.use_cpu)
        self._dtype = hardware.weight_dtype(config.dtype, self._device)
        self.call_format = load_for_config(
            source, config, bool(self._catalogs or config.copy_arguments)
        )
        self._notice_other_calibration()

    @property
    def settings(self) -> Json:
        """The call settings, and those of grounding that are not the defaults."""
        grounding = self._config.model_dump(include={*GROUNDING_KEYS}, exclude_defaults=True)
        return vars(self.serving.rules) | grounding

    def load(self) -> "ServedModel":
        # The decoder's thread switches an option of its tokenizer, so it has a copy.
        own_format = replace(self.call_format, tokenizer=deepcopy(self.call_format.tokenizer))
        self._grammars = Grammars(own_format, self.source.vocab_size)
        self.guards = self.serving.guards  # which may load an encoder
        model = load_for_decoding(self.source, self._dtype, self._device)
        new_engine = engine_factory(model, may_fuse=True)
        size, tokens = self._config.decode_batch_size, self._config.decode_batch_tokens
        if "decode_batch_tokens" not in self._config.model_fields_set:
            # With the prompts that are kept, the cache then takes at most half of what is free.
            tokens = min(
                tokens, hardware.free_bytes(self._device) // 3 // cache_bytes_per_token(model)
            )
        self.scheduler = Scheduler(partial(new_engine, size, tokens, tokens // 2), self._grammars)
        return self

    def turn(self, request: ChatRequest) -> Turn:
        example, guards = self._example(request), self.guards
        with about("tool_choice"):
            asked = request.tool_choice, request.parallel_tool_calls
            choices, rules = read_choices(
                *asked, self.serving.rules, example.tools, request.answer_form()
            )
        with about("messages"):
            task = self.serving.task(example, self.call_format, self._token_limit(request, example))
            task = replace(
                task,
                rules=rules,
                temperature=request.temperature,
                seed=token_hex() if request.seed is None else str(request.seed),
                only=CONSTRAINED,
                choices=choices,
                beams=task.beams if choices.tools else 0,
                top_p=request.top_p,
            )
        if task.beams:
            with about("catalogs"):
                self.call_format.check_can_ground()
        schema = choices.form.json_schema if choices.form else None
        may_change = (
            self.call_format.thought
            or unenforced_rules(choices.tools)
            or simplified_value(schema or {}).gaps
            or (task.beams and self._config.max_span_tax is not None)
        )
        if schema is None:
            is_replaced = guards.may_replace_a_reply(example, bool(choices.tools))
        else:
            is_replaced = bool(choices.tools) and guards.expects_a_call(example)
        is_withheld = guards.may_withhold_a_call(example, rules) or task.call_format.is_respelled(
            example
        )
        return Turn(task, choices, not (may_change or is_replaced), not (may_change or is_withheld))

    def answer(self, turn: Turn, ticket: Ticket) -> tuple[Reply, Output]:
        def in_turn(jobs: list[Job]) -> list[tuple[Job, Decoded]]:
            return [(job, self.scheduler.decode(job, ticket)) for job in jobs]

        def decode(tasks: list[Task]) -> list[Output]:
            decoded = dict(with_thoughts([task.job for task in tasks], in_turn))
            return [task.output("", CONSTRAINED, decoded[task.job]) for task in tasks]

        (output,) = self.serving.answers([task := turn.task], decode)
        syntax = self.call_format.syntax
        reply = reply_of(task.example_for(output), output, syntax, task.rules, turn.id)
        return within_form(reply, turn.choices.form), output

    def logprobs(self, output: Output, top: int) -> list[Json]:
        """Return OpenAI's entry for each token but the stop token, with no mask on its log p."""

        def entry(text: str, log_p: float, spelled: bytes) -> Json:
            return {"token": text, "logprob": max(log_p, -9999.0), "bytes": list(spelled)}

        entries, texts = [], self._grammars.tokens.texts
        steps = zip(output.token_ids or (), output.tokens or (), output.log_p or (), strict=True)
        for step, (token, text, log_p) in enumerate(steps):
            at = output.top_at(step)
            others = zip((output.top_tokens or ())[at], (output.top_log_p or ())[at], strict=True)
            best = [entry(each, p, each.encode()) for each, p in others][:top]
            if token not in self.call_format.stop_ids:
                entries.append(entry(text, log_p, texts[token]) | {"top_logprobs": best})
        return entries

    def _example(self, request: ChatRequest) -> Example:
        with about("catalogs"):
            own = read_catalogs({} if request.catalogs is None else request.catalogs)
        example = prompt_of(request.messages, request.tools, merged(self._catalogs.current(), own))
        example = replace(example, match_rules=self._config.match_rules)
        if example.tools:
            with about("catalogs"):
                check_names([], [replace(example, catalogs=own)])
            check_names(self._config.copy_arguments, [example], refuses=False)  # it may offer a few
            self.source.settings.notice_ungrounded([example])
            self.call_format.notice_unlearned([example])
        return example

    def _token_limit(self, request: ChatRequest, example: Example) -> int:
        asked = request.max_completion_tokens or request.max_tokens
        limit = asked or self._config.max_new_tokens or MAX_NEW_TOKENS
        if not (context := self.source.context_length):
            return limit
        if self.call_format.has_more_tokens(example, context):
            raise _too_long(f"over {context}", limit, context)
        thought = self.call_format.thought
        length = len(self.call_format.prompt_ids(example)) + (thought.max_tokens if thought else 0)
        if length + (asked or 1) > context:
            raise _too_long(str(length), limit, context)
        return min(limit, context - length)

    def _notice_other_calibration(self) -> None:
        if not (calibration := self.serving.calibration):
            return
        fitted = Config.parse({}, None, calibration.settings).grounded_options
        now = self._config.grounded_options
        is_grounded = bool(self._catalogs or self._config.copy_arguments)
        changed = [key for key in GROUNDED_OPTIONS if is_grounded and now[key] != fitted[key]]
        if self._catalogs and not calibration.settings:
            changed.append("catalogs")
        if changed:
            notice(
                f"The confidence was calibrated with other values of {', '.join(changed)}, so it "
                "may be off. Run `compare` with these, and with --calibrate and --dev_data."
            )


def _too_long(length: str, limit: int, context: int) -> ParameterError:
    return ParameterError(
        f"a prompt of {length} tokens and {limit} new ones exceed the model's context, {context}. "
        "Shorten it, or ask for fewer.",
        "messages",
        "context_length_exceeded",
    )
