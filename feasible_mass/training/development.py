"""The examples that are held out: the development split with its metrics, and those that set the
thresholds."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from math import exp

import torch
from accelerate import Accelerator
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, located, some_of
from feasible_mass.core.records import Example
from feasible_mass.data.findings import notice_findings
from feasible_mass.data.load import Loader
from feasible_mass.data.split import Split
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.training.loss import Loss, Row, TargetGrammars, in_float32, target_logits
from feasible_mass.training.packing import PackedStep
from feasible_mass.training.rows import TrainingRow

_ROWS_AT_ONCE = 16
_DEFAULT_SHARE, _DEFAULT_MOST = 0.1, 100
_MOST_HELD_OUT, _FEWEST_TO_SPLIT = 200, 30  # where they are held out only for the calibration


def divide(
    examples: list[Example], evaluation: list[Example], config: Config
) -> tuple[list[Example], list[Example]]:
    """Return the examples to train on, and those of the development split."""
    if config.dev_data and config.dev_size:
        raise InputError("`dev_data` and `dev_size` are both set. Keep one.")
    if config.dev_data:
        held = (loader := Loader.of(config, "dev")).examples_of_each(config.dev_data)
        notice_findings(loader.findings)
        _check_apart(held, evaluation, "`eval_data`, which must not steer training")
        _check_apart(held, examples, "the training data")
        return examples, held
    if not config.dev_size and config.eval_strategy in (None, "no"):
        return examples, []
    size = config.dev_size or min(_DEFAULT_SHARE * len(examples), _DEFAULT_MOST)
    if size >= len(examples):
        raise InputError(f"`dev_size` is {size}, of {len(examples)} examples. Hold out fewer.")
    split = Split("conversation")
    for example in examples:
        split.add(example)
    with located("for a development split"):
        marked = list(zip(examples, split.held_out(size / len(examples), seed=0), strict=True))
    return [e for e, held in marked if not held], [e for e, held in marked if held]


def held_out_to_calibrate(examples: list[Example]) -> list[bool]:
    """Return whether each example is held out. Every tool and kind keeps some for training."""
    split = Split("conversation", joins_near_duplicates=True)
    for example in examples:
        split.add(example)
    held = [False] * len(examples)
    if len(examples) >= _FEWEST_TO_SPLIT:
        with suppress(InputError):  # they are all one conversation
            held = split.stratified(min(_DEFAULT_SHARE, _MOST_HELD_OUT / len(examples)), seed=0)
    trained = {stratum for stratum, is_held in zip(split.strata, held, strict=True) if not is_held}
    pairs = zip(examples, split.strata, held, strict=True)
    return [is_held and stratum in trained and not each.form for each, stratum, is_held in pairs]


def _check_apart(held: list[Example], others: list[Example], name: str) -> None:
    """Refuse a split that mostly overlaps `others`. A few prompts recur in any log."""
    prompts = {_prompt(example) for example in others}
    shared = [example.source for example in held if _prompt(example) in prompts]
    if 2 * len(shared) > min(len(held), len(others) or len(held)):
        raise InputError(
            f"{len(shared)} examples of `dev_data` ({some_of(shared)}) are also in {name}. "
            "Name other data, or hold some out with `dev_size`."
        )


def _prompt(example: Example) -> str:
    return strict_json.digest([[m["content"] for m in example.messages], [*example.schemas]])


@dataclass(frozen=True)
class Development:
    rows: list[TrainingRow]
    row_grammars: list[TargetGrammars]  # a plain reply has no grammar, and pays no tax
    grammars: Grammars

    @torch.no_grad()
    def metrics(
        self, model: PreTrainedModel, accelerator: Accelerator, packed: PackedStep | None = None
    ) -> dict[str, float]:
        """Return the loss for each token, the tax for each target, and the geometric mean of Z."""
        loss = Loss({"cross_entropy": 1.0, "mass_loss": 1.0}, self.grammars)
        sums = torch.zeros(5, device=accelerator.device)
        for row, logits in self._packed(packed) if packed else self._singly(model, accelerator):
            taxed = [len(bitmask) for _, bitmask in loss.bitmasks(row)]
            counts = sums.new_tensor([len(logits), sum(taxed), len(taxed)])
            sums += torch.cat([loss.sums(row, logits), counts])
        cross_entropy, tax, steps, taxed_steps, targets = accelerator.reduce(sums, "sum").tolist()
        metrics = {"eval_loss": cross_entropy / steps}
        if targets:
            metrics |= {"eval_tax": tax / targets, "eval_mean_z": exp(-tax / taxed_steps)}
        return metrics

    def _row(self, number: int, device: torch.device | None = None) -> Row:
        ids, labels = (torch.tensor(v, device=device).long() for v in self.rows[number].values())
        return Row(ids, labels, self.row_grammars[number])

    def _packed(self, packed: PackedStep) -> Iterator[tuple[Row, Tensor]]:
        for start in range(0, len(self.rows), _ROWS_AT_ONCE):
            numbers = range(len(self.rows))[start : start + _ROWS_AT_ONCE]
            yield from packed.logits(list(map(self._row, numbers))).items()

    def _singly(
        self, model: PreTrainedModel, accelerator: Accelerator
    ) -> Iterator[tuple[Row, Tensor]]:
        """Yield this process's rows with their logits."""
        for start in range(0, len(self.rows), accelerator.num_processes):
            # Shards of a model wait for each other, so a process with no row left repeats one.
            number = min(own := start + accelerator.process_index, len(self.rows) - 1)
            row = self._row(number, accelerator.device)
            with nullcontext() if row.labels.is_cpu else in_float32(model.get_output_embeddings()):
                logits, _ = target_logits(model, row.input_ids, row.labels)
            if number == own:
                yield row, logits
