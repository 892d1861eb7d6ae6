"""Runs an optimizer step on CPU with no padding, and computes what its rows share only once.

A pack is several rows in one sequence, under a mask that lets each token see only its own row.
What they begin with, such as the system text, stands in it once. A long prefix, such as the tools,
gets a pass of its own: the packs of its group attend to its keys and values, and their gradients
go back through it together. Under activation checkpointing, the prefix and its rows are one pack.

Two packs run side by side in two lanes, with half of the threads each. Unlike threads that split
each operation, they never wait for each other, and one's Python overlaps with the other's matmuls.
Their gradients are added in a fixed order. With dropout or a quantised base there is one lane.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, groupby, pairwise
from math import ceil
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from feasible_mass.core.errors import is_out_of_memory
from feasible_mass.engine.engines import has_only_full_attention
from feasible_mass.engine.hardware import end_own_threads, lane_pool
from feasible_mass.formats.token_text import shared_length
from feasible_mass.training.loss import Row
from feasible_mass.training.pack_attention import Seen, pack_attention
from feasible_mass.training.rows import IGNORED

PACK_TOKENS = 320  # enough for matmuls at full rate; attention grows with its square
_LONG_PREFIX = 96  # tokens. A shorter one is cheaper to repeat in each pack than to run alone
_MOST_LANE_TOKENS = 768  # a longer pack runs alone, so that two never hold memory together

Result = TypeVar("Result")
RowLoss = Callable[[Row, Tensor], Tensor]  # from a row and its logits, to the sums of its terms


class Pack:
    def __init__(self, rows: list[Row], start: int) -> None:
        """`rows` are sorted by their inputs. Their first `start` tokens are the group's prefix."""
        self.rows, self._start = rows, start
        self.token_ids: list[int] = []
        self._positions: list[int] = []
        self._slots: list[list[int]] = []  # for each row, where its tokens lie
        for before, row in zip([None, *rows], rows, strict=False):
            kept = self._slots[-1][: _shared(before, row) - start] if before else []
            first, end = start + len(kept), len(self.token_ids)
            self.token_ids += row.inputs[first:]
            self._positions += range(first, len(row.inputs))
            self._slots.append([*kept, *range(end, len(self.token_ids))])

    def logits(self, model: PreTrainedModel, states: list[Tensor]) -> dict[Row, Tensor]:
        """Return each row's logits `(steps, vocab)`. `states` are those of the group's prefix."""
        read = [
            slots[at - self._start]
            for row, slots in zip(self.rows, self._slots, strict=True)
            for at in row.supervised
        ]
        logits = model(
            input_ids=torch.tensor([self.token_ids]),
            position_ids=torch.tensor([self._positions]),
            attention_mask=(mask := self._mask()),
            seen=Seen.of(mask),
            logits_to_keep=torch.tensor(read, dtype=torch.long),
            cache=DynamicCache(zip(states[::2], states[1::2], strict=True)) if states else None,
            use_cache=bool(states),
        ).logits[0]
        sizes = [len(row.supervised) for row in self.rows]
        return dict(zip(self.rows, logits.split(sizes), strict=True))

    def _mask(self) -> Tensor | None:
        if len(self.rows) == 1 and not self._start:
            return None  # causal attention then skips the half that is hidden
        size = len(self.token_ids)
        own = torch.zeros(size, size, dtype=torch.bool)
        for slots in map(torch.tensor, self._slots):
            own[slots[:, None], slots] = True
        visible = torch.cat([own.new_ones(size, self._start), own.tril()], dim=1)
        return torch.where(visible, 0.0, -torch.inf)[None, None]


class Group(NamedTuple):
    prefix: list[int]  # empty where the rows share no long one
    packs: list[Pack]


def plan_groups(rows: list[Row], lanes: int, prefixes_alone: bool = True) -> list[Group]:
    """Return the step's groups. A group's packs are about equally long, and their number is a
    multiple of `lanes` where the rows allow. Without `prefixes_alone`, a long prefix and its rows
    are one pack."""
    groups, loose = [], []
    for members, length in _by_prefix(sorted(rows, key=lambda row: row.inputs)):
        if len(members) == 1:
            loose += members
        elif prefixes_alone:
            groups.append(Group(members[0].inputs[:length], _packs(members, length, lanes)))
        else:
            groups.append(Group([], [Pack(members, 0)]))
    return [*groups, Group([], _packs(loose, 0, lanes))] if loose else groups


def _shared(first: Row, second: Row) -> int:
    return shared_length(first.inputs, second.inputs)


def _by_prefix(rows: list[Row]) -> list[tuple[list[Row], int]]:
    """Return runs of rows, each with the length of the unsupervised prefix that they share."""
    runs: list[tuple[list[Row], int]] = []
    for row in rows:
        unsupervised = row.supervised[0]
        if runs:
            members, length = runs[-1]
            shared = min(length, unsupervised, _shared(members[-1], row))
            saves_more = shared * len(members) >= length * (len(members) - 1)
            if shared >= _LONG_PREFIX and saves_more:
                runs[-1] = [*members, row], shared
                continue
        runs.append(([row], unsupervised))
    return runs


