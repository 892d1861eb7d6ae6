"""A loaded model that answers chat requests from any number of threads, in shared passes."""

import re
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from inspect import signature
from secrets import token_hex

from feasible_mass.core.config import GROUNDED_OPTIONS, GROUNDING_KEYS, Config
from feasible_mass.core.errors import InputError, abridged, located, notice
from feasible_mass.core.records import CONSTRAINED, AnswerForm, Decoded, Example, Json, Output
from feasible_mass.data.catalogs import merged, read_catalogs
from feasible_mass.data.checks import stray_result
from feasible_mass.data.findings import remark
from feasible_mass.data.tools import check_names
from feasible_mass.engine import hardware
from feasible_mass.engine.call_formats import load_for_config
from feasible_mass.engine.engines import engine_factory
from feasible_mass.engine.job import Cutoff, Job
from feasible_mass.engine.loop import with_thoughts
from feasible_mass.engine.scheduler import Scheduler, Ticket
from feasible_mass.engine.sources import ModelSource
from feasible_mass.engine.weights import cache_bytes_per_token, load_for_decoding
from feasible_mass.evaluate.task import Task
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.probes import Probe, Thought, thought_of
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.schema.simple import simplified_value
from feasible_mass.serving.catalogs import Catalogs, WatchedCatalogs
from feasible_mass.serving.errors import ApiError, about
from feasible_mass.serving.history import in_plain_turns, shortened
from feasible_mass.serving.policy import MAX_NEW_TOKENS, ServingPolicy, calibration_of
from feasible_mass.serving.reply import Reply, reply_of
from feasible_mass.serving.request import (
    ChatRequest,
    Turn,
    prompt_of,
    read_choices,
    unenforced_rules,
)

_MOST_NEW_TOKENS = 4096  # a request holds this much cache, so a larger model's limit is lowered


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
            room = hardware.free_bytes(self._device) // 3
            tokens = min(tokens, room // cache_bytes_per_token(model))
        self.scheduler = Scheduler(partial(new_engine, size, tokens, tokens // 2), self._grammars)
        hardware.end_own_threads()
        hardware.release_freed_memory()
        return self

    def turn(self, request: ChatRequest) -> Turn:
        """Check the request, and render its prompt and its grammar."""
        example = self._example(request)
        with about("tool_choice"):
            choices, rules = read_choices(request, self.policy.rules, example.tools)
        usual = self._config.max_new_tokens or MAX_NEW_TOKENS
        limit = int(min(request.token_limit or usual, max(usual, _MOST_NEW_TOKENS)))
        task = self.policy.task(example, self._call_format_for(request), limit)
        task = replace(
            task,
            rules=rules,
            context_length=self.source.context_length,
            temperature=request.temperature,
            cutoff=Cutoff(request.top_p, max(request.top_k, 0), request.min_p),
            stop=tuple(request.stop),
            seed=token_hex() if request.seed is None else str(request.seed),
            only=CONSTRAINED,
            choices=choices,
            is_grounded=task.is_grounded and bool(choices.tools),
        )
        with about("messages"):
            task = _within_the_context(task)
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
        answer = answer.with_output(reply=turn.task.before_stop(output.reply or ""))
        read = len(turn.task.job.prompt_ids)
        total = len(output.prompt_ids or ()) + len(output.token_ids or ())  # with any thought
        return replace(
            reply_of(answer, turn.id, turn.form),
            logprobs=self._logprobs(output, request.top_logprobs) if request.logprobs else None,
            usage={"prompt_tokens": read, "completion_tokens": total - read, "total_tokens": total},
        )

    def _call_format_for(self, request: ChatRequest) -> CallFormat:
        """Return the model's format, with the request's template arguments and its thinking."""
        call_format, given = self.call_format, dict(request.chat_template_kwargs)
        thinks = given.pop("enable_thinking", False if request.reasoning_effort == "none" else None)
        if request.reasoning_effort not in (None, "none"):
            remark("the parameter `reasoning_effort`")
        if thinks is not None and bool(thinks) != bool(call_format.thought):
            if thinks and not self._thought:
                remark("`enable_thinking`, since this model has no tags for a thought")
            call_format = replace(call_format, thought=self._thought if thinks else None)
        tokenizer = call_format.tokenizer
        reserved = {"messages", *signature(tokenizer.apply_chat_template).parameters}
        reserved |= tokenizer.special_tokens_map.keys()
        read = set(re.findall(r"\w+", tokenizer.chat_template)) - reserved if given else set()
        for key in sorted(given.keys() - read):
            remark(f"`{abridged(key, 60)}` in `chat_template_kwargs`, which the template lacks")
            del given[key]
        return replace(call_format, template_arguments=given) if given else call_format

    @cached_property
    def _thought(self) -> Thought | None:
        tokenizer = self.call_format.tokenizer
        thought = thought_of(Probe(tokenizer, tokenizer.chat_template))
        return thought and replace(thought, max_tokens=self._config.max_thought_tokens)

    def _can_stream(self, task: Task, form: AnswerForm | None) -> tuple[bool, bool]:
        """Return whether a reply, and whether a call, is sure to be sent as it is decoded."""
        example, tools, guards = task.example, task.callable_tools, self.guards
        schema = form.json_schema if form else None
        if (
            task.call_format.thought
            or unenforced_rules(tools)
            or simplified_value(schema or {}).gaps
            or (task.is_grounded and self._config.max_span_tax is not None)
        ):
            return False, False
        if schema is None:
            may_replace = guards.trained.is_tuned  # a stream always stops at a brace or a tag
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


def _within_the_context(task: Task) -> Task:
    """Return the task with a conversation that the chat template takes, and the context holds."""
    context, wanted = task.context_length, min(task.max_new_tokens, MAX_NEW_TOKENS)

    def rendered(example: Example, room: int) -> Task | None:
        if context and task.call_format.has_more_tokens(example, context):
            return None
        with suppress(InputError):  # such as a template that wants the roles to alternate
            if not stray_result(example.messages):  # some templates would drop it
                return each if (each := task.showing(example)).job.max_new_tokens >= room else None
        plain = replace(task, example=example, prompt_from=in_plain_turns(example))
        return plain if plain.job.max_new_tokens >= room else None

    for room in (wanted, 1):
        if fitting := shortened(task.example, partial(rendered, room=room)):
            return fitting
    raise ApiError(
        f"the system message, the tools and the last turn exceed the model's context of {context} "
        "tokens. Shorten them.",
        "messages",
        "context_length_exceeded",
    )
