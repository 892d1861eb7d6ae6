"""The error that stops a command, and helpers for the text of messages."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any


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


def check_keys(keys: Iterable[Any], known: Collection[str]) -> None:
    """Refuse the first key that is not known, and suggest the nearest that is."""
    for key in keys:
        if key not in known:
            near = get_close_matches(str(key), known, n=1)
            remedy = f"Did you mean `{near[0]}`?" if near else "Remove it."
            raise InputError(f"unknown key `{key}`. {remedy}")


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a RuntimeError for it, on a GPU as on CPU."""
    return isinstance(error, RuntimeError) and any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )
