"""The one loss. Only the positions that predict a target are projected onto the vocabulary.

The loss is a weighted sum of these terms, where p is the model's distribution, Z its mass on the
tokens that the target's grammar allows, and q = p / Z the distribution over those alone:

    cross_entropy   −log p(token) = choice_loss + mass_loss
    choice_loss     −log q(token), or under `label_free` KL(the base's q ‖ q)
    mass_loss       −log Z
    call_loss       −log p(token) in a call. In a reply, only −log p(no call) at its first token
    kl              KL(the base ‖ p)
    distillation    KL(the base, told whether to call ‖ p)
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from feasible_mass.engine.log_z import allowed_tokens, log_mass
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.tags import Grammar
from feasible_mass.training.rows import IGNORED

TargetGrammars = Sequence[Grammar | None]  # one for each target of a row; None allows any token


def target_logits(model: torch.nn.Module, ids: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Run one unpadded row. Return the logits `(steps, vocab)` of its labels, and those labels."""
    labels = labels[1:]  # position t predicts token t + 1
    positions = (labels != IGNORED).nonzero()[:, 0]
    logits = model(input_ids=ids[None, :-1], use_cache=False, logits_to_keep=positions).logits
    return logits[0], labels[positions]


@contextmanager
def in_float32(head: Any) -> Iterator[None]:
    """Compute the head's logits in float32, also in half precision or under autocast. bfloat16
    would round a logit of 20 to an eighth, which is more than a tuned model's whole tax."""
    inputs: list[Tensor] = []

    def set_aside(_: object, given: tuple[Tensor]) -> Tensor:
        inputs.append(given[0])
        return given[0][:, :0]  # the head itself then has nothing to compute

    def project(*_: object) -> Tensor:
        hidden, bias = inputs.pop().float(), None if head.bias is None else head.bias.float()
        with torch.autocast(hidden.device.type, enabled=False):
            return torch.nn.functional.linear(hidden, head.weight.float(), bias)

    with head.register_forward_pre_hook(set_aside), head.register_forward_hook(project):
        yield


@dataclass(frozen=True, eq=False)
class Row:
    """An unpadded row in a step."""

    input_ids: Tensor
    labels: Tensor
    grammars: TargetGrammars = ()  # needed only by the choice and mass terms

    @cached_property
    def inputs(self) -> list[int]:
        """The tokens that the model reads: all but the last."""
        return self.input_ids[:-1].tolist()

    @cached_property
    def supervised(self) -> list[int]:
        """The positions in `inputs` whose next token is trained on."""
        return (self.labels[1:] != IGNORED).nonzero()[:, 0].tolist()

    @cached_property
    def tokens(self) -> Tensor:
        """The tokens of all its targets, `(steps,)`."""
        return self.labels[1:][self.supervised]

    @cached_property
    def targets(self) -> list[slice]:
        """Where each target lies among the steps."""
        at = self.supervised
        starts = [step for step in range(len(at)) if step == 0 or at[step] > at[step - 1] + 1]
        return list(map(slice, starts, [*starts[1:], len(at)]))


