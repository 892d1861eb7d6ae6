"""Guesses at a path's next tokens. A forward pass checks them, so they never change an output."""

from itertools import takewhile

from feasible_mass.decode.grammars import Grammars, accepted_part
from feasible_mass.decode.paths import Path

LONGEST_MATCH = 16


def set_drafts(paths: list[Path], grammars: Grammars, lookahead: int) -> None:
    """For the paths of one job: free, constrained and, if there is one, the reference's."""
    for path in paths:
        path.draft = _draft(path, grammars, lookahead) if path.room and lookahead else []
    free, constrained = paths[:2]
    if free.token_ids == constrained.token_ids and constrained.room:
        free.draft = constrained.draft  # so that they go on sharing their rows


def _draft(path: Path, grammars: Grammars, lookahead: int) -> list[int]:
    done, reference = path.token_ids, list(path.job.reference)
    # As a first draft the reference costs nothing: its tax needs those steps anyway.
    scripted = path.on_reference or (reference and not done)
    guess = reference[len(done) :] if scripted else _guess(path, grammars)
    guess = guess[: min(lookahead, path.room - 1)]
    guess = list(takewhile(lambda token: token not in path.job.stop_ids, guess))
    return guess if path.matcher is None else accepted_part(path.matcher, guess)


def _guess(path: Path, grammars: Grammars) -> list[int]:
    repeat = _what_followed_before(path)
    return repeat if path.matcher is None else grammars.with_forced_text(path.matcher, repeat)


def _what_followed_before(path: Path) -> list[int]:
    """Where the output's end last stood in the prompt, the reference or the output itself."""
    text = "".join(map(chr, [*path.job.prompt, *path.job.reference, *path.token_ids]))
    for length in range(min(LONGEST_MATCH, len(path.token_ids)), 0, -1):
        if (found := text.rfind(text[-length:], 0, -1)) >= 0:
            trusted = length // 2 + 1  # on CPU a wrong guess costs as much as a right one
            return list(map(ord, text[found + length :][:trusted]))
    return []
