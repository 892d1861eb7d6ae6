"""TRL's trainer, with a loss that projects only the supervised positions onto the vocabulary."""

from typing import Any

import torch
from torch import Tensor
from trl import SFTTrainer

from feasible_mass.training.rows import IGNORED


class TargetTrainer(SFTTrainer):
    """The same cross-entropy as TRL's fused head gives, which is slow on CPU."""

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Any:
        if self.args.device.type != "cpu" or self.aux_loss_enabled or return_outputs:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        labels = inputs["labels"][:, 1:]  # position t predicts token t + 1
        positions = (labels != IGNORED).any(dim=0).nonzero()[:, 0]
        prompt = {key: value for key, value in inputs.items() if key != "labels"}
        logits = model(**prompt, use_cache=False, logits_to_keep=positions).logits
        loss = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), labels[:, positions].flatten(), reduction="sum"
        )
        if num_items_in_batch is None:
            return loss / (labels != IGNORED).sum()
        # The count then covers all processes, whose gradients are averaged, not summed.
        processes = self.accelerator.num_processes if self.args.average_tokens_across_devices else 1
        return loss * processes / num_items_in_batch