@dataclass(frozen=True)
class Loss:
    weights: dict[str, float]  # by the name under which a term is logged
    grammars: Grammars | None = None  # compiles the masks of the choice and mass terms
    label_free: bool = False
    call_openers: tuple[int, ...] = ()  # the tokens that a call begins with
    _compiling: Lock = field(default_factory=Lock)  # two packs may run side by side

    @property
    def is_cross_entropy(self) -> bool:
        return self.weights == {"cross_entropy": 1}

    @property
    def needs_the_base(self) -> bool:
        return self.label_free or "kl" in self.weights or "distillation" in self.weights

    def sums(self, row: Row, logits: Tensor, base: Tensor | None = None) -> Tensor:
        """Return each term's sum over the row's steps, in the order of `weights`. `logits` and the
        `base` model's are `(steps, vocab)`."""
        logits, terms = logits.float(), {}
        if self.grammars:
            allowed = torch.ones_like(logits, dtype=torch.bool)
            for target, bitmask in self.bitmasks(row):
                allowed[target] = allowed_tokens(bitmask.to(logits.device), logits.shape[-1])
            terms["mass_loss"] = -log_mass(logits, allowed)
            if self.label_free and base is not None:
                terms["choice_loss"] = choice_drift(logits, allowed, base)
            elif "choice_loss" in self.weights:
                terms["choice_loss"] = choice_loss(logits, allowed, row.tokens)
        if self.weights.keys() - terms.keys():
            log_p = logits.log_softmax(-1)
            terms["cross_entropy"] = _negative_log_likelihood(log_p, row.tokens)
            if "call_loss" in self.weights:
                terms["call_loss"] = self._call_loss(row, log_p, terms["cross_entropy"])
            if base is not None and "kl" in self.weights:
                terms["kl"] = _kl(base.float().log_softmax(-1), log_p)
            if base is not None and "distillation" in self.weights:
                terms["distillation"] = _kl(self._told_whether_to_call(base, row), log_p)
        return torch.stack([terms[name].sum() for name in self.weights])

    def bitmasks(self, row: Row) -> list[tuple[slice, Tensor]]:
        """Return each target that has masks, with them. One that has no grammar, or that its
        grammar rejects, has none, so all of its loss counts as choice."""
        found = []
        for target, grammar in zip(row.targets, row.grammars, strict=True):
            if self.grammars and grammar:
                with self._compiling:
                    bitmask = self.grammars.bitmask_along(grammar, row.tokens[target].tolist())
                if bitmask is not None:
                    found.append((target, bitmask))
        return found

    def _call_loss(self, row: Row, log_p: Tensor, cross_entropy: Tensor) -> Tensor:
        """Return the loss of each token of a call, and of each choice to make no call."""
        opens, in_calls, replies = self._opens_a_call(log_p), torch.zeros_like(cross_entropy), []
        for target in row.targets:
            if opens[row.tokens[target.start]]:
                in_calls[target] = 1
            else:
                replies.append(target.start)
        return torch.cat([cross_entropy * in_calls, -log_mass(log_p[replies], ~opens)])

    def _told_whether_to_call(self, logits: Tensor, row: Row) -> Tensor:
        """Return log p, given that each target's first token opens a call just if its own does."""
        opens, firsts = self._opens_a_call(logits), [target.start for target in row.targets]
        allowed = torch.ones_like(logits, dtype=torch.bool)
        allowed[firsts] = opens == opens[row.tokens[firsts, None]]
        return _log_q(logits, allowed)

    def _opens_a_call(self, logits: Tensor) -> Tensor:
        opens = torch.zeros(logits.shape[-1], dtype=torch.bool, device=logits.device)
        opens[list(self.call_openers)] = True
        return opens


def choice_loss(logits: Tensor, allowed: Tensor, tokens: Tensor) -> Tensor:
    """Return −log q(token) at each step."""
    return _negative_log_likelihood(_log_q(logits, allowed), tokens)


def choice_drift(logits: Tensor, allowed: Tensor, base_logits: Tensor) -> Tensor:
    """Return KL(the base's q ‖ q) at each step. It is 0 while only forbidden tokens move."""
    return _kl(_log_q(base_logits, allowed), _log_q(logits, allowed))


def _negative_log_likelihood(log_p: Tensor, tokens: Tensor) -> Tensor:
    return torch.nn.functional.nll_loss(log_p, tokens, reduction="none")


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def _log_q(logits: Tensor, allowed: Tensor) -> Tensor:
    """Return log q. A forbidden token gets a finite stand-in, because 0 · ∞ is NaN."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return logits.masked_fill(~allowed, torch.finfo(logits.dtype).min / 2).log_softmax(-1)
