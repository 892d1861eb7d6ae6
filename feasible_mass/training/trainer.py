"""TRL's trainer, with a loss that computes no padding and projects only supervised positions."""

from typing import Any

import torch
from torch import Tensor
from trl import SFTTrainer

from feasible_mass.training.rows import IGNORED


class TargetTrainer(SFTTrainer):
    """The same cross-entropy as TRL's fused head, which skips the prompt only on a GPU."""

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Any:
        if self.args.device.type != "cpu" or self.aux_loss_enabled or return_outputs:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        rows = zip(inputs["input_ids"], inputs["labels"], inputs["attention_mask"], strict=True)
        loss = sum(_row_loss(model, ids[real > 0], labels[real > 0]) for ids, labels, real in rows)
        if num_items_in_batch is None:
            return loss / (inputs["labels"][:, 1:] != IGNORED).sum()
        # The count then covers all processes, whose gradients are averaged, not summed.
        processes = self.accelerator.num_processes if self.args.average_tokens_across_devices else 1
        return loss * processes / num_items_in_batch


def _row_loss(model: torch.nn.Module, token_ids: Tensor, labels: Tensor) -> Tensor:
    """One row fills a CPU's matmuls, so a batch would add nothing but its padding."""
    labels = labels[1:]  # position t predicts token t + 1
    positions = (labels != IGNORED).nonzero()[:, 0]
    logits = model(input_ids=token_ids[None, :-1], use_cache=False, logits_to_keep=positions).logits
    return torch.nn.functional.cross_entropy(logits[0], labels[positions], reduction="sum")
