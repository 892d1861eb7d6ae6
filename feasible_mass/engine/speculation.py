"""Speculative decoding: guesses at a path's next tokens, which the next forward pass checks.

A job's first guess is its reference, whose steps the reference tax needs anyway. An output that
equals the reference therefore ends in one pass, so `compare`'s time says little about serving.
After that, a guess repeats what followed the output's last tokens in the prompt, the reference or
the output. A server prefers its `OutputHistory`. Text that the grammar forces is appended.
"""

from collections.abc import Callable
from itertools import takewhile

from feasible_mass.engine.job import DecodePath
from feasible_mass.grammar.grammars import Grammars, accepted_part

LONGEST_MATCH = 16  # tokens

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
