"""A logits processor that brings the grammar and Z_t to `transformers`' `generate`."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, partial

import torch
from torch import Tensor
from transformers import LogitsProcessor, PreTrainedTokenizerBase

from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import CONSTRAINED, Json, KeyOrder, Output, ToolChoice, Trace
from feasible_mass.data.tools import check_names
from feasible_mass.engine.adapter_folder import SETTINGS_FILE, AdapterSettings
from feasible_mass.engine.log_z import allowed_tokens, log_mass
from feasible_mass.engine.sources import optional_file
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.templates import PromptStyle
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.grounding.cursor import values_along
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.grammar.matcher import Matcher
from feasible_mass.serving.catalogs import Catalogs, catalogs_of
from feasible_mass.serving.reply import Answer, Reply, new_turn_id, reply_of
from feasible_mass.serving.request import ToolOrFunction, as_json, prompt_of


@dataclass
class _Follower:
    """A matcher that can move to any output, since beams change places between steps."""

    matcher: Matcher
    taken: list[int] = field(default_factory=list)

    def reaches(self, output: list[int]) -> bool:
        while self.taken != output[: len(self.taken)]:
            self.matcher.rollback(1)
            self.taken.pop()
        for token in output[len(self.taken) :]:
            if not self.matcher.accept_token(token):
                return False
            self.taken.append(token)
        return True


class FeasibleMassProcessor(LogitsProcessor):
    """Masks the tokens that the tools' grammar forbids, and records Z_t.

    It serves one `generate` at a time, and all of a batch's rows share the tools. Z is taken from
    the scores as they arrive: after a repetition penalty, but before temperature, top-k and top-p.
    `key_order` defaults to the one that the tokenizer's model was trained on, and else to "any".
    `catalogs` and `copy_arguments` ground the values, and spans are those of `messages`.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        tools: Sequence[ToolOrFunction],
        *,
        tool_choice: ToolChoice = "required",
        parallel_tool_calls: bool = False,
        key_order: KeyOrder | None = None,
        catalogs: Catalogs | None = None,
        copy_arguments: Sequence[str] = (),
        messages: Sequence[Json] | None = None,
    ) -> None:
        self._rules = RequestedRules(tool_choice, parallel_tool_calls).resolve()
        copied = Config.of({"copy_arguments": copy_arguments}).copy_arguments
        if copied and not messages:
            raise InputError("`copy_arguments` has nothing to copy from. Pass the `messages`.")
        messages = messages or [{"role": "user", "content": "-"}]
        self._example = example = prompt_of(
            as_json(messages), as_json(tools), catalogs_of(catalogs)
        )
        if not example.tools:
            raise InputError("no tools are offered. Pass at least one.")
        check_names(copied, [example])
        self._grounding = Grounding(example, copied) if example.catalogs or copied else None
        order = (settings := _settings_beside(tokenizer)).key_order(key_order)
        style = PromptStyle(
            keeps=lambda own: own.writes_json or not self._grounding,
            is_trained=bool(settings.model_fields_set),
        )
        own = CallFormat.of(deepcopy(tokenizer), style=style)
        self._format = replace(own, key_order=order, learned=settings.learned_schemas)
        if self._grounding:
            self._format.check_can_ground()
        self._grammar = self._format.grammar(self._example, self._rules)
        self._grammars = cache(partial(Grammars, self._format))  # by the width of the logits
        self._prompt_length = 0
        self._log_z: dict[int, float] = {}  # by a hash of all the tokens before the step
        self._followers: list[_Follower] = []
        self._seen: set[int] = set()  # in this run; assisted decoding goes back to earlier rows

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        rows, grammars = input_ids.tolist(), self._grammars(scores.shape[-1])
        if not all(_key(row[:-1]) in self._seen or _key(row) in self._seen for row in rows):
            self._prompt_length, self._log_z, self._followers = len(rows[0]), {}, []
            self._seen = set()
        while len(self._followers) < len(rows):
            self._followers.append(_Follower(grammars.matcher(self._grammar, self._grounding)))
        self._seen.update(map(_key, rows))

        bitmask, ended, astray = grammars.full_bitmask(len(rows)), [], []
        for at, (row, follower) in enumerate(zip(rows, self._followers, strict=False)):
            output = row[self._prompt_length :]
            if any(token in self._format.stop_ids for token in output):
                ended.append(at)
            elif follower.reaches(output):
                grammars.fill_along(follower.matcher, [], bitmask, [at])
            else:  # a spare beam, where the grammar allowed fewer tokens than there are beams
                astray.append(at)
        allowed = allowed_tokens(bitmask.to(scores.device), scores.shape[-1])
        for at, log_z in enumerate(log_mass(scores, allowed).tolist()):
            if at not in ended + astray:
                self._log_z[_key(rows[at])] = log_z
        # `generate` may not know this stop token as one, so an ended row is given the others.
        allowed[ended] = False
        for token in self._format.stop_ids[1:] or self._format.stop_ids:
            allowed[ended, token] = True
        return scores.masked_fill(~allowed, -torch.inf)

    def replies(self, sequences: Tensor) -> list[Reply]:
        """Return a reply for each row that the latest `generate` returned, its prompt included."""
        return [self._reply(row) for row in getattr(sequences, "sequences", sequences).tolist()]

    def _reply(self, row: list[int]) -> Reply:
        output = row[self._prompt_length :]
        stops = [at for at, token in enumerate(output) if token in self._format.stop_ids]
        output = output[: stops[0] + 1] if stops else output
        keys = [_key(row[: self._prompt_length + step]) for step in range(len(output))]
        if not keys or not all(key in self._log_z for key in keys):
            raise InputError(
                "these tokens did not pass through this processor in its latest run. Give "
                "`replies` what `generate` returned, with the prompts."
            )
        trace = Trace(output, "stop" if stops else "length", [self._log_z[key] for key in keys])
        values = None
        if self._grounding:
            start = self._format.cursor(self._grounding)
            values = values_along(start, self._format.token_text.pieces(output), trace)
        text, ending = self._format.text(output), trace.finish_reason
        written = Output(
            "", CONSTRAINED, text, ending, token_ids=output, log_z=trace.log_z, values=values
        )
        written = replace(written, respelled=self._format.is_respelled(self._example))
        return reply_of(
            Answer.of(self._example, written, self._format.syntax, self._rules), new_turn_id()
        )


def _settings_beside(tokenizer: PreTrainedTokenizerBase) -> AdapterSettings:
    path = None
    with suppress(OSError, ValueError):  # a tokenizer that was built in memory has no home
        path = tokenizer.name_or_path and optional_file(tokenizer.name_or_path, SETTINGS_FILE)
    return AdapterSettings.read(path) if path else AdapterSettings()


def _key(token_ids: list[int]) -> int:
    return hash(tuple(token_ids))
