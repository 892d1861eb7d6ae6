"""The fast engine: new prompts, outputs and speculated tokens share unpadded forward passes."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.engine.interface import Continuation, Prompt
from feasible_mass.engine.passes import Passes, is_paged
from feasible_mass.engine.tree_cache import Query, TreeCache
from feasible_mass.formats.token_text import shared_length

KEPT_PROMPTS = 16
PIECE, PAGED_PIECE = 128, 2048  # tokens that a server reads between the steps of other requests
_WORTH_KEEPING = 64  # tokens that a kept prompt has, and a newer one lacks


class PackedEngine:
    lookahead = 128

    def __init__(
        self, model: PreTrainedModel, batch_size: int, batch_tokens: int, kept_tokens: int = 0
    ) -> None:
        """It keeps the latest prompt's cache for its prefix, and earlier ones in `kept_tokens`."""
        self._passes, self._batch_size, self._batch_tokens = Passes(model), batch_size, batch_tokens
        self._caches: dict[Prompt, TreeCache] = {}
        self._kept: list[TreeCache] = []
        self._kept_tokens = kept_tokens
        self._piece = PAGED_PIECE if is_paged(model) else PIECE
        self._long: set[Prompt] = set()  # too much of these is unread for one pass
        self._reading: dict[Prompt, TreeCache] = {}

    def order(self, prompt: Prompt) -> Sequence[int]:
        """Sort by tokens, so that each prompt follows the one that it shares most with."""
        return prompt.token_ids

    def has_room(self, prompt: Prompt, live: list[Prompt]) -> bool:
        joining = [each for each in live if each not in self._caches and each not in self._long]
        return (
            len(live) < self._batch_size
            and sum(each.most_tokens for each in (prompt, *live)) <= self._batch_tokens
            and (not joining or _first_pass_tokens([*joining, prompt]) <= self._passes.tokens)
        )

    def read_ahead(self, prompts: Sequence[Prompt]) -> set[Prompt]:
        """Read one piece, of the long prompt that is nearest to its end."""
        unread = {each: self._unread(each) for each in prompts if each not in self._caches}
        self._long = {each for each, tokens in unread.items() if tokens > self._piece}
        self._reading = {each: cache for each, cache in self._reading.items() if each in unread}
        if self._long:
            prompt = min((each for each in unread if each in self._long), key=unread.__getitem__)
            cache = self._reading[prompt] = self._reading.get(prompt) or self._open(prompt)
            queries = cache.prefill(self._piece)
            self._passes.logits(queries, {len(queries) - 1})
            cache.release_prefix_source()
        return self._long

    def logits(self, paths: Sequence[Continuation]) -> tuple[Tensor, list[list[int]]]:
        prompts = {prompt: list(own) for prompt, own in groupby(paths, lambda path: path.prompt)}
        self._caches = {
            each: self._caches.get(each) or self._reading.pop(each, None) or self._open(each)
            for each in prompts
        }
        queries: list[Query] = []
        wanted = []  # for each path, the queries whose logits it gets
        for prompt, cache in self._caches.items():
            queries += cache.prefill()
            query_of_slot: dict[int, int] = {}
            for path, placed in zip(prompts[prompt], cache.place(prompts[prompt]), strict=True):
                for query in placed:
                    if query_of_slot.setdefault(query.slots[-1], len(queries)) == len(queries):
                        queries.append(query)
                last = placed[len(placed) - 1 - len(path.speculated) :]
                wanted.append([query_of_slot[query.slots[-1]] for query in last])

        row_of = {at: row for row, at in enumerate(sorted({at for own in wanted for at in own}))}
        logits = self._passes.logits(queries, set(row_of))
        path_rows = [[row_of[at] for at in own] for own in wanted]
        for cache in self._caches.values():
            cache.release_prefix_source()
        return logits, path_rows

    def _unread(self, prompt: Prompt) -> int:
        sources = [self._reading[prompt]] if prompt in self._reading else self._kept
        return len(prompt.token_ids) - max((each.lends(prompt) for each in sources), default=0)

    def _open(self, prompt: Prompt) -> TreeCache:
        shared = {each: each.lends(prompt) for each in self._kept}
        source = max(shared, key=shared.__getitem__, default=None)
        if source and len(source.token_ids) - shared[source] < _WORTH_KEEPING:
            self._kept.remove(source)
        self._kept.append(cache := TreeCache(prompt, source))
        while self._kept[1:] and (
            len(self._kept) > KEPT_PROMPTS
            or sum(each.capacity for each in self._kept) > self._kept_tokens
        ):
            del self._kept[0]
        return cache


def _first_pass_tokens(prompts: list[Prompt]) -> int:
    """Estimate the tokens to compute, less the prefixes that neighbours share."""
    shared = [shared_length(a.token_ids, b.token_ids) for a, b in pairwise(prompts)]
    total = sum(len(prompt.token_ids) + prompt.reference_length for prompt in prompts)
    return total - shared[0] - sum(shared)
