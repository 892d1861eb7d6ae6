"""Keys in any order, each once and with the required ones, on top of xgrammar's `any_order`.

xgrammar's mask allows too much. The tokens that could break one of those rules are run through
an automaton whose states are built as they are reached, and those that it rejects are cleared.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from xgrammar import GrammarMatcher

from feasible_mass.grammar.key_frames import REPLY, Key, Reading, Tag, after
from feasible_mass.grammar.matcher import Narrowed
from feasible_mass.grammar.tags import Grammar

_MOST_STATES = 20_000  # of one grammar. Past it they are built anew
_REPLYING = Reading((REPLY, None))


@dataclass(eq=False)
class _State:
    readings: frozenset[Reading]
    by_byte: dict[int, "_State | None"] = field(default_factory=dict)

    @cached_property
    def judges_every_token(self) -> bool:
        """Elsewhere only a token with a quote, a comma or a closing brace can break a rule."""
        tops = (each.stack and each.stack[0] for each in self.readings)
        in_a_listed_key = all(isinstance(top, Key) and not top.is_free for top in tops)
        return in_a_listed_key or not all(each.is_sound for each in self.readings)


class KeyRules:
    """The automaton of one grammar."""

    def __init__(self, grammar: Grammar) -> None:
        self._first = frozenset({Reading((Tag(grammar), None))})
        self._states: dict[frozenset[Reading], _State] = {}

    def start(self) -> _State:
        return self._state(self._first)

    def after(self, state: _State, text: bytes) -> _State | None:
        """Return None if a rule is broken. The text must be one that xgrammar accepts."""
        for byte in text:
            if byte not in state.by_byte:
                state.by_byte[byte] = self._next(state.readings, bytes([byte]))
            if (reached := state.by_byte[byte]) is None:
                return None
            state = reached
        return state

    def _next(self, readings: frozenset[Reading], byte: bytes) -> _State | None:
        strict = len(readings - {_REPLYING}) > 1
        found = {
            Reading(new.stack, new.is_sound and old.is_sound)
            for old in readings
            for new in after(byte, old.stack, strict)
        }
        if byte == b"{" and len(found) > 1:  # a call has begun, which no reply may hold
            found.discard(_REPLYING)
        sound = {each for each in found if each.is_sound}
        unsound = {each for each in found if Reading(each.stack) not in sound}
        return self._state(frozenset(sound | unsound)) if sound else None

    def _state(self, readings: frozenset[Reading]) -> _State:
        if len(self._states) > _MOST_STATES:
            self._states.clear()
        return self._states.setdefault(readings, _State(readings))


class TokenBytes:
    """What each token spells. A stop token spells nothing."""

    def __init__(self, texts: Sequence[bytes], stop_ids: Collection[int]) -> None:
        self.texts = [b"" if at in stop_ids else text for at, text in enumerate(texts)]

    @cached_property
    def with_punctuation(self) -> NDArray[np.intp]:
        return np.flatnonzero([len(t.translate(None, b'",}')) < len(t) for t in self.texts])


class AnyOrderMatcher(Narrowed[_State]):
    def __init__(self, matcher: GrammarMatcher, rules: KeyRules, tokens: TokenBytes) -> None:
        super().__init__(matcher, rules.start())
        self._rules, self._tokens = rules, tokens

    def _after(self, token: int) -> _State | None:
        return self._rules.after(self._states[-1], self._tokens.texts[token])

    def _clear_forbidden(self, words: NDArray[np.int32]) -> None:
        state, texts = self._states[-1], self._tokens.texts
        if state.readings == {_REPLYING}:
            return
        judged = (
            np.arange(len(texts)) if state.judges_every_token else self._tokens.with_punctuation
        )
        for token in judged[words[judged // 32] >> judged % 32 & 1 == 1].tolist():
            if not self._rules.after(state, texts[token]):
                words[token // 32] ^= np.int32(1) << token % 32
