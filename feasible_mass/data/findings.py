"""What a check finds in data, row by row, and how that is told."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from feasible_mass.core.errors import abridged, notice, printable
from feasible_mass.core.files import write_records

SHOWN = 5  # of each kind, where a file lists them all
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
WHEN_SCORED = KINDS | {
    "absent": "Scored apart, as a request for something that the catalogue lacks",
    "reply_like_a_call": "Scored as a plain reply, though the reference looks like a call",
    "refused_by_template": "Not scored, because a model's chat template refuses it",
    "too_long": "Not scored, because it is too long for any model",
}
_COUNTED = ("not_read", "changed", "misspelled")  # a finding then stands for many rows
_SHOWN_COUNTED = 30


class Finding(NamedTuple):
    source: str  # file and line
    id: str | None
    kind: str
    reason: str


def summary(
    findings: Iterable[Finding], shown: int | None = SHOWN, titles: dict[str, str] = KINDS
) -> list[str]:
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
