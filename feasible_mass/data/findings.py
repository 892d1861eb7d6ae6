"""What a check finds in data, row by row, and how that is told."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from feasible_mass.core.errors import printable
from feasible_mass.core.files import write_records
from feasible_mass.core.notices import notice

SHOWN = 5  # of each kind, where a file lists them all
KINDS = {
    "skipped": "Skipped",
    "no_reference": "Left out of training, for lack of a reference",
    "invalid_reference": "Left out of training, because the reference is invalid",
    "refused_by_template": "Left out of training, because the chat template refuses it",
    "too_long": "Left out of training, because it is longer than max_length",
    "text_beside_calls": "Kept, but only the calls are learned and not the text beside them",
    "outside_grammar": "Kept, but the grammar rejects the reference",
    "outside_rules": "Kept, but with no mass term, because the call settings forbid the reference",
    "duplicate": "Kept, but a duplicate",
    "shared_query": "Kept, but its query is also in the evaluation data",
    "shared_tool": "Tools that the evaluation data also calls",
    "unenforced": "Rules that the grammar cannot enforce",
}


class Finding(NamedTuple):
    source: str  # file and line
    id: str | None
    kind: str
    reason: str


def summary(findings: Iterable[Finding], shown: int | None = SHOWN) -> list[str]:
    by_kind = defaultdict(list)
    for finding in findings:
        by_kind[finding.kind].append(finding)
    lines = []
    for kind, title in KINDS.items():
        if found := by_kind[kind]:
            lines.append(f"{title}: {len(found)}")
            lines += [
                printable(f"  {each.source}: {_short(each.reason)}") for each in found[:shown]
            ]
            if more := len(found) - len(found[:shown]):
                lines.append(f"  and {more} more")
    return lines


def _short(reason: str, most: int = 300) -> str:
    """Cut the middle out of a long reason. A validator's message quotes the whole value."""
    return reason if len(reason) <= most else f"{reason[: most // 2]} ... {reason[-most // 2 :]}"


def notice_findings(findings: Iterable[Finding]) -> None:
    for line in summary(findings):
        notice(line)


def write_findings(path: Path, findings: Iterable[Finding]) -> None:
    write_records(path, (finding._asdict() for finding in findings))
