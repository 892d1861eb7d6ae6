"""Guesses a call's next tokens from a server's earlier outputs.

A call alternates between text that other calls have too, and values that are copied from the
request. So an output is reduced to its pattern, in which a copied value is one symbol, and what
follows each stretch of a pattern is counted. The request's words are counted too, since they hint
at the tool, at the next key, and at where a value begins. The counts give the chance that a guess
is right.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from cachetools import LRUCache

from feasible_mass.engine.job import DecodePath
from feasible_mass.grammar.grammars import Grammars

LONGEST_GUESS = 48  # tokens
MOST_CONTEXTS, MOST_SYMBOLS = 30_000, 16  # the history's bounds: in all, and after one context
PASS_COST = 16  # a forward pass takes about as long as this many more tokens in it
_COPY = -1  # the symbol for a copied value
_REQUEST_TOKENS = 512  # copied values are looked for in this many tokens at the prompt's end
_HINTING_WORDS = 32  # at the prompt's end
_BEFORE_A_VALUE = re.compile(rb'(": ?"?|\[ ?"?)$')
_KEY = re.compile(rb'"(\w+)": ')
_WORD = re.compile(rb" ?[^\s\0]{1,24}")
_PATTERN_LENGTHS = (12, 6, 3, 1)
# Added to a context's count, since what was seen once may be chance. The best of many hints is
# likelier to be so.
_DOUBT, _HINT_DOUBT = 0.3, 0.5


class _Pattern:
    """An output's pattern so far, and the value that it is copying."""

    def __init__(self, prompt_ids: Sequence[int], texts: list[bytes]) -> None:
        self._texts = texts
        self._request = b"".join(texts[token] or b"\0" for token in prompt_ids[-_REQUEST_TOKENS:])
        words = [*re.finditer(rb"[^\s\0]{1,24}", self._request)][-_HINTING_WORDS:]
        self._words = [(each.start(), each[0]) for each in words]
        self._symbols: tuple[int, ...] = ()  # the first, which may name the tool, and the latest
        self._written = self._value = b""
        self.start, self._end = -1, 0  # of the latest value, in the request

    @property
    def next_word(self) -> bytes:
        """What follows the value in the request."""
        found = _WORD.match(self._request, self._end) if self._value else None
        return found[0] if found else b""

    def contexts(self) -> list[Hashable]:
        """Return the contexts that may predict the next symbol, the most specific first."""
        stretches = [self._symbols[-length:] for length in _PATTERN_LENGTHS]
        if not self._value:
            return list(dict.fromkeys(stretches))
        word = self.next_word
        shape = bool(word), word.strip()[:1].isupper(), word.strip()[:1].isalnum()
        return [(stretches[1], word), (stretches[1], shape), word, *stretches[1:]]

    def hints(self) -> list[Hashable]:
        """Return more contexts, of any word until a value is copied, and then of the next two."""
        if self._value:
            return []
        words = [word.lower() for start, word in self._words if start >= self._end]
        place = (self._symbols[0], self._symbols[-1]) if self._end else self._symbols[-3:]
        return [(place, word) for word in dict.fromkeys(words[:2] if self._end else words)]

    def starts(self) -> Iterator[tuple[int, bytes, list[Hashable]]]:
        """If a value is due, yield each word that may begin it, with its place and its contexts."""
        if self._value or not _BEFORE_A_VALUE.search(self._written):
            return
        later = [at for at, (start, _) in enumerate(self._words) if start >= self._end]
        key = b"".join(_KEY.findall(self._written)[-1:])
        for gap, at in enumerate(later):
            (start, word), before = self._words[at], self._words[at - 1][1].lower() if at else b""
            shape = word[:1].isupper(), word[:1].isdigit()
            distance = min(gap, 4), bool(self._end)
            yield start, word, [(key, word), (key, before, shape), (key, distance, shape)]

    def take(self, token: int, start: int | None = None) -> int:
        """Return the token's symbol. Only a value's second and later tokens give `_COPY`. `start`
        is where in the request the token begins a value, if that is known."""
        text, symbol = self._texts[token], token
        if self._value and text and b'"' not in text and self._value + text in self._request:
            self._value, symbol = self._value + text, _COPY
            start = self.start if self._request.startswith(self._value, self.start) else None
        else:
            is_value = text.strip(b' "') and _BEFORE_A_VALUE.search(self._written)
            self._value = text if is_value and self._begins_a_word(text) else b""
            symbols = (*self._symbols, _COPY if self._value else token)
            self._symbols = (symbols[0], *symbols[1:][-_PATTERN_LENGTHS[0] :])
        if self._value:
            self.start = self._find() if start is None else start
            self._end = self.start + len(self._value)
        self._written = (self._written + text)[-48:]
        return symbol

    def _begins_a_word(self, text: bytes) -> bool:
        return bool(re.search(rb"(?<![^\W_])" + re.escape(text), self._request))

    def _find(self) -> int:
        """Return where the value lies: best at the start of a word, and after the one before."""
        own = [start for start, _ in self._words if self._request.startswith(self._value, start)]
        later = [start for start in own if start > self.start]
        return (later or own or [self._request.rfind(self._value)])[0]


class OutputHistory:
    def __init__(self, grammars: Grammars) -> None:
        self._grammars = grammars
        self._counts: LRUCache[Hashable, Counter[int]] = LRUCache(MOST_CONTEXTS)

    def learn(self, prompt_ids: Sequence[int], token_ids: list[int]) -> None:
        pattern = _Pattern(prompt_ids, self._grammars.tokens.texts)
        for token in token_ids:
            contexts, starts = pattern.contexts(), [*pattern.starts()]
            if len(self._counts.get(contexts[0], ())) > 1:  # fixed text needs no hints
                contexts += pattern.hints()
            self._count(contexts, pattern.take(token))
            for start, _, own in starts:
                self._count(own, start == pattern.start)

    def _count(self, contexts: list[Hashable], symbol: int) -> None:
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
            likely = (
                (share, token, start)
                for share, token, start in sorted(self._options(pattern), key=lambda each: -each[0])
                if chance * share >= least and token not in path.job.stop_ids
            )
            if not (taken := next((e for e in likely if path.matcher.accept_token(e[1])), None)):
                break
            share, token, start = taken
            guess.append(token)
            pattern.take(token, start)
            chance *= share
        path.matcher.rollback(len(guess))
        return guess

    def _options(self, pattern: _Pattern) -> Iterator[tuple[float, int, int | None]]:
        """Yield the chance of each likely token, the token, and where it begins a value."""
        counts = next(filter(None, map(self._counts.get, pattern.contexts())), Counter())
        for symbol, count in counts.most_common(3):
            for token in self._first_token(pattern.next_word) if symbol == _COPY else [symbol]:
                yield count / (counts.total() + _DOUBT), token, None
        for counts in filter(None, map(self._counts.get, pattern.hints())):
            ((token, count),) = counts.most_common(1)
            yield count / (counts.total() + _HINT_DOUBT), token, None
        if starts := [(self._chance(own), start, word) for start, word, own in pattern.starts()]:
            chance, start, word = max(starts)
            yield from ((chance, token, start) for token in self._first_token(word))

    def _chance(self, contexts: list[Hashable]) -> float:
        found = filter(None, map(self._counts.get, contexts))
        return max((each[True] / (each.total() + _HINT_DOUBT) for each in found), default=0.0)

    def _first_token(self, text: bytes) -> list[int]:
        return self._grammars.tokens_of_value(text.decode(errors="ignore"))[:1]
