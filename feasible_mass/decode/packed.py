"""The fast engine: new prompts, outputs and drafts share unpadded forward passes."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.decode.passes import PASS_TOKENS, Passes
from feasible_mass.decode.paths import Job, Path
from feasible_mass.decode.tree_cache import Query, TreeCache
from feasible_mass.formats.token_text import shared_length


class PackedEngine:
    lookahead = 128

    def __init__(self, model: PreTrainedModel, batch_size: int, batch_tokens: int) -> None:
        self._passes, self._batch_size, self._batch_tokens = Passes(model), batch_size, batch_tokens
        self._caches: dict[Job, TreeCache] = {}
        self._latest: TreeCache | None = None

    def order(self, job: Job) -> Sequence[int]:
        """Each prompt then follows the one that it shares most with."""
        return job.prompt

    def has_room(self, job: Job, live: list[Job]) -> bool:
        joining = [each for each in live if each not in self._caches]
        return (
            len(live) < self._batch_size
            and sum(each.most_tokens for each in (job, *live)) <= self._batch_tokens
            and (not joining or _first_pass_tokens([*joining, job]) <= 2 * PASS_TOKENS)
        )

    def logits(self, paths: list[Path]) -> tuple[Tensor, list[list[int]]]:
        jobs = {job: list(group) for job, group in groupby(paths, lambda path: path.job)}
        self._caches = {job: self._caches.get(job) or self._open(job) for job in jobs}
        queries: list[Query] = []
        read: set[int] = set()  # the queries whose logits are wanted
        path_rows = []
        for job, cache in self._caches.items():
            queries += cache.prefill()
            row_of_slot: dict[int, int] = {}
            for placed in cache.place(jobs[job]):
                for query in placed:
                    if query.slots[-1] not in row_of_slot:
                        row_of_slot[query.slots[-1]] = len(read)
                        read.add(len(queries))
                        queries.append(query)
                path_rows.append([row_of_slot[query.slots[-1]] for query in placed])

        logits = self._passes.logits(queries, read)
        for cache in self._caches.values():
            cache.release_donor()
        return logits, path_rows

    def _open(self, job: Job) -> TreeCache:
        self._latest = TreeCache(job, self._latest)
        return self._latest


def _first_pass_tokens(jobs: list[Job]) -> int:
    """What the first prompt shares with the second, it most likely shared with the one before."""
    shared = [shared_length(first.prompt, second.prompt) for first, second in pairwise(jobs)]
    return sum(len(job.prompt) + len(job.reference) for job in jobs) - shared[0] - sum(shared)
