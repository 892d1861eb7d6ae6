"""Draw a run's report again from its folder, with no model."""

import argparse
from pathlib import Path

from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.files import check_output_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="a folder that `compare` or `score` wrote")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the run's folder")


def run(flags: argparse.Namespace) -> None:
    from jinja2 import UndefinedError

    from feasible_mass.evaluate.runs.folder import PAGE, PAGE_FILES, read_run, run_folder_of
    from feasible_mass.report.page import is_our_page, write_report

    folder = run_folder_of(flags.run)
    out = flags.out or folder
    is_own = out.resolve() == folder.resolve()
    redraws = is_own and (not (out / PAGE).is_file() or is_our_page(out / PAGE))
    check_output_folder(out, (PAGE, PAGE_FILES), flags.overwrite or redraws)
    try:
        write_report(out, read_run(folder))
    except (LookupError, TypeError, AttributeError, ValueError, UndefinedError) as error:
        raise InputError(
            f"{folder}: its results, samples and examples do not fit together ({error!r}). "
            "Restore the folder as the run left it."
        ) from None
    notice(f"The report is {out / PAGE}. Its tables and figures are in {out / PAGE_FILES}.")
