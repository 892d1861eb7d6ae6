"""Speculative decoding: guesses at a path's next tokens, which the next forward pass checks.

A job's first guess is its reference, whose steps the reference tax needs anyway. An output that
equals the reference therefore ends in one pass, so `compare`'s time says little about serving.
After that, a guess repeats what followed the output's last tokens in the prompt, the reference or
the output. A server prefers its `OutputHistory`. Text that the grammar forces is appended.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import takewhile

from cachetools import LRUCache

from feasible_mass.engine.job import DecodePath
from feasible_mass.grammar.grammars import Grammars, accepted_part

LONGEST_MATCH, LONGEST_GUESS = 16, 48  # tokens
MOST_CONTEXTS, MOST_SYMBOLS = 20_000, 16  # the history's bounds: in all, and after one context
PASS_COST = 24  # a forward pass takes about as long as this many more tokens in it
_COPY = -1  # the symbol for a copied value
_REQUEST_TOKENS = 512  # copied values are looked for in this many tokens at the prompt's end
_BEFORE_A_VALUE = re.compile(rb'(": ?"?|\[ ?"?)$')
_WORD = re.compile(rb" ?[^\s\0]{1,24}")
_PATTERN_LENGTHS = (12, 6, 3, 1)
_DOUBT = 0.3  # added to the count of a context, since what was seen once may be chance

Guess = Callable[[DecodePath], list[int] | None]  # None where it has nothing to go by


def speculated(
    path: DecodePath, grammars: Grammars, lookahead: int, better: Guess | None = None
) -> list[int]:
    """Return up to `lookahead` tokens that the path's grammar accepts. `better` is asked first."""
    if not (path.room and lookahead):
        return []
    done, reference = path.token_ids, list(path.job.reference_ids)
    scripted = path.on_reference or (reference and not done)
    guess = reference[len(done) :] if scripted else _guess(path, grammars, better)
    guess = guess[: min(lookahead, path.room - 1)]
    guess = list(takewhile(lambda token: token not in path.job.stop_ids, guess))
    return guess if path.matcher is None else accepted_part(path.matcher, guess)


def _guess(path: DecodePath, grammars: Grammars, better: Guess | None) -> list[int]:
    if not better or (repeat := better(path)) is None:
        repeat = _what_followed_before(path)
    return repeat if path.matcher is None else grammars.with_forced_text(path.matcher, repeat)


def _what_followed_before(path: DecodePath) -> list[int]:
    """Return the tokens that followed the output's latest ones where those last occurred."""
    text = "".join(map(chr, [*path.job.prompt_ids, *path.job.reference_ids, *path.token_ids]))
    for length in range(min(LONGEST_MATCH, len(path.token_ids)), 0, -1):
        if (found := text.rfind(text[-length:], 0, -1)) >= 0:
            trusted = length // 2 + 1  # on CPU a wrong guess costs as much as a right one
            return list(map(ord, text[found + length :][:trusted]))
    return []


class _Pattern:
    """An output's pattern so far, and the value that it is copying."""

    def __init__(self, prompt_ids: Sequence[int], texts: list[bytes]) -> None:
        self._texts = texts
        self._request = b"".join(texts[token] or b"\0" for token in prompt_ids[-_REQUEST_TOKENS:])
        self._symbols: tuple[int, ...] = ()
        self._written = self._value = b""

    @property
    def next_word(self) -> bytes:
        """What follows the value in the request."""
        if not self._value:
            return b""
        found = _WORD.match(self._request, self._request.rfind(self._value) + len(self._value))
        return found[0] if found else b""

    def contexts(self) -> list[Hashable]:
        """Return the contexts that may predict the next symbol, the most specific first."""
        stretches = [self._symbols[-length:] for length in _PATTERN_LENGTHS]
        if not self._value:
            return list(dict.fromkeys(stretches))
        word = self.next_word
        shape = bool(word), word.strip()[:1].isupper(), word.strip()[:1].isalnum()
        return [(stretches[1], word), (stretches[1], shape), word, *stretches[1:]]

    def take(self, token: int) -> int:
        """Return the token's symbol. Only a value's second and later tokens give `_COPY`."""
        text, symbol = self._texts[token], token
        if text and self._value and self._value + text in self._request:
            self._value, symbol = self._value + text, _COPY
        else:
            is_value = text.strip(b' "') and _BEFORE_A_VALUE.search(self._written)
            self._value = text if is_value and text in self._request else b""
            symbols = (*self._symbols, _COPY if self._value else token)
            self._symbols = symbols[-_PATTERN_LENGTHS[0] :]
        self._written = (self._written + text)[-8:]
        return symbol


class OutputHistory:
    """Guesses from a server's earlier outputs.

    A call alternates between text that other calls have too, and values that are copied from the
    request. So an output is reduced to its pattern, in which a copied value is one symbol, and what
    follows each stretch of a pattern is counted. The counts give the chance that a guess is right.
    """

    def __init__(self, grammars: Grammars) -> None:
        self._grammars = grammars
        self._counts: LRUCache[Hashable, Counter[int]] = LRUCache(MOST_CONTEXTS)

    def learn(self, prompt_ids: Sequence[int], token_ids: list[int]) -> None:
        pattern = _Pattern(prompt_ids, self._grammars.tokens.texts)
        for token in token_ids:
            contexts, symbol = pattern.contexts(), pattern.take(token)
            for context in contexts:
                counts = self._counts.setdefault(context, Counter())
                if symbol not in counts and len(counts) >= MOST_SYMBOLS:
                    counts[symbol] = counts.pop(counts.most_common()[-1][0])  # the total stays
                counts[symbol] += 1

    def guess(self, path: DecodePath, jobs: int) -> list[int] | None:
        """Return the tokens that are likely enough to be worth computing. A guess is shorter when
        more `jobs` share the pass, since each gains less from a saved pass."""
        if path.matcher is None:
            return None
        pattern = _Pattern(path.job.prompt_ids, self._grammars.tokens.texts)
        for token in path.token_ids:
            pattern.take(token)
        if not any(context in self._counts for context in pattern.contexts()):
            return None
        guess: list[int] = []
        chance, least = 1.0, 1 / (2 + PASS_COST / jobs)
        while len(guess) < LONGEST_GUESS:
            for token, share in self._options(pattern):
                is_worth_it = chance * share >= least and token not in path.job.stop_ids
                if is_worth_it and path.matcher.accept_token(token):
                    break
            else:
                break
            guess.append(token)
            pattern.take(token)
            chance *= share
        path.matcher.rollback(len(guess))
        return guess

    def _options(self, pattern: _Pattern) -> list[tuple[int, float]]:
        """Return the tokens that have followed here, each with its share, the likeliest first."""
        counts = next(filter(None, map(self._counts.get, pattern.contexts())), Counter())
        options = []
        for symbol, count in counts.most_common(3):
            tokens = [symbol]
            if symbol == _COPY:
                tokens = self._grammars.tokens_of_value(pattern.next_word.decode(errors="ignore"))
            options += [(token, count / (counts.total() + _DOUBT)) for token in tokens[:1]]
        return options
