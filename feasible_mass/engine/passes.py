"""Runs a step's tokens through the model, in passes of bounded size.

On CPU two passes run side by side, with half of the threads each. That is faster than one after
the other, because Python and the small operations of one overlap with the other's.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, groupby
from math import ceil

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from feasible_mass.engine import tree_attention
from feasible_mass.engine.hardware import lane_pool
from feasible_mass.engine.packed_weights import PackedLinear
from feasible_mass.engine.paged_attention import PagedLayout, Pages, stretches
from feasible_mass.engine.tree_attention import InPlaceLayout, Layout
from feasible_mass.engine.tree_cache import Query

PASS_TOKENS = 768  # enough for matmuls at full rate; it bounds the activations and the masks
PAGED_PASS_TOKENS = 4096
_WORTH_SPLITTING = 128  # in tokens. Each pass reads all the weights, which a short one cannot hide
_WORTH_SPLITTING_PACKED = 48  # where a pass need not pack them too
_CACHE_COST = 2  # attending to one more cache takes about as long as this many tokens
# Not cuDNN's, which builds a plan for every new length.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def is_paged(model: PreTrainedModel) -> bool:
    return model.device.type != "cpu"


class Passes:
    def __init__(self, model: PreTrainedModel) -> None:
        model.set_attn_implementation(tree_attention.NAME)
        self._model, threads = model, torch.get_num_threads()
        self._pages = Pages() if is_paged(model) else None
        self._lanes = 2 if not self._pages and threads % 2 == 0 else 1
        is_packed = isinstance(model.get_output_embeddings(), PackedLinear)
        self._worth_splitting = _WORTH_SPLITTING_PACKED if is_packed else _WORTH_SPLITTING
        self._pool = lane_pool(self._lanes)
        self.tokens = PAGED_PASS_TOKENS if self._pages else 2 * PASS_TOKENS  # that run together

    def logits(self, queries: list[Query], read: set[int]) -> Tensor:
        """Return the logits of the queries at `read`. A query may attend only to earlier ones."""
        layouts: list[Layout] = []
        reads, device = [], self._model.device
        if self._pages:
            self._pages.open(list(dict.fromkeys(query.cache for query in queries)))
        for part in stretches(queries, self.tokens) if self._pages else self._split(queries):
            own = [queries[at] for at in part]
            if self._pages:
                layouts.append(PagedLayout(own, device, self._pages))
            else:
                layouts.append(InPlaceLayout(own, device, layouts[-1] if layouts else None))
            reads.append([row for row, at in enumerate(part) if at in read])
        with sdpa_kernel(_KERNELS):
            if len(layouts) == 1:
                return self._forward(layouts[0], reads[0])
            logits: Iterator[Tensor] = map(self._forward, layouts, reads)
            if self._lanes > 1:
                with suppress(RuntimeError):  # Python closes the pool when the main thread ends
                    logits = self._pool.map(self._forward, layouts, reads)
            return torch.cat(list(logits))

    def _split(self, queries: list[Query]) -> list[list[int]]:
        """Split the queries' indices into stretches of equal cost."""
        costs = list(
            accumulate(
                1 + _CACHE_COST * (at > 0 and query.cache is not queries[at - 1].cache)
                for at, query in enumerate(queries)
            )
        )
        lanes = self._lanes if costs[-1] >= self._worth_splitting else 1
        count = lanes * ceil(costs[-1] / (lanes * PASS_TOKENS))
        parts = groupby(range(len(queries)), lambda at: (costs[at] - 1) * count // costs[-1])
        return [list(part) for _, part in parts]

    @torch.inference_mode()
    def _forward(self, layout: Layout, read: list[int]) -> Tensor:
        try:
            rows = torch.tensor(read, dtype=torch.long, device=self._model.device)
            return self._model(
                input_ids=layout.token_ids,
                position_ids=layout.positions,
                logits_to_keep=rows,
                use_cache=False,
                tree_layout=layout,
                read_rows=rows,
            ).logits[0]
        finally:
            layout.end()
