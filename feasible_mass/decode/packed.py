"""The fast engine: new prompts, outputs and drafts share unpadded forward passes."""

from collections.abc import Sequence
from itertools import groupby
from math import ceil

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import PreTrainedModel

from feasible_mass.decode import tree_attention
from feasible_mass.decode.paths import Job, Path
from feasible_mass.decode.tree_cache import Query, TreeCache

PASS_TOKENS = 768  # enough for matmuls at full rate; it bounds the activations and the masks
# Not cuDNN's, which builds a plan for every new length.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class PackedEngine:
    lookahead = 128

    def __init__(self, model: PreTrainedModel, batch_size: int, batch_tokens: int) -> None:
        model.set_attn_implementation(tree_attention.NAME)
        self._model, self._batch_size, self._batch_tokens = model, batch_size, batch_tokens
        self._caches: dict[Job, TreeCache] = {}
        self._latest: TreeCache | None = None

    def order(self, job: Job) -> Sequence[int]:
        """Each prompt then follows the one that it shares most with."""
        return job.prompt

    def has_room(self, job: Job, live: list[Job]) -> bool:
        new = [each for each in (job, *live) if each not in self._caches]
        return (
            len(live) < self._batch_size
            and sum(each.most_tokens for each in (job, *live)) <= self._batch_tokens
            and (len(new) == 1 or sum(len(e.prompt) + len(e.reference) for e in new) <= PASS_TOKENS)
        )

    def logits(self, paths: list[Path]) -> tuple[Tensor, list[list[int]]]:
        jobs = {job: list(group) for job, group in groupby(paths, lambda path: path.job)}
        self._caches = {job: self._caches.get(job) or self._open(job) for job in jobs}
        queries: list[Query] = []
        read: list[int] = []  # the queries whose logits are wanted
        path_rows = []
        for job, cache in self._caches.items():
            queries += cache.prefill()
            row_of_slot: dict[int, int] = {}
            for placed in cache.place(jobs[job]):
                for query in placed:
                    if query.slots[-1] not in row_of_slot:
                        row_of_slot[query.slots[-1]] = len(read)
                        read.append(len(queries))
                        queries.append(query)
                path_rows.append([row_of_slot[query.slots[-1]] for query in placed])

        size = ceil(len(queries) / ceil(len(queries) / PASS_TOKENS))
        parts = [
            self._forward(queries[at : at + size], [i - at for i in read if at <= i < at + size])
            for at in range(0, len(queries), size)
        ]
        for cache in self._caches.values():
            cache.release_donor()
        return torch.cat(parts) if len(parts) > 1 else parts[0], path_rows

    def _open(self, job: Job) -> TreeCache:
        self._latest = TreeCache(job, self._latest)
        return self._latest

    def _forward(self, queries: list[Query], read: list[int]) -> Tensor:
        device = self._model.device
        with sdpa_kernel(_KERNELS):
            return self._model(
                input_ids=torch.tensor([[each.token for each in queries]], device=device),
                position_ids=torch.tensor([[len(e.slots) - 1 for e in queries]], device=device),
                logits_to_keep=torch.tensor(read, dtype=torch.long, device=device),
                use_cache=False,
                tree_layout=tree_attention.Layout(queries, device),
            ).logits[0]
