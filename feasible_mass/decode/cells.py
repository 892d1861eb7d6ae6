"""One model's two cells on one data file: prompts in, outputs with their measurements out."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from feasible_mass.decode.batch import Batch
from feasible_mass.decode.grammars import Grammars
from feasible_mass.decode.greedy import Stopping, decode_both
from feasible_mass.decode.teacher_forcing import log_z_along
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.records import CONSTRAINED, FREE, CallRules, Example, Output, Trace

BATCH_TOKENS = 12_288  # prompt and output tokens of a batch, so long prompts share it with fewer


@dataclass(frozen=True)
class Decoder:
    name: str
    model: PreTrainedModel
    call_format: CallFormat
    grammars: Grammars

    def outputs(
        self, examples: list[Example], rules: CallRules, max_new_tokens: int, batch_size: int
    ) -> Iterator[tuple[Example, Output, Output]]:
        """Each example with its free and its constrained output, longest prompts first."""
        prompts = {example.id: self.call_format.prompt_ids(example) for example in examples}
        waiting = sorted(examples, key=lambda example: -len(prompts[example.id]))
        while waiting:
            room = BATCH_TOKENS // (len(prompts[waiting[0].id]) + max_new_tokens)
            size = max(1, min(batch_size, room))
            taken, waiting = waiting[:size], waiting[size:]
            yield from self._decode(taken, [prompts[e.id] for e in taken], rules, max_new_tokens)

    @torch.inference_mode()
    def _decode(
        self, examples: list[Example], prompts: list[list[int]], rules: CallRules, limit: int
    ) -> list[tuple[Example, Output, Output]]:
        row_grammars = [self.call_format.grammar(example, rules) for example in examples]
        references = {}
        for row, example in enumerate(examples):
            if example.calls:
                target = self.call_format.target_ids(example)
                if (masks := self.grammars.bitmask_along(row_grammars[row], target)) is not None:
                    references[row] = target, masks

        batch = Batch(self.model, prompts)
        reference_log_z = log_z_along(batch.copy(), references)
        stopping = Stopping(
            self.call_format.stop_ids,
            limit,
            lambda ids: self._closed_at(self.call_format.text(ids), rules) is not None,
        )
        decoded = []
        traces = decode_both(batch, self.grammars, row_grammars, stopping)
        for row, (free, constrained) in enumerate(traces):
            reference = (references[row][0], reference_log_z[row]) if row in references else None
            outputs = (
                self._output(FREE, free, prompts[row], rules, None),
                self._output(CONSTRAINED, constrained, prompts[row], rules, reference),
            )
            decoded.append((examples[row], *outputs))
        return decoded

    def _closed_at(self, text: str, rules: CallRules) -> int | None:
        """With one call allowed, the free cell ends where the grammar would: after that call."""
        if rules.parallel_tool_calls:
            return None
        return self.call_format.syntax.end_of_first_call(text)

    def _output(
        self,
        decoding: str,
        trace: Trace,
        prompt: list[int],
        rules: CallRules,
        reference: tuple[list[int], list[float]] | None,
    ) -> Output:
        text = self.call_format.text(trace.token_ids)
        if decoding == FREE:  # its last token may run past the call
            text = text[: self._closed_at(text, rules)]
        return Output(
            self.name,
            decoding,
            text,
            trace.finish_reason,
            prompt,
            trace.token_ids,
            trace.log_z,
            trace.overrides,
            *(reference or ()),
        )
