"""What a reader passes over or changes in a row. Every key is read, known to be harmless, or
remarked on, and whoever reads the file counts the rows of each remark."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from feasible_mass.core.errors import notice_once
from feasible_mass.core.records import Json
from feasible_mass.data.findings import KINDS, Finding

Remark = tuple[str, str]  # the kind of finding, and what it is about
_OF_THE_ROW: ContextVar[dict[Remark, None] | None] = ContextVar("remarks", default=None)
_MOST_KEY_CHARACTERS = 60


def remark(about: str, kind: str = "not_read") -> None:
    """Add to the row's remarks. Outside a file's row, it is a notice."""
    if (remarks := _OF_THE_ROW.get()) is None:
        notice_once(f"{KINDS[kind]}: {about}.")
    else:
        remarks[kind, about] = None


def account_for(holder: Json, known: Collection[str], what: str) -> list[str]:
    """Remark on each other key that holds something, and return those keys."""
    unread = [k for k, v in holder.items() if k not in known and v not in (None, "", [], {})]
    for key in unread:
        remark(f"the key `{key[:_MOST_KEY_CHARACTERS]}` of {what}")
    return unread


@contextmanager
def remarks_of_a_row() -> Iterator[Collection[Remark]]:
    remarks: dict[Remark, None] = {}
    token = _OF_THE_ROW.set(remarks)
    try:
        yield remarks
    finally:
        _OF_THE_ROW.reset(token)


@dataclass
class RemarkTally:
    _rows: dict[Remark, tuple[str, str | None, int]] = field(default_factory=dict)

    def add(self, remarks: Iterable[Remark], source: str, record_id: str | None) -> None:
        for each in remarks:
            *first, count = self._rows.get(each, (source, record_id, 0))
            self._rows[each] = (*first, count + 1)  # type: ignore[assignment]

    def findings(self) -> list[Finding]:
        """Return one finding for each remark, at its first row."""
        return [
            Finding(source, id_, kind, f"{about}, in {n} {'rows from here on' if n > 1 else 'row'}")
            for (kind, about), (source, id_, n) in self._rows.items()
        ]
