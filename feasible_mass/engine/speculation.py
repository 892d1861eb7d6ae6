"""Speculative decoding: guesses at a path's next tokens.

A forward pass checks them, so they never change an output.
"""

from collections.abc import Callable
from itertools import takewhile

from feasible_mass.engine.job import DecodePath
from feasible_mass.grammar.grammars import Grammars, accepted_part

LONGEST_MATCH = 16
Guess = Callable[[DecodePath], list[int] | None]  # None where it has nothing to go by


def speculate(
    paths: list[DecodePath], grammars: Grammars, lookahead: int, better: Guess | None = None
) -> None:
    """Set the speculated tokens of one job's paths: free, constrained and the reference's."""
    for path in paths:
        path.speculated = speculated(path, grammars, lookahead, better)
    free, constrained = paths[:2]
    if free.token_ids == constrained.token_ids and constrained.room:
        free.speculated = constrained.speculated  # so that they go on sharing their rows


def speculated(
    path: DecodePath, grammars: Grammars, lookahead: int, better: Guess | None = None
) -> list[int]:
    if not (path.room and lookahead):
        return []
    done, reference = path.token_ids, list(path.job.reference_ids)
    # As a first guess the reference costs nothing: its tax needs those steps anyway.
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
