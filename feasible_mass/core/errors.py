"""What users are told: errors, which stop a command, and notices, which do not."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from feasible_mass.core import processes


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


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def abridged(text: str, most: int = 300) -> str:
    """Cut the middle out of a long text. A validator's message quotes the whole value."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def some_of(items: Sequence[str], shown: int = 3) -> str:
    rest = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + rest


def check_keys(keys: Iterable[Any], known: Collection[str], place: str = "") -> None:
    """Refuse the first unknown key, and suggest the nearest known one."""
    for key in keys:
        if key not in known:
            near = get_close_matches(str(key), known, n=1)
            remedy = f"Did you mean `{near[0]}`?" if near else "Remove it."
            raise InputError(f"{place}unknown key `{key}`. {remedy}")


def is_out_of_memory(error: BaseException) -> bool:
    """torch reports this as a RuntimeError, on a GPU and on CPU."""
    return isinstance(error, RuntimeError) and any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )


_logger = logging.getLogger("feasible_mass")
_said: set[str] = set()
_MOST_REMEMBERED = 1000


def notice(message: str) -> None:
    """Log a warning to the logger `feasible_mass`, from one process of each machine."""
    if processes.rank_on_machine() == 0:
        _logger.warning(message)


def notice_once(message: str) -> None:
    """Log a message that every row of a file might cause, only the first time."""
    if len(_said) >= _MOST_REMEMBERED:  # a server would otherwise collect them for ever
        _said.clear()
    if message not in _said:
        _said.add(message)
        notice(printable(message))


@contextmanager
def notices_on_stderr() -> Iterator[None]:
    """Print a command's notices to stderr without a prefix, and keep them from other handlers."""
    _said.clear()
    _logger.addHandler(handler := logging.StreamHandler())
    propagate, _logger.propagate = _logger.propagate, False
    try:
        yield
    finally:
        _said.clear()
        _logger.removeHandler(handler)
        _logger.propagate = propagate
