"""What an engine is given, and what it must do. It knows nothing of grammars or stopping."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Prompt:
    """The numbers say how much cache its continuations may need."""

    token_ids: Sequence[int]
    max_new_tokens: int = 0
    reference_length: int = 0
    paths: int = 2  # that may each write `max_new_tokens` at once

    @property
    def most_tokens(self) -> int:
        return len(self.token_ids) + self.paths * self.max_new_tokens + self.reference_length


@dataclass(eq=False)
class Continuation:
    prompt: Prompt
    token_ids: list[int] = field(default_factory=list)
    speculated: list[int] = field(default_factory=list)  # a guess at the tokens that follow


class Engine(Protocol):
    """Runs a model, and keeps the KV cache of the continuations that it was last given."""

    lookahead: int  # the most speculated tokens that it can check

    def order(self, prompt: Prompt) -> Any:
        """Return a key that sorts the prompts into the order that suits this engine."""

    def has_room(self, prompt: Prompt, live: list[Prompt]) -> bool:
        """Say whether `prompt` can join the next pass."""

    def read_ahead(self, prompts: Sequence[Prompt]) -> set[Prompt]:
        """Read a piece of what is long among the live prompts. Return those that must sit out the
        next pass, because they would hold up the others."""

    def logits(self, paths: Sequence[Continuation]) -> tuple[Tensor, list[list[int]]]:
        """Return logits `(rows, vocab)`, and for each path its rows: after its tokens, and after
        each speculated one. Paths of one prompt share rows for as long as they agree. What a
        path's tokens lack in the cache is computed again."""
