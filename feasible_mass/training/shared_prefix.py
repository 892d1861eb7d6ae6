"""Rows that begin alike, as those with the same tools do, share one pass over that beginning."""

import torch
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.decode.engines import has_only_full_attention
from feasible_mass.formats.token_text import shared_length
from feasible_mass.training.rows import IGNORED, target_logits, unpadded

_LEAST_SHARE = 1 / 3  # of a row. Less saves too little to pay for attention over the other rows
_MOST_BRANCH_TOKENS = 1024  # beyond the first row; attention is computed for every pair of tokens


class _Tree:
    """Rows as one run of tokens, in which each token sees only those of its own rows."""

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._positions: list[int] = []
        self.slots: dict[int, list[int]] = {}  # by row: where its tokens lie
        self._latest: list[int] = []

    def takes(self, ids: list[int]) -> bool:
        shared = self._shared(ids)
        branches = len(self._tokens) - len(next(iter(self.slots.values()))) + len(ids) - shared
        return shared >= _LEAST_SHARE * len(ids) and branches <= _MOST_BRANCH_TOKENS

    def add(self, row: int, ids: list[int]) -> None:
        shared, start = self._shared(ids), len(self._tokens)
        self._tokens += ids[shared:]
        self._positions += range(shared, len(ids))
        self._latest = self.slots[row] = [*self._latest[:shared], *range(start, len(self._tokens))]

    def logits(self, model: torch.nn.Module, wanted: list[Tensor]) -> tuple[Tensor, ...]:
        """For each row, at the positions that it wants."""
        visible = torch.zeros(len(self._tokens), len(self._tokens), dtype=torch.bool)
        paths = [torch.tensor(slots) for slots in self.slots.values()]
        for path in paths:
            visible[path[:, None], path] = True
        logits = model(
            input_ids=torch.tensor([self._tokens]),
            position_ids=torch.tensor([self._positions]),
            attention_mask=visible.tril()[None, None],
            logits_to_keep=torch.cat([path[at] for path, at in zip(paths, wanted, strict=True)]),
            use_cache=False,
        ).logits[0]
        return logits.split([len(at) for at in wanted])

    def _shared(self, ids: list[int]) -> int:
        return shared_length([self._tokens[slot] for slot in self._latest], ids)


def logits_sharing_prefixes(
    model: torch.nn.Module, batch: dict[str, Tensor]
) -> list[tuple[Tensor, Tensor]]:
    """`target_logits` for each row of a padded batch, on CPU."""
    rows = list(unpadded(batch))
    trees: list[_Tree] = []
    for ids, number in sorted((ids[:-1].tolist(), number) for number, (ids, _) in enumerate(rows)):
        if not trees or not trees[-1].takes(ids):
            trees.append(_Tree())
        trees[-1].add(number, ids)
    found = {}
    for tree in trees:
        numbers = list(tree.slots)
        if len(numbers) == 1:  # with no mask, attention skips the half that is hidden
            found[numbers[0]] = target_logits(model, *rows[numbers[0]])
            continue
        labels = [rows[number][1][1:] for number in numbers]
        logits = tree.logits(model, [(each != IGNORED).nonzero()[:, 0] for each in labels])
        for number, own, each in zip(numbers, logits, labels, strict=True):
            found[number] = own, each[each != IGNORED]
    return [found[number] for number in range(len(rows))]


@torch.no_grad()
def can_share_prefixes(model: PreTrainedModel) -> bool:
    """A config does not show every way in which a model mixes tokens, so try a fork."""
    if not has_only_full_attention(model):
        return False
    ids = torch.tensor([[11, 12, 13, 14, 15, 16], [11, 12, 13, 17, 18, 19]])
    batch = {"input_ids": ids, "labels": ids, "attention_mask": torch.ones_like(ids)}
    was_training = model.training
    try:
        expected = model.eval()(input_ids=ids[:, :-1], use_cache=False).logits
        found = torch.stack([logits for logits, _ in logits_sharing_prefixes(model, batch)])
        return bool((found - expected).norm() < 1e-4 * expected.norm())
    except (TypeError, ValueError, RuntimeError):
        return False
    finally:
        model.train(was_training)
