"""A loaded model that answers chat requests from any number of threads, in shared passes."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from secrets import token_hex

from feasible_mass.core.config import GROUNDED_OPTIONS, GROUNDING_KEYS, Config
from feasible_mass.core.errors import located, notice
from feasible_mass.core.records import CONSTRAINED, AnswerForm, Decoded, Example, Json, Output
from feasible_mass.data.catalogs import merged, read_catalogs
from feasible_mass.data.tools import check_names
from feasible_mass.engine import hardware
from feasible_mass.engine.call_formats import load_for_config
from feasible_mass.engine.engines import engine_factory
from feasible_mass.engine.job import Job
from feasible_mass.engine.loop import with_thoughts
from feasible_mass.engine.scheduler import Scheduler, Ticket
from feasible_mass.engine.sources import ModelSource
from feasible_mass.engine.weights import cache_bytes_per_token, load_for_decoding
from feasible_mass.evaluate.task import Task
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.schema.simple import simplified_value
from feasible_mass.serving.catalogs import Catalogs, WatchedCatalogs
from feasible_mass.serving.errors import ApiError, about
from feasible_mass.serving.policy import MAX_NEW_TOKENS, ServingPolicy, calibration_of
from feasible_mass.serving.reply import Reply, reply_of
from feasible_mass.serving.request import (
    ChatRequest,
    Turn,
    prompt_of,
    read_choices,
    unenforced_rules,
)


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
        self.policy = ServingPolicy.of(source, calibration_of(source), keys, min_confidence)
        self._config = config = self.policy.config
        is_trainings = catalogs is None and "catalogs" not in keys
        place = f"the catalogues of {source.folder}, which --catalogs replaces"
        with located(place) if is_trainings else nullcontext():
            self._catalogs = WatchedCatalogs(config.catalogs if catalogs is None else catalogs)
        self._device = hardware.best_device(config.use_cpu)
        self._dtype = hardware.weight_dtype(config.dtype, self._device)
        self.int8 = self.policy.int8(self._device, config)
        self.call_format = load_for_config(
            source, config, bool(self._catalogs or config.copy_arguments)
        )
        self._notice_other_calibration()

    @property
    def settings(self) -> Json:
        """The call settings, and those of grounding that are not the defaults."""
        grounding = self._config.model_dump(include={*GROUNDING_KEYS}, exclude_defaults=True)
        return vars(self.policy.rules) | grounding

    def load(self) -> "ServedModel":
        # The decoder's thread changes an option of its tokenizer, so it gets a copy.
        own_format = replace(self.call_format, tokenizer=deepcopy(self.call_format.tokenizer))
        self._grammars = Grammars(own_format, self.source.vocab_size)
        self.guards = self.policy.guards  # this may load the scope encoder
        model = load_for_decoding(self.source, self._dtype, self._device)
        new_engine = engine_factory(model, may_fuse=True, int8=self.int8)
        size, tokens = self._config.decode_batch_size, self._config.decode_batch_tokens
        if "decode_batch_tokens" not in self._config.model_fields_set:
            # With the prompts that are kept, the cache then takes at most half of what is free.
            each = cache_bytes_per_token(model) * (2 if self.int8 else 1)  # see `InPlaceLayout`
            tokens = min(tokens, hardware.free_bytes(self._device) // 3 // each)
        self.scheduler = Scheduler(partial(new_engine, size, tokens, tokens // 2), self._grammars)
        hardware.release_freed_memory()
        return self

    def turn(self, request: ChatRequest) -> Turn:
        """Check the request, and render its prompt and its grammar."""
        example = self._example(request)
        with about("tool_choice"):
            choices, rules = read_choices(request, self.policy.rules, example.tools)
        asked, context = (
            request.max_completion_tokens or request.max_tokens,
            self.source.context_length,
        )
        limit = asked or self._config.max_new_tokens or MAX_NEW_TOKENS
        task = self.policy.task(example, self.call_format, limit)
        task = replace(
            task,
            rules=rules,
            context_length=context,
            temperature=request.temperature,
            top_p=request.top_p,
            seed=token_hex() if request.seed is None else str(request.seed),
            only=CONSTRAINED,
            choices=choices,
            is_grounded=task.is_grounded and bool(choices.tools),
        )
        with about("messages"):
            if context and self.call_format.has_more_tokens(example, context):
                raise _too_long(f"over {context}", limit, context)
            if context and (room := task.job.max_new_tokens) < (asked or 1):
                raise _too_long(str(context - room), limit, context)
        if task.is_grounded:
            with about("catalogs"):
                self.call_format.check_can_ground()
        streams = self._can_stream(task, choices.form) if request.stream else (False, False)
        return Turn(request, task, choices.form, *streams)

    def answer(self, turn: Turn, ticket: Ticket) -> Reply:
        """Decode the turn among the other requests, and apply the guards."""

        def decode_jobs(jobs: list[Job]) -> list[tuple[Job, Decoded]]:
            return [(job, self.scheduler.decode(job, ticket)) for job in jobs]

        def decode(tasks: list[Task]) -> list[Output]:
            decoded = dict(with_thoughts([task.job for task in tasks], decode_jobs))
            return [task.output("", CONSTRAINED, decoded[task.job]) for task in tasks]

        (answer,) = self.policy.answers([turn.task], decode)
        output, request = answer.output, turn.request
        read = len(turn.task.job.prompt_ids)
        total = len(output.prompt_ids or ()) + len(output.token_ids or ())  # with any thought
        return replace(
            reply_of(answer, turn.id, turn.form),
            logprobs=self._logprobs(output, request.top_logprobs) if request.logprobs else None,
            usage={"prompt_tokens": read, "completion_tokens": total - read, "total_tokens": total},
        )

    def _can_stream(self, task: Task, form: AnswerForm | None) -> tuple[bool, bool]:
        """Return whether a reply, and whether a call, is sure to be sent as it is decoded."""
        example, tools, guards = task.example, task.callable_tools, self.guards
        schema = form.json_schema if form else None
        if (
            self.call_format.thought
            or unenforced_rules(tools)
            or simplified_value(schema or {}).gaps
            or (task.is_grounded and self._config.max_span_tax is not None)
        ):
            return False, False
        if schema is None:
            may_replace = guards.may_replace_a_reply(example, bool(tools))
        else:
            may_replace = bool(tools) and guards.expects_a_call(example)
        may_withhold = guards.may_withhold_a_call(example, task.rules)
        return not may_replace, not (may_withhold or self.call_format.is_respelled(example))

    def _logprobs(self, output: Output, top: int) -> list[Json]:
        """Return OpenAI's entry for each token but the stop token. log p is before the mask."""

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
            check_names(
                self._config.copy_arguments, [example], refuses=False
            )  # a request may offer only some of the tools
            self.source.settings.notice_ungrounded([example])
            self.call_format.notice_unlearned([example])
        return example

    def _notice_other_calibration(self) -> None:
        if not (calibration := self.policy.calibration):
            return
        fitted = Config.of(calibration.settings).grounded_options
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


def _too_long(length: str, limit: int, context: int) -> ApiError:
    return ApiError(
        f"a prompt of {length} tokens and {limit} new ones exceed the model's context, {context}. "
        "Shorten it, or ask for fewer.",
        "messages",
        "context_length_exceeded",
    )
