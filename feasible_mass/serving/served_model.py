"""A loaded model that answers chat requests from any number of threads, in shared passes."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from secrets import token_hex

from feasible_mass.config.settings import GROUNDED_OPTIONS, GROUNDING_KEYS, Config
from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import InputError, located
from feasible_mass.core.notices import notice
from feasible_mass.core.records import CONSTRAINED, Decoded, Example, Json, Output
from feasible_mass.data.argument_names import check_names
from feasible_mass.data.catalogs import merged, read_catalogs
from feasible_mass.engine.grammars import Grammars
from feasible_mass.engine.job import Job
from feasible_mass.engine.scheduler import Scheduler, Ticket
from feasible_mass.engine.selection import engine_factory
from feasible_mass.engine.thinking import with_thoughts
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.thresholds import Thresholds
from feasible_mass.grounding.sources import Grounding
from feasible_mass.models import hardware
from feasible_mass.models.call_formats import load_for_config
from feasible_mass.models.sources import ModelSource
from feasible_mass.models.weights import cache_bytes_per_token, load_for_decoding
from feasible_mass.runs.adapter_folder import RESOLVED_CONFIG_FILE
from feasible_mass.schema.simple import simplified_value
from feasible_mass.scoring.confidence import own_probability
from feasible_mass.serving.chat_request import ChatRequest, ParameterError, about
from feasible_mass.serving.reply import Reply, catalogs_of, prompt_of, reply_of, unenforced_rules
from feasible_mass.serving.turn import Choices, Turn

MAX_NEW_TOKENS = 256
_LIMITS = ("max_value_tax", "max_span_tax")


class ServedModel:
    def __init__(
        self, source: ModelSource, keys: Json, catalogs: dict[str, Catalog] | None = None
    ) -> None:
        """Check all that needs no weights. `keys` are config keys that replace the model's own,
        and `catalogs` replace its files."""
        self.source, self.calibration = source, source.calibration()
        own = source.grounding_keys(self.calibration)
        self._config = config = self._with_thresholds(Config.parse({}, None, own | keys))
        is_trainings = catalogs is None and "catalogs" not in keys
        place = (
            f"the `catalogs` of {source.folder}/{RESOLVED_CONFIG_FILE}, which --catalogs replaces"
        )
        with located(place) if is_trainings else nullcontext():
            self._catalogs = catalogs_of(config.catalogs) if catalogs is None else catalogs
        self._thresholds = Thresholds(**config.model_dump(include={*_LIMITS}))
        self.rules = config.requested_rules(source.settings.call_rules).resolve()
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
        return vars(self.rules) | grounding

    def load(self) -> "ServedModel":
        # The decoder's thread switches an option of its tokenizer, so it has a copy.
        own_format = replace(self.call_format, tokenizer=deepcopy(self.call_format.tokenizer))
        self._grammars = Grammars(own_format, self.source.vocab_size)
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
        config, example = self._config, self._example(request)
        with about("tool_choice"):
            asked = request.tool_choice, request.parallel_tool_calls
            choices = Choices.of(*asked, self.rules, example.tools, request.answer_form())
        is_grounded = choices.tools and (example.catalogs or config.copy_arguments)
        if is_grounded:
            with about("catalogs"):
                self.call_format.check_can_ground()
        with about("messages"):
            task = Task(
                example,
                self.call_format,
                choices.rules,
                self._token_limit(request, example),
                request.temperature,
                token_hex() if request.seed is None else str(request.seed),
                CONSTRAINED,
                grammar=choices.grammar(example, self.call_format),
                grounding=Grounding(example, config.copy_arguments, config.nearness),
                beams=config.beams if is_grounded else 0,
                top_p=request.top_p,
            )
        has_gaps = unenforced_rules(choices.tools) or (
            choices.form and simplified_value(choices.form.json_schema or {}).gaps
        )
        may_change = is_grounded and (example.catalogs or config.max_span_tax is not None)
        return Turn(task, choices, not (has_gaps or may_change or self.call_format.thought))

    def answer(self, turn: Turn, ticket: Ticket) -> tuple[Reply, Output]:
        def in_turn(jobs: list[Job]) -> list[tuple[Job, Decoded]]:
            return [(job, self.scheduler.decode(job, ticket)) for job in jobs]

        def decode(tasks: list[Task]) -> list[Output]:
            decoded = dict(with_thoughts([task.job for task in tasks], in_turn))
            return [task.output("", CONSTRAINED, decoded[task.job]) for task in tasks]

        (output,) = self._thresholds.outputs([turn.task], decode)
        example, syntax = turn.example_for(output), self.call_format.syntax
        could_call = bool(turn.choices.tools and not example.form)
        confidence = partial(own_probability, syntax=syntax if could_call else None)
        if self.calibration and could_call:
            confidence = partial(self.calibration.confidence, syntax=syntax)
        return reply_of(example, output, syntax, turn.choices.rules, turn.id, confidence), output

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
        example = prompt_of(request.messages, request.tools, merged(self._catalogs, own))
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
        thought = self.call_format.thought
        length = len(self.call_format.prompt_ids(example)) + (thought.max_tokens if thought else 0)
        if (context := self.source.context_length) and length + (asked or 1) > context:
            raise ParameterError(
                f"a prompt of {length} tokens and {limit} new ones exceed the model's context, "
                f"{context}. Shorten it, or ask for fewer.",
                "messages",
                "context_length_exceeded",
            )
        return min(limit, context - length) if context else limit

    def _with_thresholds(self, config: Config) -> Config:
        """Put the numbers that `compare` chose in the place of `auto`."""
        chosen = self.calibration.settings if self.calibration else {}
        unset = [key for key in _LIMITS if getattr(config, key) == "auto"]
        if unknown := [key for key in unset if key not in chosen]:
            raise InputError(
                f"`{unknown[0]}` is `auto`, which is chosen by `compare`. Run that with "
                "--dev_data, or give a number."
            )
        return config.model_copy(update={key: chosen[key] for key in unset})

    def _notice_other_calibration(self) -> None:
        if not self.calibration:
            return
        fitted = self.calibration.settings or Config().model_dump(include={*GROUNDED_OPTIONS})
        changed = [
            key for key, value in fitted.items() if getattr(self._config, key, None) != value
        ]
        changed += ["catalogs"] * bool(self._catalogs and not self.calibration.settings)
        changed += ["the call settings"] * (self.rules != self.source.shipped_rules)
        if changed:
            notice(
                f"The confidence was calibrated with other values of {', '.join(changed)}, so it "
                "may be off. Run `compare` with these, and with --dev_data."
            )
