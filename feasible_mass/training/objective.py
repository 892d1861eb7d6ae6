"""What the split loss needs beside the rows: its two weights, and each row's grammar."""

from dataclasses import dataclass

import torch
from torch import Tensor

from feasible_mass.engine.grammars import Grammars
from feasible_mass.grammar.tags import Grammar
from feasible_mass.mass.log_z import allowed_tokens


@dataclass(frozen=True)
class Objective:
    weights: list[float]  # of the choice term, and of the mass term
    row_grammars: list[Grammar | None]  # None where the call settings forbid the reference
    grammars: Grammars

    def allowed(self, row: int, target: Tensor, vocab_size: int) -> Tensor:
        """Return the allowed tokens, `(steps, vocab)`. For a target outside its grammar that is
        every token, so that all of its loss counts as choice."""
        grammar = self.row_grammars[row] if len(target) else None
        bitmask = self.grammars.bitmask_along(grammar, target.tolist()) if grammar else None
        if bitmask is None:
            return torch.ones(len(target), vocab_size, dtype=torch.bool, device=target.device)
        return allowed_tokens(bitmask.to(target.device), vocab_size)
