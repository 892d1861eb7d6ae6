"""Runs all the rows of an optimizer step on CPU, as packs.

Two packs run side by side, with half of the threads each. Unlike threads that split each
operation, they never wait for each other, and one's Python overlaps with the other's matmuls.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from feasible_mass.core.errors import is_out_of_memory
from feasible_mass.engine.hardware import lane_pool
from feasible_mass.engine.selection import has_only_full_attention
from feasible_mass.training.packs import Group, Pack, Row, plan_groups
from feasible_mass.training.rows import IGNORED

_MOST_LANE_TOKENS = 768  # a longer pack runs alone, so that two never hold memory together

Result = TypeVar("Result")
RowLoss = Callable[[Row, Tensor], Tensor]  # from a row and its target's logits, to its loss terms


class PackedStep:
    def __init__(self, model: PreTrainedModel, checkpoints_activations: bool = False) -> None:
        # A layer that is computed twice keeps no keys and values for a later pass.
        self._prefixes_alone = not checkpoints_activations
        self._model, threads = model, torch.get_num_threads()
        self._lanes = 2 if threads % 2 == 0 and _can_run_twice_at_once(model) else 1
        self._pool = lane_pool(self._lanes)

    def backward(self, rows: list[Row], loss: RowLoss, weights: Tensor) -> Tensor:
        """Return each term's sum over the rows. Adds the gradient of sums · weights to `.grad`.

        A pack's activations are freed before the next begins. A prefix gets the gradients of all
        its packs in one backward pass.
        """
        trained = [each for each in self._model.parameters() if each.requires_grad]
        sums = []
        for group in plan_groups(rows, self._lanes, self._prefixes_alone):
            states = _prefix_states(self._model, group.prefix)
            leaves = [each.detach().requires_grad_(each.requires_grad) for each in states]
            inputs = trained + [leaf for leaf in leaves if leaf.requires_grad]
            run = partial(self._pack, loss, weights, leaves, inputs)
            for terms, gradients in self._map(run, group):
                sums.append(terms)
                _accumulate(inputs, gradients)
            pairs = zip(states, leaves, strict=True)
            if reached := [(state, leaf.grad) for state, leaf in pairs if leaf.grad is not None]:
                torch.autograd.backward(
                    [each[0] for each in reached], [each[1] for each in reached]
                )
        return torch.stack(sums).sum(0)

    @torch.no_grad()
    def read(self, rows: list[Row], view: Callable[[Row, Tensor], Result]) -> dict[int, Result]:
        """Return `view` of each row's target logits, by the row's index. It takes no gradient."""

        @torch.no_grad()  # the mode is each thread's own
        def run(states: list[Tensor], pack: Pack) -> dict[int, Result]:
            return {
                row.index: view(row, logits) for row, logits in _logits(self._model, pack, states)
            }

        found: dict[int, Result] = {}
        for group in plan_groups(rows, self._lanes):
            for views in self._map(partial(run, _prefix_states(self._model, group.prefix)), group):
                found |= views
        return found

    def _map(self, run: Callable[[Pack], Result], group: Group) -> Iterator[Result]:
        """Yield results in the packs' order, so that sums do not depend on the lanes' timing."""
        longest = max(len(pack.token_ids) for pack in group.packs)
        side_by_side = self._lanes > 1 and len(group.packs) > 1 and longest <= _MOST_LANE_TOKENS
        return self._pool.map(run, group.packs) if side_by_side else map(run, group.packs)

    def _pack(
        self, loss: RowLoss, weights: Tensor, states: list[Tensor], inputs: list[Tensor], pack: Pack
    ) -> tuple[Tensor, tuple[Tensor | None, ...]]:
        terms = torch.stack([loss(*each) for each in _logits(self._model, pack, states)]).sum(0)
        return terms.detach(), torch.autograd.grad(terms @ weights, inputs, allow_unused=True)


def _prefix_states(model: PreTrainedModel, prefix: list[int]) -> list[Tensor]:
    """Return the keys and the values of each layer, in turn."""
    if not prefix:
        return []
    cache = DynamicCache()
    model(input_ids=torch.tensor([prefix]), cache=cache, use_cache=True, logits_to_keep=1)
    return [each for layer in cache.layers for each in (layer.keys, layer.values)]


def _logits(
    model: PreTrainedModel, pack: Pack, states: list[Tensor]
) -> Iterator[tuple[Row, Tensor]]:
    cache = DynamicCache(zip(states[::2], states[1::2], strict=True)) if states else None
    logits = model(**pack.model_inputs(), cache=cache, use_cache=bool(states)).logits[0]
    return zip(pack.rows, logits.split([len(row.supervised) for row in pack.rows]), strict=True)


def _accumulate(tensors: list[Tensor], gradients: tuple[Tensor | None, ...]) -> None:
    for tensor, gradient in zip(tensors, gradients, strict=True):
        if gradient is not None:
            # A fused optimizer reads a gradient in its weight's layout.
            tensor.grad = gradient.contiguous() if tensor.grad is None else tensor.grad + gradient


def _can_run_twice_at_once(model: PreTrainedModel) -> bool:
    """Say whether two lanes are safe: dropout would lose its seed, and quantising has state."""
    rates = [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)]
    rates += [getattr(module, "attention_dropout", 0) for module in model.modules()]
    has_dropout = any(rate for rate in rates if isinstance(rate, int | float))
    return not (has_dropout or getattr(model, "is_quantized", False))


@torch.no_grad()
def can_pack(model: PreTrainedModel) -> bool:
    """Test packing on a small group. A config does not show every way of mixing tokens."""
    if not has_only_full_attention(model):
        return False
    ids = torch.tensor([[11, 12, 13, 14, 15, 16], [11, 12, 13, 17, 18, 19]])
    rows = [Row(n, each, [IGNORED] * 2 + each[2:]) for n, each in enumerate(ids.tolist())]
    was_training = model.training
    try:
        expected = model.eval()(input_ids=ids, use_cache=False).logits[:, 2:]
        pairs = _logits(model, Pack(rows, start=2), _prefix_states(model, [11, 12]))
        found = torch.stack([logits for _, logits in pairs])
        return bool((found - expected).norm() < 1e-4 * expected.norm())
    except (TypeError, ValueError, RuntimeError, AttributeError) as failure:
        if is_out_of_memory(failure):
            raise
        return False
    finally:
        model.train(was_training)