def _packs(rows: list[Row], start: int, lanes: int) -> list[Pack]:
    shared = [_shared(*pair) for pair in pairwise(rows)]
    # Every pack pays for what all rows begin with, so the first row is not charged for it.
    costs = [
        max(1, len(row.inputs) - length)
        for row, length in zip(rows, [min(shared, default=start), *shared], strict=True)
    ]
    ends, total = list(accumulate(costs)), sum(costs)
    count = lanes * ceil(total / (lanes * PACK_TOKENS))
    parts = groupby(range(len(rows)), lambda at: (2 * ends[at] - costs[at]) * count // (2 * total))
    return [Pack([rows[at] for at in part], start) for _, part in parts]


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
        for group in self._groups(rows, self._prefixes_alone):
            states = _prefix_states(self._model, group.prefix)
            leaves = [each.detach().requires_grad_(each.requires_grad) for each in states]
            inputs = trained + [leaf for leaf in leaves if leaf.requires_grad]
            run = partial(self._pack, loss, weights, leaves, inputs)
            for terms, gradients in self._map(run, group):
                sums.append(terms)
                _accumulate(inputs, gradients)
            if reached := [at for at, leaf in enumerate(leaves) if leaf.grad is not None]:
                torch.autograd.backward(
                    [states[at] for at in reached], [leaves[at].grad for at in reached]
                )
        return torch.stack(sums).sum(0)

    @torch.no_grad()
    def logits(self, rows: list[Row]) -> dict[Row, Tensor]:
        """Return each row's logits `(steps, vocab)`, with no gradient."""
        found: dict[Row, Tensor] = {}
        for group in self._groups(rows, True):
            states = _prefix_states(self._model, group.prefix)
            run = partial(Pack.logits, model=self._model, states=states)
            for logits in self._map(torch.no_grad()(run), group):  # each thread has its own mode
                found |= logits
        return found

    def _groups(self, rows: list[Row], prefixes_alone: bool) -> Iterator[Group]:
        with pack_attention(self._model):
            yield from plan_groups(rows, self._lanes, prefixes_alone)

    def _map(self, run: Callable[[Pack], Result], group: Group) -> Iterator[Result]:
        """Yield results in the packs' order, so that sums do not depend on the lanes' timing."""
        longest = max(len(pack.token_ids) for pack in group.packs)
        if self._lanes > 1 and len(group.packs) > 1 and longest <= _MOST_LANE_TOKENS:
            end_own_threads()  # they would spin on the lanes' cores
            return self._pool.map(run, group.packs)
        return map(run, group.packs)

    def _pack(
        self, loss: RowLoss, weights: Tensor, states: list[Tensor], inputs: list[Tensor], pack: Pack
    ) -> tuple[Tensor, tuple[Tensor | None, ...]]:
        terms = torch.stack([loss(*each) for each in pack.logits(self._model, states).items()]).sum(
            0
        )
        return terms.detach(), torch.autograd.grad(terms @ weights, inputs, allow_unused=True)


def _prefix_states(model: PreTrainedModel, prefix: list[int]) -> list[Tensor]:
    """Return the prefix's keys and values: those of the first layer, of the second, and so on."""
    if not prefix:
        return []
    cache = DynamicCache()
    model(input_ids=torch.tensor([prefix]), cache=cache, use_cache=True, logits_to_keep=1)
    return [each for layer in cache.layers for each in (layer.keys, layer.values)]


def _accumulate(tensors: list[Tensor], gradients: tuple[Tensor | None, ...]) -> None:
    for tensor, gradient in zip(tensors, gradients, strict=True):
        if gradient is not None:
            # A fused optimizer reads a gradient in its weight's layout.
            tensor.grad = gradient.contiguous() if tensor.grad is None else tensor.grad + gradient


def _can_run_twice_at_once(model: PreTrainedModel) -> bool:
    """Two lanes would make dropout irreproducible, and quantised layers keep state."""
    rates = [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)]
    rates += [getattr(module, "attention_dropout", 0) for module in model.modules()]
    has_dropout = any(rate for rate in rates if isinstance(rate, int | float))
    return not (has_dropout or getattr(model, "is_quantized", False))


@torch.no_grad()
def can_pack(model: PreTrainedModel) -> bool:
    """Try packing on a small group, since a config does not show all that mixes tokens."""
    if not has_only_full_attention(model):
        return False
    ids = torch.tensor([[11, 12, 13, 14, 15, 16, 20], [11, 12, 13, 17, 18, 19, 20]])
    rows = [Row(each, each.index_fill(0, torch.arange(3), IGNORED)) for each in ids]
    was_training = model.training
    try:
        expected = model.eval()(input_ids=ids, use_cache=False).logits[:, 2:-1]
        with pack_attention(model):
            logits = Pack(rows, start=2).logits(model, _prefix_states(model, [11, 12]))
        found = torch.stack(list(logits.values()))
        return bool((found - expected).norm() < 1e-4 * expected.norm())
    except (TypeError, ValueError, RuntimeError, AttributeError) as failure:
        if is_out_of_memory(failure):
            raise
        return False
    finally:
        model.train(was_training)
