"""What decoding asks of a grammar's matcher. xgrammar's own fits, and ours wrap it."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

State = TypeVar("State")


class Matcher(Protocol):
    def accept_token(self, token: int, /) -> bool: ...

    def fill_next_token_bitmask(self, bitmask: Tensor, row: int, /) -> object: ...

    def rollback(self, count: int, /) -> None: ...

    def fork(self) -> Self: ...

    def is_terminated(self) -> bool: ...

    def find_jump_forward_string(self) -> str: ...


class Narrowed(ABC, Generic[State]):
    """A matcher with a rule of our own on top, whose state follows the tokens that are taken."""

    def __init__(self, matcher: Matcher, start: State) -> None:
        self._matcher, self._states = matcher, [start]  # one more for each token taken

    @abstractmethod
    def _after(self, token: int) -> State | None:
        """Return None where the token breaks the rule."""

    @abstractmethod
    def _clear_forbidden(self, words: NDArray[np.int32]) -> None:
        """Clear the tokens that break the rule, in a mask that the inner matcher has filled."""

    @property
    def innermost(self) -> Matcher:
        return self._matcher.innermost if isinstance(self._matcher, Narrowed) else self._matcher

    def narrow(self, words: NDArray[np.int32]) -> None:
        """Apply our rules to the mask of the innermost matcher."""
        if isinstance(self._matcher, Narrowed):
            self._matcher.narrow(words)
        self._clear_forbidden(words)

    def fill_next_token_bitmask(self, bitmask: Tensor, row: int) -> None:
        self.innermost.fill_next_token_bitmask(bitmask, row)
        self.narrow(bitmask[row].numpy())

    def accept_token(self, token: int) -> bool:
        if not self._matcher.accept_token(token):
            return False
        if (state := self._after(token)) is None:
            self._matcher.rollback(1)
        else:
            self._states.append(state)
        return state is not None

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count)
        del self._states[len(self._states) - count :]

    def fork(self) -> Self:
        fork = copy(self)
        fork._matcher, fork._states = self._matcher.fork(), list(self._states)
        return fork

    def is_terminated(self) -> bool:
        return self._matcher.is_terminated()

    def find_jump_forward_string(self) -> str:
        return self._matcher.find_jump_forward_string()
