"""Check data in any known format, and write it in TRL's conversational form."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from feasible_mass.cli.flags import add_key_flags, given_keys
from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.staging import staged_files
from feasible_mass.data.answer_forms import read_form_file
from feasible_mass.data.chat import as_record
from feasible_mass.data.checks import DatasetCheck
from feasible_mass.data.files import beside, writing_lines
from feasible_mass.data.findings import Finding, notice_findings, write_findings
from feasible_mass.data.load import Loader
from feasible_mass.data.split import SPLIT_KINDS, Split, count_lines, warnings

TEST_SIZE = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a file, a folder, a Hub data set or synthetic:*")
    add("--out", type=Path, required=True, help=".jsonl, .jsonl.gz or .parquet")
    add_key_flags(parser, ["tools", "replace_tools"])
    add(
        "--answer_form", type=Path, metavar="FILE", help="as JSON, for rows that are not tool calls"
    )
    add("--test_out", type=Path, metavar="FILE", help="hold out a test set, and write it here")
    add("--test_size", type=float, metavar="SHARE", help=f"of the examples (default: {TEST_SIZE})")
    add("--split_by", choices=SPLIT_KINDS, help="default: conversation")
    add("--seed", type=int, default=0, help="of the split (default: %(default)s)")
    add("--eval_data", nargs="+", default=[], metavar="FILE", help="report overlaps with these")
    add("--skip_unreadable", action="store_true", help="skip lines that are cut or unknown")
    about = "take a served model's answers in its log as references, to teach another model"
    add("--keep_own_answers", action="store_true", help=about)


def run(flags: argparse.Namespace) -> None:
    findings_file = beside(flags.out, "findings")
    _check_flags(flags, outputs := [flags.out, *filter(None, [flags.test_out]), findings_file])
    with staged_files(outputs, flags.overwrite) as (*places, findings_place):
        findings, split, held_out = _write(flags, places)
        if findings:
            write_findings(findings_place, findings)
    notice_findings(findings)
    if findings:
        notice(f"{findings_file} lists them all.")
    for path, is_test in zip(outputs[:-1], (False, True), strict=False):
        print(f"Wrote {held_out.count(is_test)} examples to {path}.")
    if flags.test_out:
        print("\n".join(count_lines(split.strata, held_out)))
        for line in warnings(split.strata, held_out, flags.split_by == "tool"):
            notice(line)


def _write(
    flags: argparse.Namespace, places: list[Path]
) -> tuple[list[Finding], Split, list[bool]]:
    """Return the findings, the split, and whether each example is held out."""
    form = read_form_file(flags.answer_form) if flags.answer_form else None
    config = Config.of(given_keys(flags))
    new_loader = partial(Loader, config.tools, form=form, replace_tools=config.replace_tools)
    loader = new_loader(
        skip_unreadable=flags.skip_unreadable, keep_own_answers=flags.keep_own_answers
    )
    check = DatasetCheck(new_loader("test").examples_of_each(flags.eval_data))
    split = Split(flags.split_by or "conversation", joins_near_duplicates=True)
    findings: list[Finding] = []

    def lines() -> Iterator[str]:
        for example in loader.examples(*flags.files):
            findings.extend(check.findings(example))
            if flags.test_out:
                split.add(example)
            yield strict_json.dumps(as_record(example)) + "\n"

    if flags.test_out:
        held_out = _write_both(lines(), split, flags, *places)
    else:
        with writing_lines(places[0]) as file:
            held_out = []
            for line in lines():
                file.write(line)
                held_out.append(False)
    return loader.findings + findings, split, held_out


def _check_flags(flags: argparse.Namespace, outputs: list[Path]) -> None:
    if flags.test_out is None and (flags.test_size is not None or flags.split_by):
        raise InputError("a split needs a file for its test set. Pass --test_out.")
    if flags.test_size is not None and not 0 < flags.test_size < 1:
        raise InputError(f"--test_size is {flags.test_size}. Give a share between 0 and 1.")
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("--out and --test_out name the same file. Give each its own.")


def _write_both(
    lines: Iterator[str], split: Split, flags: argparse.Namespace, out: Path, test_out: Path
) -> list[bool]:
    """Write both sides, and return which lines are held out. Until then they wait in a file."""
    with (
        writing_lines(out) as train,
        writing_lines(test_out) as test,
        TemporaryFile("w+", encoding="utf-8", newline="\n", dir=out.parent) as spool,
    ):
        spool.writelines(lines)
        draw = split.held_out if flags.split_by == "tool" else split.stratified
        held_out = draw(flags.test_size or TEST_SIZE, flags.seed)
        spool.seek(0)
        for line, is_test in zip(spool, held_out, strict=True):
            (test if is_test else train).write(line)
    return held_out
