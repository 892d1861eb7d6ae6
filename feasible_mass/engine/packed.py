"""The packed engine: new prompts, outputs and speculated tokens share unpadded forward passes.

Jobs join as others end. A step's tokens are split into passes of bounded size. On CPU two passes
run side by side with half of the threads each, so that one's Python and small operations overlap
with the other's matmuls. A server reads a long prompt in pieces, and its other jobs go on between.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby, pairwise
from math import ceil

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from feasible_mass.engine import attention
from feasible_mass.engine.attention import InPlaceLayout, Layout, PagedLayout, paged_passes
from feasible_mass.engine.hardware import end_own_threads, lane_pool
from feasible_mass.engine.job import Continuation, Prompt
from feasible_mass.engine.kv_cache import KVStore, Query
from feasible_mass.engine.products import Int8Product, PackedProduct
from feasible_mass.formats.token_text import shared_length

PASS_TOKENS = 768  # enough for matmuls at full rate; it bounds the activations and the masks
PAGED_PASS_TOKENS = 4096
PIECE, PAGED_PIECE = 128, 2048  # tokens of a long prompt that a server reads in one step
# Each pass reads all the weights, so fewer tokens than this are not split into two passes.
_WORTH_SPLITTING, _WORTH_SPLITTING_PACKED = 128, 48  # with plain weights, and with packed ones
_CACHE_COST = 2  # attending to one more cache takes about as long as this many tokens
# Not cuDNN's kernel, which builds a plan for every new length.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def is_paged(model: PreTrainedModel) -> bool:
    return model.device.type != "cpu"


class PackedEngine:
    lookahead = 128

    def __init__(
        self, model: PreTrainedModel, batch_size: int, batch_tokens: int, kept_tokens: int = 0
    ) -> None:
        """Finished prompts stay cached for their prefixes, up to `kept_tokens` in all."""
        model.set_attn_implementation(attention.NAME)
        self._model, self._batch_size, self._batch_tokens = model, batch_size, batch_tokens
        self._store = KVStore(kept_tokens, paged := is_paged(model))
        self._piece = PAGED_PIECE if paged else PIECE
        self._tokens_at_once = PAGED_PASS_TOKENS if paged else 2 * PASS_TOKENS
        self._lanes = 2 if not paged and torch.get_num_threads() % 2 == 0 else 1
        self._threads = lane_pool(self._lanes)
        self._is_int8 = any(isinstance(each, Int8Product) for each in model.modules())
        is_packed = isinstance(model.get_output_embeddings(), PackedProduct | Int8Product)
        self._worth_splitting = _WORTH_SPLITTING_PACKED if is_packed else _WORTH_SPLITTING

    def order(self, prompt: Prompt) -> Sequence[int]:
        """Sort by tokens, so that each prompt follows the one that it shares most with."""
        return prompt.token_ids

    def has_room(self, prompt: Prompt, live: list[Prompt]) -> bool:
        joining = [each for each in live if each not in self._store.caches]
        return (
            len(live) < self._batch_size
            and sum(each.most_tokens for each in (prompt, *live)) <= self._batch_tokens
            and (not joining or _first_pass_tokens([*joining, prompt]) <= self._tokens_at_once)
        )

    def read_ahead(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Prefill one piece of the long prompt that is nearest to its end."""
        missing = {each: self._store.missing(each) for each in prompts}
        if long := [each for each in prompts if missing[each] > self._piece]:
            queries = self._store.open(min(long, key=missing.__getitem__)).prefill(self._piece)
            self._compute(queries, {len(queries) - 1})
        return long

    def logits(self, paths: Sequence[Continuation]) -> tuple[Tensor, list[list[int]]]:
        queries: list[Query] = []
        wanted = []  # for each path, the queries whose logits it gets
        for prompt, group in groupby(paths, lambda path: path.prompt):
            cache, own = self._store.open(prompt), list(group)
            queries += cache.prefill()
            query_of_slot: dict[int, int] = {}
            for path, placed in zip(own, cache.place(own), strict=True):
                for query in placed:
                    if query_of_slot.setdefault(query.slots[-1], len(queries)) == len(queries):
                        queries.append(query)
                last = placed[len(placed) - 1 - len(path.speculated) :]
                wanted.append([query_of_slot[query.slots[-1]] for query in last])
        row_of = {at: row for row, at in enumerate(sorted({at for own in wanted for at in own}))}
        return self._compute(queries, set(row_of)), [[row_of[at] for at in own] for own in wanted]

    def finish(self, prompt: Prompt) -> None:
        self._store.finish(prompt)

    def _compute(self, queries: list[Query], read: set[int]) -> Tensor:
        """Return the logits of the queries at `read`. A query may attend only to earlier ones."""
        store, passes, earlier = self._store, [], None
        parts = (
            paged_passes(queries, self._tokens_at_once) if store.is_paged else self._split(queries)
        )
        for part in parts:
            own = [queries[at] for at in part]
            if store.is_paged:
                layout: Layout = PagedLayout(own, store, self._model.device)
            else:
                layout = earlier = InPlaceLayout(own, earlier, self._is_int8)
            passes.append((own, layout, [row for row, at in enumerate(part) if at in read]))
        with sdpa_kernel(_KERNELS):
            results: Iterator[Tensor] = (self._forward(*each) for each in passes)
            if self._lanes > 1 and len(passes) > 1:
                end_own_threads()  # they would spin on the lanes' cores
                with suppress(RuntimeError):  # Python closes the pool when the main thread ends
                    results = self._threads.map(lambda each: self._forward(*each), passes)
            logits = list(results)
        store.trim()
        return torch.cat(logits) if len(logits) > 1 else logits[0]

    def _split(self, queries: list[Query]) -> list[list[int]]:
        """Split the queries' indices into CPU passes of equal cost."""
        changes = (query.cache is not before.cache for before, query in pairwise(queries))
        costs = list(accumulate((1 + _CACHE_COST if each else 1 for each in changes), initial=1))
        lanes = self._lanes if costs[-1] >= self._worth_splitting else 1
        count = lanes * ceil(costs[-1] / (lanes * PASS_TOKENS))
        parts = groupby(range(len(queries)), lambda at: (costs[at] - 1) * count // costs[-1])
        return [list(part) for _, part in parts]

    @torch.inference_mode()
    def _forward(self, queries: list[Query], layout: Layout, read: list[int]) -> Tensor:
        device = self._model.device
        try:
            rows = torch.tensor(read, dtype=torch.long, device=device)
            return self._model(
                input_ids=torch.tensor([[each.token for each in queries]], device=device),
                position_ids=torch.tensor([[len(q.slots) - 1 for q in queries]], device=device),
                logits_to_keep=rows,
                use_cache=False,
                tree_layout=layout,
                read_rows=rows,
            ).logits[0]
        finally:
            layout.end()


def _first_pass_tokens(prompts: list[Prompt]) -> int:
    """Estimate the tokens to compute, less the prefixes that neighbours share."""
    shared = [shared_length(a.token_ids, b.token_ids) for a, b in pairwise(prompts)]
    total = sum(len(prompt.token_ids) + prompt.reference_length for prompt in prompts)
    return total - shared[0] - sum(shared)
