"""How the commands speak to the user: one error that stops them, and notices that do not."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from feasible_mass import processes

_said: set[str] = set()


class InputError(Exception):
    """Something the user can fix. The message gives the place, the cause and the remedy."""


class LimitError(InputError):
    """Input past a stated limit. It stops a command even where a faulty row would be skipped."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put `where` in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{where}: {error}") from None


def notice(message: str) -> None:
    """Several processes would each say the same."""
    if processes.rank_on_machine() == 0:
        print(message, file=sys.stderr)


def notice_once(message: str) -> None:
    """For what may hold in every row of a file."""
    if message not in _said:
        _said.add(message)
        notice(printable(message))


def forget_notices() -> None:
    _said.clear()


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def some_of(items: Sequence[str], shown: int = 3) -> str:
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + rest
