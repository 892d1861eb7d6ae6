"""A loss of several terms: their weights, and what they need beside a row's logits."""

from dataclasses import dataclass, field
from threading import Lock

import torch
from torch import Tensor

from feasible_mass.engine.log_z import allowed_tokens, log_mass
from feasible_mass.engine.terms import choice_drift, choice_loss, decided, drift
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.tags import Grammar


@dataclass(frozen=True)
class Masks:
    row_grammars: list[Grammar | None]  # None where the call settings forbid the reference
    grammars: Grammars
    _compiling: Lock = field(default_factory=Lock)

    def allowed(self, row: int, target: Tensor, vocab_size: int) -> Tensor:
        """Return the allowed tokens, `(steps, vocab)`. For a target outside its grammar that is
        every token, so that all of its loss counts as choice."""
        grammar = self.row_grammars[row] if len(target) else None
        with self._compiling:
            bitmask = self.grammars.bitmask_along(grammar, target.tolist()) if grammar else None
        if bitmask is None:
            return torch.ones(len(target), vocab_size, dtype=torch.bool, device=target.device)
        return allowed_tokens(bitmask.to(target.device), vocab_size)


@dataclass(frozen=True)
class Objective:
    weights: dict[str, float]  # by the name under which a term is logged
    masks: Masks | None = None  # where cross-entropy is split into choice and mass
    label_free: bool = False  # the choice term then holds q where the base has it
    call_openers: tuple[int, ...] = ()  # the tokens that a call begins with

    @property
    def needs_the_base(self) -> bool:
        return self.label_free or "kl" in self.weights or "distillation" in self.weights

    def sums(self, row: int, logits: Tensor, target: Tensor, base: Tensor | None) -> Tensor:
        """Return each term's sum over a row's target, and last its number of steps."""
        logits, terms = logits.float(), {}
        if self.masks:
            allowed = self.masks.allowed(row, target, logits.shape[-1])
            terms["mass_loss"] = -log_mass(logits, allowed)
            if self.label_free and base is not None:
                terms["choice_loss"] = choice_drift(logits, allowed, base)
            else:
                terms["choice_loss"] = choice_loss(logits, allowed, target)
        if self.weights.keys() - terms.keys():
            log_p = logits.log_softmax(-1)
            terms["cross_entropy"] = torch.nn.functional.nll_loss(log_p, target, reduction="none")
            if base is not None and "kl" in self.weights:
                terms["kl"] = drift(log_p, base.float().log_softmax(-1))
            if base is not None and "distillation" in self.weights:
                terms["distillation"] = drift(log_p, decided(base, target, self.call_openers))
        sums = [terms[name].sum() for name in self.weights]
        return torch.stack([*sums, logits.new_tensor(len(target))])
