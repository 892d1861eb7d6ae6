"""List a server's logged requests as a CSV to correct, the withheld and doubtful ones first."""

import argparse
from pathlib import Path

from feasible_mass.core.errors import InputError, some_of
from feasible_mass.core.staging import staged_files
from feasible_mass.data.findings import Finding, notice_findings
from feasible_mass.data.seeds.review import read_exchanges, write_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a file of `serve --log`")
    parser.add_argument("--out", type=Path, required=True, help="a .csv file")


def run(flags: argparse.Namespace) -> None:
    out, skipped = flags.out.expanduser(), list[Finding]()
    if out.suffix.lower() != ".csv":
        raise InputError(f"{out}: the list is a table. Name a .csv file.")
    logs = [Path(name).expanduser() for name in flags.logs]
    exchanges = [each for log in logs for each in read_exchanges(log, skipped)]
    notice_findings(skipped)
    if not exchanges:
        raise InputError(f"{some_of(flags.logs)} holds no request to review. Name another log.")
    with staged_files([out], flags.overwrite, is_a_table=True) as (place,):
        place.touch(0o600)  # as private as the log
        # Excel reads a CSV as UTF-8 only if it has the mark.
        with place.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            listed = write_table(file, exchanges)
    withheld = sum(bool(each.withheld) for each in listed)
    print(
        f"Wrote {len(listed)} requests to {out}, the {withheld} withheld ones first. Correct a "
        "row, write yes under `checked`, and add the file to `draft --seeds`."
    )
