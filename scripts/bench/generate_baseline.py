"""What users would write instead: batched `generate` with xgrammar's processor, once a cell.

It gets every easy advantage: prompts sorted by length, a merged adapter, cached grammars, an early
stop in the free cell, and no Z, reference tax, scoring or files on its clock.
"""

import json
import sys
import time
from pathlib import Path

import torch
from peft import PeftModel
from torch import Tensor
from transformers import PreTrainedModel
from xgrammar.contrib.hf import LogitsProcessor

from bench.workload import Workload
from feasible_mass.core.records import CONSTRAINED, FREE, Example, Json
from feasible_mass.engine.weights import load_base
from feasible_mass.grammar.grammars import Grammars


class _Witness:
    """A last logits processor, which compares each step with our run. Its time is not counted."""

    def __init__(self, ours: list[Json], mask: LogitsProcessor | None) -> None:
        self.ours, self.mask = ours, mask
        self.step, self.seconds, self.log_z_error = 0, 0.0, 0.0
        self.gaps: dict[int, float] = {}  # a row that differs: its margin over our token, in logits

    def __call__(self, input_ids: torch.LongTensor, scores: torch.FloatTensor) -> Tensor:
        start = time.thread_time()  # it stands still while another process has its turn
        logits = scores.clone()
        self.seconds += time.thread_time() - start
        if self.mask:
            scores = self.mask(input_ids, scores)
        start = time.thread_time()
        for row, sample in enumerate(self.ours):
            if row not in self.gaps and self.step < len(sample["token_ids"]):
                self._compare(row, logits[row], scores[row])
        self.step += 1
        self.seconds += time.thread_time() - start
        return scores

    def _compare(self, row: int, logits: Tensor, masked: Tensor) -> None:
        token = self.ours[row]["token_ids"][self.step]
        if masked.argmax() != token:
            self.gaps[row] = (masked.max() - masked[token]).item()
        if self.mask:
            log_z = logits.double().softmax(-1)[masked.isfinite()].sum().log().item()
            error = abs(log_z - self.ours[row]["log_z"][self.step])
            self.log_z_error = max(self.log_z_error, error)


def _generate(
    model: PreTrainedModel, work: Workload, examples: list[Example], witness: _Witness
) -> list[int]:
    """Returns the length of each output."""
    call_format = work.call_format
    call_format.tokenizer.pad_token_id = call_format.stop_ids[0]
    prompts = call_format.tokenizer.pad(
        {"input_ids": [call_format.prompt_ids(example) for example in examples]},
        padding_side="left",
        return_tensors="pt",
    )
    width, lengths = prompts["input_ids"].shape[1], [0] * len(examples)
    ends_with_a_call = not (witness.mask or work.rules.parallel_tool_calls)

    def finished(input_ids: Tensor, scores: Tensor) -> Tensor:
        for row, tokens in enumerate(input_ids[:, width:].tolist()):
            if not lengths[row] and (
                tokens[-1] in call_format.stop_ids
                or len(tokens) == work.max_new_tokens
                or (
                    ends_with_a_call
                    and call_format.syntax.end_of_first_call(call_format.text(tokens)) is not None
                )
            ):
                lengths[row] = len(tokens)
        return torch.tensor(lengths) > 0

    model.generate(
        **prompts,
        do_sample=False,
        repetition_penalty=1.0,
        max_new_tokens=work.max_new_tokens,
        eos_token_id=list(call_format.stop_ids),
        logits_processor=[witness],
        stopping_criteria=[finished],
    )
    return lengths


def _cell(
    model: PreTrainedModel, work: Workload, grammars: Grammars, cell: tuple[str, str], size: int
) -> Json:
    witnesses, other_lengths = [], 0
    waiting = sorted(work.examples, key=lambda each: len(work.call_format.prompt_ids(each)))
    for first in range(0, len(waiting), size):
        examples, mask = waiting[first : first + size], None
        if cell[1] == CONSTRAINED:
            mask = LogitsProcessor([grammars.compiled(work.grammar(each)) for each in examples])
        witness = _Witness([work.samples[*cell, each.id] for each in examples], mask)
        for row, length in enumerate(_generate(model, work, examples, witness)):
            other_lengths += row not in witness.gaps and length != len(
                witness.ours[row]["token_ids"]
            )
        witnesses.append(witness)
    return {
        "stage": " ".join(cell),
        "not_counted": sum(each.seconds for each in witnesses),
        "gaps": [gap for each in witnesses for gap in each.gaps.values()],
        "other_lengths": other_lengths,
        "log_z_error": max(each.log_z_error for each in witnesses),
    }


def main(run: str, batch_size: str) -> None:
    """Prints a JSON line after each load and each cell."""
    work = Workload.of(Path(run))
    grammars = Grammars(work.call_format, work.sources["base"].vocab_size)
    for name, source in work.sources.items():
        model = load_base(source, "float32")
        if source.adapter:
            model = PeftModel.from_pretrained(model, source.adapter).merge_and_unload()
        print(json.dumps({"stage": "load"}))
        for decoding in (FREE, CONSTRAINED):
            print(json.dumps(_cell(model, work, grammars, (name, decoding), int(batch_size))))


if __name__ == "__main__":
    main(*sys.argv[1:])
