"""Guesses at a path's next tokens. A forward pass checks them, so they never change an output."""

from collections.abc import Iterable
from itertools import takewhile

from feasible_mass.decode.grammars import accepted_part
from feasible_mass.decode.paths import Path

LONGEST_MATCH = 16


def draft(path: Path, lookahead: int) -> list[int]:
    done, reference = path.token_ids, list(path.job.reference)
    # As a first draft the reference costs nothing: its tax needs those steps anyway.
    guess = reference[len(done) :] if path.script is not None or not done else _guess(path)
    guess = guess[: min(lookahead, path.room - 1)]
    guess = list(takewhile(lambda token: token not in path.job.stop_ids, guess))
    return guess if path.matcher is None else accepted_part(path.matcher, guess)


def _guess(path: Path) -> list[int]:
    """Where the output's end last stood in the prompt, the reference or the output itself."""
    text = _searchable([*path.job.prompt, *path.job.reference, *path.token_ids])
    for length in range(min(LONGEST_MATCH, len(path.token_ids)), 0, -1):
        if (found := text.rfind(text[-length:], 0, -1)) >= 0:
            trusted = length // 2 + 1  # on CPU a wrong guess costs as much as a right one
            return list(map(ord, text[found + length :][:trusted]))
    return []


def _searchable(token_ids: Iterable[int]) -> str:
    return "".join(map(chr, token_ids))
