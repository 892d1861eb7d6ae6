"""How the commands speak to the user: one error that stops them, and notices that do not."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class InputError(Exception):
    """Something the user can fix. The message gives the place, the cause and the remedy."""


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put `where` in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def notice(message: str) -> None:
    print(message, file=sys.stderr)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def some_of(items: Sequence[str], shown: int = 3) -> str:
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + rest
