"""An example as a job for the decoder, and what comes back as its two cells' outputs."""

from array import array
from dataclasses import dataclass
from functools import cached_property

from feasible_mass import strict_json
from feasible_mass.decode.grammars import structural_tag
from feasible_mass.decode.paths import Job
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.records import CONSTRAINED, FREE, CallRules, Decoded, Example, Output


@dataclass(frozen=True)
class Task:
    example: Example
    call_format: CallFormat
    rules: CallRules
    max_new_tokens: int

    @cached_property
    def job(self) -> Job:
        example, call_format = self.example, self.call_format
        return Job(
            array("i", call_format.prompt_ids(example)),
            call_format.grammar(example, self.rules),
            array("i", call_format.target_ids(example) if example.calls else []),
            self.max_new_tokens,
            call_format.stop_ids,
            self._is_closed,
        )

    @cached_property
    def key(self) -> str:
        """Equal for two tasks only if one model must give the same for both."""
        job, grammar = self.job, structural_tag(self.job.grammar)
        return strict_json.digest(
            [job.prompt, grammar, job.reference, job.max_new_tokens, vars(self.rules)]
        )

    def output(self, model: str, decoding: str, decoded: Decoded) -> Output:
        trace = decoded.free if decoding == FREE else decoded.constrained
        text = self.call_format.text(list(trace.token_ids))
        if decoding == FREE:  # its last token may run past the call
            text = text[: self._closed_at(text)]
        has_reference = decoding == CONSTRAINED and decoded.reference_log_z is not None
        token_text = self.call_format.token_text
        return Output(
            model,
            decoding,
            text,
            trace.finish_reason,
            self.job.prompt,
            trace.token_ids,
            trace.log_z,
            trace.overrides,
            self.job.reference if has_reference else None,
            decoded.reference_log_z if has_reference else None,
            token_text.pieces(trace.token_ids),
            trace.log_p,
            list(map(token_text.spelling, trace.top_ids)) if trace.top_ids else None,
            trace.top_log_p,
            trace.top_allowed,
        )

    def _is_closed(self, token_ids: list[int]) -> bool:
        return self._closed_at(self.call_format.text(token_ids)) is not None

    def _closed_at(self, text: str) -> int | None:
        """With one call allowed, the free cell ends where the grammar would: after that call."""
        if self.rules.parallel_tool_calls:
            return None
        return self.call_format.syntax.end_of_first_call(text)
