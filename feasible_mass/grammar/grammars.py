"""Compiles grammars with xgrammar, and fills their masks token by token.

The functions at the end check a schema or a text on its own, without a tokenizer.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import takewhile
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
import xgrammar
from numpy.typing import NDArray
from torch import Tensor

from feasible_mass.core import strict_json
from feasible_mass.core.catalog import spelled
from feasible_mass.core.errors import InputError, first_line, located
from feasible_mass.core.records import AnswerForm, Example, Json, Schema
from feasible_mass.grammar.any_order import AnyOrderMatcher, KeyRules
from feasible_mass.grammar.grounding.cursor import Cursor
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.grammar.matcher import (
    BITS_PER_WORD,
    GroundedMatcher,
    Matcher,
    Narrowed,
    Vocabulary,
)
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.schema_grammar import rules_of, simple_ebnf
from feasible_mass.grammar.tags import Grammar, form_grammar

CACHE_GRAMMARS, CACHE_BYTES = 128, 64 * 2**20
_MASKS_FOR_A_THREAD = 16  # xgrammar starts its threads anew at each call


class TokenFormat(Protocol):
    """What `Grammars` needs from a `CallFormat`."""

    @property
    def tokenizer(self) -> Any: ...

    @property
    def stop_ids(self) -> tuple[int, ...]: ...

    @property
    def tag_ids(self) -> list[int]: ...

    @property
    def hidden_ids(self) -> list[int]: ...

    @property
    def tool_tokens(self) -> dict[str, int]: ...

    def cursor(self, grounding: Grounding) -> Cursor: ...

    def encode_continuation(self, text: str, **options: bool) -> list[int]: ...


class Walk(NamedTuple):
    matcher: Matcher
    tokens: list[int]
    rows: list[int]  # where its mask goes now, and after each of the tokens


class Grammars:
    """The grammars of one call format, for logits that are `vocab_size` wide."""

    def __init__(self, call_format: TokenFormat, vocab_size: int) -> None:
        stop_ids = list(call_format.stop_ids)
        info = xgrammar.TokenizerInfo.from_huggingface(
            call_format.tokenizer, vocab_size=vocab_size, stop_token_ids=stop_ids
        )
        # xgrammar lets control tokens into strings, but never allows a token that spells nothing.
        hidden = set(call_format.hidden_ids)
        texts = [b"" if i in hidden else text for i, text in enumerate(info.decoded_vocab)]
        info = xgrammar.TokenizerInfo(texts, vocab_size=vocab_size, stop_token_ids=stop_ids)
        self._compiler = xgrammar.GrammarCompiler(info)
        self._compiled: dict[str, tuple[xgrammar.CompiledGrammar, KeyRules | None]] = {}
        self.tokens = Vocabulary(texts, stop_ids)
        self._tag_ids = call_format.tag_ids
        self._call_format, self._vocab_size = call_format, vocab_size

    def compiled(self, grammar: Grammar) -> xgrammar.CompiledGrammar:
        return self._with_key_rules(grammar)[0]

    def _with_key_rules(self, grammar: Grammar) -> tuple[xgrammar.CompiledGrammar, KeyRules | None]:
        """Compile once, from any thread. xgrammar's own cache undercounts its size twentyfold."""
        if not (found := self._compiled.get(key := strict_json.dumps(grammar))):
            held = sum(each.memory_size_bytes for each, _ in list(self._compiled.values()))
            if len(self._compiled) >= CACHE_GRAMMARS or held > CACHE_BYTES:
                self.forget()
            with explained():
                compiled = self._compiler.compile_structural_tag(structural_tag(grammar))
            found = compiled, KeyRules(grammar) if "any_order" in grammar else None
            self._compiled[key] = found
        return found

    def forget(self) -> None:
        self._compiled.clear()
        self._compiler.clear_cache()

    def matcher(self, grammar: Grammar, grounding: Grounding | None = None) -> Matcher:
        if grounding:
            cursor = self._call_format.cursor(grounding)
            return GroundedMatcher(self.matcher(grammar), cursor, self.tokens)
        compiled, rules = self._with_key_rules(grammar)
        matcher = xgrammar.GrammarMatcher(compiled)
        return AnyOrderMatcher(matcher, rules, self.tokens) if rules else matcher

    def tokens_of_value(self, text: str) -> list[int]:
        """Return the tokens of a JSON string's content, without its quotes."""
        return self._call_format.encode_continuation(
            spelled(text).decode(), split_special_tokens=True
        )

    def full_bitmask(self, rows: int) -> Tensor:
        """Return a bitmask `(rows, words)` that allows every token."""
        return xgrammar.allocate_token_bitmask(rows, self._vocab_size)

    def fill_along(
        self, matcher: Matcher, tokens: list[int], bitmask: Tensor, rows: list[int]
    ) -> None:
        """Fill `rows` with the matcher's next mask, then the mask after each of `tokens`."""
        self.fill_all([Walk(matcher, tokens, rows)], bitmask)

    def fill_all(self, walks: list[Walk], bitmask: Tensor) -> None:
        """Do `fill_along` for every walk, with one call to xgrammar for each depth."""
        words = bitmask.numpy()
        filled: set[int] = set()
        for depth in range(max((len(walk.rows) for walk in walks), default=0)):
            due = {}
            for matcher, tokens, rows in (walk for walk in walks if depth < len(walk.rows)):
                if depth:
                    matcher.accept_token(tokens[depth - 1])
                if rows[depth] not in filled:  # paths share a row for as long as they agree
                    due[rows[depth]] = matcher
            filled.update(due)
            _fill_in_threads(due, bitmask)
            for row, matcher in due.items():
                if isinstance(matcher, Narrowed):
                    matcher.narrow(words[row])
        self._forbid_tags_in_strings(words, list(filled))
        for walk in walks:
            walk.matcher.rollback(len(walk.tokens))

    def with_forced_text(self, matcher: Matcher, tokens: list[int]) -> list[int]:
        """Return the valid prefix of `tokens`, then the text that the grammar forces after it.

        That is only a guess at the next tokens, because a model may split the text differently.
        One with tool tokens always does, so it gets no such guess.
        """
        tokens = _accept(matcher, tokens)
        is_useless = matcher.is_terminated() or self._call_format.tool_tokens
        forced = "" if is_useless else matcher.find_jump_forward_string()
        matcher.rollback(len(tokens))
        return tokens + self._call_format.encode_continuation(forced) if forced else tokens

    def bitmask_along(self, grammar: Grammar, token_ids: list[int]) -> Tensor | None:
        """Return the mask before each token, `(steps, words)`, or None if one is rejected."""
        matcher, bitmask = self.matcher(grammar), self.full_bitmask(len(token_ids))
        if accepted_part(matcher, token_ids) != token_ids:
            return None
        self.fill_along(matcher, token_ids[:-1], bitmask, list(range(len(token_ids))))
        word, bit = np.divmod(np.array(token_ids, int), BITS_PER_WORD)
        return bitmask if np.all(bitmask.numpy()[np.arange(len(word)), word] >> bit & 1) else None

    def _forbid_tags_in_strings(self, words: NDArray[np.int32], rows: list[int]) -> None:
        """Forbid the call's tags wherever all of them are allowed, which is only inside a
        string."""
        places = [
            (tag // BITS_PER_WORD, np.int32(1) << tag % BITS_PER_WORD) for tag in self._tag_ids
        ]
        if len(places) > 1 and rows:
            inside = np.array(rows)[np.all([words[rows, word] & bit for word, bit in places], 0)]
            for word, bit in places:
                words[inside, word] &= ~bit


def _fill_in_threads(matchers: dict[int, Matcher], bitmask: Tensor) -> None:
    """Fill each matcher's row with the mask of xgrammar's own rules."""
    own: list[Any] = [
        each.innermost if isinstance(each, Narrowed) else each for each in matchers.values()
    ]
    threads = max(1, min(len(own) // _MASKS_FOR_A_THREAD, torch.get_num_threads() // 2))
    xgrammar.BatchGrammarMatcher(threads).batch_fill_next_token_bitmask(own, bitmask, [*matchers])


def accepted_part(matcher: Matcher, token_ids: list[int]) -> list[int]:
    """Return the longest prefix of the tokens that the grammar accepts. The matcher does not
    move."""
    accepted = _accept(matcher, token_ids)
    matcher.rollback(len(accepted))
    return accepted


def _accept(matcher: Matcher, token_ids: list[int]) -> list[int]:
    return list(
        takewhile(lambda t: not matcher.is_terminated() and matcher.accept_token(t), token_ids)
    )


def structural_tag(grammar: Grammar, stands_alone: bool = False) -> Json:
    """Return the grammar in xgrammar's format. In any order it lets keys repeat or be missing,
    unless it `stands_alone`, which takes a larger one."""

    def with_ebnf(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(with_ebnf, node))
        if not isinstance(node, dict):
            return node
        if "simple" in node:
            own = node | {"stands_alone": True} if stands_alone else node
            return {"type": "grammar", "grammar": rules_of(cast(Grammar, own)).ebnf}
        return {key: with_ebnf(child) for key, child in node.items() if key != "any_order"}

    return {"type": "structural_tag", "format": with_ebnf(grammar)}


def form_ebnf(form: AnswerForm) -> str | None:
    grammar = form_grammar(form)
    return rules_of(grammar).ebnf if "simple" in grammar else grammar.get("grammar")


def accepts(schema: Schema, text: str) -> bool:
    """Return whether a tool's grammar allows these arguments, written as JSON."""
    simple = simplified(schema).schema
    return simple is not None and ebnf_accepts(simple_ebnf(simple), text)


def ebnf_accepts(ebnf: str, text: str) -> bool:
    matcher = xgrammar.GrammarMatcher(_compiled(ebnf))
    return matcher.accept_string(text) and matcher.is_completed()


def check_schemas_compile(examples: Iterable[Example]) -> None:
    for example in examples:
        with located(example.source):
            if example.form and (ebnf := form_ebnf(example.form)):
                _compiled(ebnf)
        for name, schema in example.schemas.items():
            with located(f"{example.source}: tool {name!r}"):
                if (simple := simplified(schema).schema) is not None:
                    _compiled(simple_ebnf(simple))


@lru_cache(maxsize=256)
def _compiled(ebnf: str) -> xgrammar.CompiledGrammar:
    with explained():
        return _compiler().compile_grammar(ebnf)


@cache
def _compiler() -> xgrammar.GrammarCompiler:
    return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1, cache_enabled=False)


@contextmanager
def explained() -> Iterator[None]:
    """Turn an error of xgrammar's into an InputError."""
    try:
        yield
    except RuntimeError as error:
        cause = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", first_line(error))  # a C++ time and place
        raise InputError(
            f"the grammar does not compile ({cause[-200:]}). Correct or simplify that part."
        ) from None
