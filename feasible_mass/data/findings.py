"""Reports what is wrong with rows of data.

A `Finding` is one problem at one file and line. Code that parses a row does not know where the row
is, so it calls `remark`, and a `RemarkTally` turns each distinct remark into one finding that
counts its rows. Nothing is ignored silently: every key is read, known to be harmless, or remarked
on.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from feasible_mass.core.errors import abridged, notice, notice_once, printable
from feasible_mass.core.files import write_records
from feasible_mass.core.records import Json

SHOWN = 5  # findings printed for each kind
KINDS = {
    "skipped": "Skipped",
    "not_read": "Not read",
    "changed": "Read with a change",
    "misspelled": "Read as written, but perhaps misspelled",
    "no_reference": "Left out of training, for lack of a reference",
    "invalid_reference": "Left out of training, because the reference is invalid",
    "absent": "Left out of training, because the reference is not in its catalogue",
    "reply_like_a_call": "Left out of training, because the reply looks like a call",
    "refused_by_template": "Left out of training, because the chat template refuses it",
    "too_long": "Left out of training, because it is too long",
    "empty_reference": "Kept, but the reference is empty",
    "stray_result": "Kept, but a tool's result answers no call",
    "packed_conversation": "Kept, but a message is itself a conversation in JSON",
    "text_beside_calls": "Kept, but only the calls are learned and not the text beside them",
    "outside_grammar": "Kept, but the grammar rejects the reference",
    "outside_rules": "Kept, but with no mass term, because the call settings forbid the reference",
    "duplicate": "Kept, but a duplicate",
    "shared_query": "Kept, but its query is also in the evaluation data",
    "shared_tool": "Tools that the evaluation data also calls",
    "unenforced": "Rules that the grammar cannot enforce",
}
WHEN_SCORED = KINDS | {  # titles for evaluation data
    "invalid_reference": "References that break their own schema, so a matching output is invalid",
    "absent": "Scored apart, as a request for something that the catalogue lacks",
    "reply_like_a_call": "Scored as a plain reply, though the reference looks like a call",
    "refused_by_template": "Not scored, because a model's chat template refuses it",
    "too_long": "Not scored, because it is too long for any model",
}
_COUNTED = ("not_read", "changed", "misspelled")  # kinds whose findings each stand for many rows
_SHOWN_COUNTED = 30

Remark = tuple[str, str]  # (kind, text)
_OF_THE_ROW: ContextVar[dict[Remark, None] | None] = ContextVar("remarks", default=None)
_MOST_KEY_CHARACTERS = 60


class Finding(NamedTuple):
    source: str  # file and line
    id: str | None
    kind: str
    reason: str


def summary(
    findings: Iterable[Finding], shown: int | None = SHOWN, titles: dict[str, str] = KINDS
) -> list[str]:
    """Return the lines to print: a title for each kind, and up to `shown` of its findings."""
    by_kind = defaultdict(list)
    for finding in findings:
        by_kind[finding.kind].append(finding)
    lines = []
    for kind, title in titles.items():
        if found := by_kind[kind]:
            lines.append(f"{title}: {len(found)}")
            most = _SHOWN_COUNTED if shown and kind in _COUNTED else shown
            lines += [
                printable(f"  {each.source}: {abridged(each.reason)}") for each in found[:most]
            ]
            if more := len(found) - len(found[:most]):
                lines.append(f"  and {more} more")
    return lines


def notice_findings(findings: Iterable[Finding], titles: dict[str, str] = KINDS) -> None:
    for line in summary(findings, SHOWN, titles):
        notice(line)


def write_findings(path: Path, findings: Iterable[Finding]) -> None:
    write_records(path, (finding._asdict() for finding in findings))


def remark(about: str, kind: str = "not_read") -> None:
    """Record a remark on the current row. Outside `remarks_of_a_row`, log it as a notice."""
    if (remarks := _OF_THE_ROW.get()) is None:
        notice_once(f"{KINDS[kind]}: {about}.")
    else:
        remarks[kind, about] = None


def account_for(holder: Json, known: Collection[str], what: str) -> list[str]:
    """Remark on each non-empty key that is not `known`, and return those keys."""
    unread = [k for k, v in holder.items() if k not in known and v not in (None, "", [], {})]
    for key in unread:
        remark(f"the key `{key[:_MOST_KEY_CHARACTERS]}` of {what}")
    return unread


@contextmanager
def remarks_of_a_row() -> Iterator[Collection[Remark]]:
    """Collect the remarks made inside the block. Ignore the result to silence them."""
    remarks: dict[Remark, None] = {}
    token = _OF_THE_ROW.set(remarks)
    try:
        yield remarks
    finally:
        _OF_THE_ROW.reset(token)


class RemarkTally:
    """Counts the rows on which each remark was made."""

    def __init__(self) -> None:
        self._first_row: dict[Remark, tuple[str, str | None]] = {}
        self._counts: Counter[Remark] = Counter()

    def add(self, remarks: Iterable[Remark], source: str, record_id: str | None) -> None:
        for each in remarks:
            self._first_row.setdefault(each, (source, record_id))
            self._counts[each] += 1

    def findings(self) -> list[Finding]:
        """Return one finding for each remark, located at its first row."""
        found = []
        for (kind, about), count in self._counts.items():
            rows = f"{count} rows from here on" if count > 1 else "1 row"
            found.append(Finding(*self._first_row[kind, about], kind, f"{about}, in {rows}"))
        return found
