"""Messages that do not stop a command. They are warnings of the logger `feasible_mass`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from feasible_mass.core import processes
from feasible_mass.core.errors import printable

_logger = logging.getLogger("feasible_mass")
_said: set[str] = set()
_MOST_REMEMBERED = 1000


def notice(message: str) -> None:
    """Log the message from one process of each machine."""
    if processes.rank_on_machine() == 0:
        _logger.warning(message)


def notice_once(message: str) -> None:
    """Log a message that every row of a file might cause, only the first time."""
    if len(_said) >= _MOST_REMEMBERED:  # a server meets ever new ones
        _said.clear()
    if message not in _said:
        _said.add(message)
        notice(printable(message))


@contextmanager
def notices_on_stderr() -> Iterator[None]:
    """Print the notices of one command, bare and nowhere else."""
    _said.clear()
    _logger.addHandler(handler := logging.StreamHandler())
    propagate, _logger.propagate = _logger.propagate, False
    try:
        yield
    finally:
        _said.clear()
        _logger.removeHandler(handler)
        _logger.propagate = propagate
