"""What an engine must do, the plain engine, and which engine a model gets.

A model with full softmax attention in every layer gets the packed engine of `packed.py`, once a
small fork has given the logits of an ordinary pass. The rest get the plain one: sliding windows,
recurrent layers, and rotary positions that depend on the length. It runs a left-padded batch in
the model's own cache, one token a pass. It does not speculate or share prefixes, jobs join only
when the batch has ended, and a search is slow, because going back prefills the batch again.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

from feasible_mass.core.errors import InputError, is_out_of_memory, notice
from feasible_mass.engine.cpu_layers import can_fuse, fuse_layers, use_products
from feasible_mass.engine.job import Continuation, Prompt
from feasible_mass.engine.packed import PackedEngine
from feasible_mass.engine.products import Int8Product
from feasible_mass.engine.weights import attention_of


class Engine(Protocol):
    """Runs a model and keeps its KV cache. It knows nothing of grammars or stop tokens."""

    lookahead: int  # the most speculated tokens that it can check

    def order(self, prompt: Prompt) -> Any:
        """Return a key that sorts the prompts into the order that suits this engine."""

    def has_room(self, prompt: Prompt, live: list[Prompt]) -> bool:
        """Return whether `prompt` can join the next pass."""

    def read_ahead(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Prefill a piece of a long prompt. Return the prompts that must skip the next pass,
        because so much of them is unread that they would hold up the others."""

    def logits(self, paths: Sequence[Continuation]) -> tuple[Tensor, list[list[int]]]:
        """Return logits `(rows, vocab)`, and for each path its rows: one after its tokens, and one
        after each speculated token. A prompt's paths must be adjacent, and share rows for as long
        as they agree. Tokens that the cache no longer holds are computed again."""

    def finish(self, prompt: Prompt) -> None:
        """Note that the prompt has no more paths, so that its cache may be freed."""


class PlainEngine:
    lookahead = 0  # a sliding window or a recurrent state cannot take a wrong guess back

    def __init__(
        self, model: PreTrainedModel, batch_size: int, batch_tokens: int, kept_tokens: int = 0
    ) -> None:
        """`kept_tokens` has no effect: no prompt is cached after its batch has ended."""
        self._model, self._batch_size, self._batch_tokens = model, batch_size, batch_tokens
        self._rows: dict[tuple[Prompt, tuple[int, ...]], int] = {}
        self._cache: Any = None

    def order(self, prompt: Prompt) -> int:
        return -len(prompt.token_ids)

    def has_room(self, prompt: Prompt, live: list[Prompt]) -> bool:
        if any(each is live[0] for each, _ in self._rows):
            return False  # the batch has started
        longest = max(max(each.max_new_tokens, each.reference_length) for each in (prompt, *live))
        # Each path takes a copy of the prompt.
        width = max(len(each.token_ids) for each in (prompt, *live))
        forked = (1 + prompt.paths) * (width + longest)
        return len(live) < min(self._batch_size, self._batch_tokens // forked)

    def read_ahead(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        return []  # a batch is prefilled together

    def finish(self, prompt: Prompt) -> None:
        pass  # the next pass drops its rows

    def logits(self, paths: Sequence[Continuation]) -> tuple[Tensor, list[list[int]]]:
        keys = [(path.prompt, tuple(path.token_ids)) for path in paths]
        rows = {key: row for row, key in enumerate(dict.fromkeys(keys))}
        if all(tokens and (prompt, tokens[:-1]) in self._rows for prompt, tokens in rows):
            self._follow([self._rows[prompt, tokens[:-1]] for prompt, tokens in rows])
            inputs = [[tokens[-1]] for _, tokens in rows]
        else:  # a new batch, or a search that goes back to an earlier token
            inputs = self._start([[*prompt.token_ids, *tokens] for prompt, tokens in rows])
        positions = (self._mask.cumsum(-1) - 1).clamp(min=0)
        prepared = self._model.prepare_inputs_for_generation(
            self._tensor(inputs),
            attention_mask=self._mask,
            position_ids=positions[:, -len(inputs[0]) :],
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
            is_first_iteration=self._cache is None,
        )
        output = self._model(**prepared)
        if getattr(output, "cache", None) is None:
            raise InputError(
                f"a {self._model.config.model_type} model has no standard KV cache, so it cannot "
                "be decoded here. Use another architecture."
            )
        self._cache, self._rows = output.cache, rows
        return output.logits[:, -1], [[rows[key]] for key in keys]

    def _start(self, prompts: list[list[int]]) -> list[list[int]]:
        width = max(map(len, prompts))
        self._cache = None
        self._mask = self._tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts])
        return [[0] * (width - len(prompt)) + prompt for prompt in prompts]

    def _follow(self, parents: list[int]) -> None:
        """Reorder the batch. A row that is not listed has finished, and one listed twice forks."""
        if parents != list(range(len(self._mask))):
            index = self._tensor(parents)
            self._mask = self._mask[index]
            self._cache.reorder_cache(index)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)

    def _tensor(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, device=self._model.device)


def engine_for(model: PreTrainedModel, batch_size: int, batch_tokens: int) -> Engine:
    return engine_factory(model)(batch_size, batch_tokens)


def engine_factory(
    model: PreTrainedModel, may_fuse: bool = False, int8: bool = False
) -> Callable[..., Engine]:
    """Return the constructor of this model's engine. Make a new engine when the weights change.
    `may_fuse` allows fused layers, after which only the packed engine can run the model."""
    can_pack = has_only_full_attention(model) and _packing_changes_nothing(model)
    if can_pack and may_fuse and can_fuse(model):
        fuse_layers(model, int8)
    elif int8:
        use_products(model, Int8Product)
    if can_pack:
        return partial(PackedEngine, model)
    notice(f"A {model.config.model_type} model is decoded in padded batches, which is slower.")
    return partial(PlainEngine, model)


def has_only_full_attention(model: PreTrainedModel) -> bool:
    """Return whether every layer has full attention, and no position depends on the length."""
    rope_types = str([getattr(module, "rope_type", "") for module in model.modules()])
    return (
        model.is_backend_compatible()
        and attention_of(model) == "sdpa"
        and all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)
        and not any(kind in rope_types for kind in ("dynamic", "longrope"))
    )


@torch.inference_mode()
def _packing_changes_nothing(model: PreTrainedModel) -> bool:
    """Try the packed engine on a fork, since a config does not show all that mixes tokens."""
    prompt, guesses = [11, 12, 13], [[14, 15], [16, 17]]
    sequences = torch.tensor([prompt + guess for guess in guesses], device=model.device)
    expected = model(input_ids=sequences, use_cache=False).logits[:, len(prompt) - 1 :].float()
    shared = Prompt(prompt, len(guesses[0]))
    try:
        paths = [Continuation(shared, speculated=guess) for guess in guesses]
        logits, rows = PackedEngine(model, 1, 1).logits(paths)
        error = (logits[torch.tensor(rows)].float() - expected).norm() / expected.norm()
    except (TypeError, ValueError, RuntimeError, AttributeError, IndexError) as failure:
        if is_out_of_memory(failure):
            raise
        return False
    finally:
        model.set_attn_implementation("sdpa")
    return bool(error < (1e-4 if model.dtype == torch.float32 else 0.05))
