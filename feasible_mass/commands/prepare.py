"""Check data in any known format, and write it in TRL's conversational form."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from feasible_mass.commands import shared
from feasible_mass.config import about
from feasible_mass.data.chat import as_line
from feasible_mass.data.files import check_output_file, writing
from feasible_mass.data.findings import Finding, summary, write_findings
from feasible_mass.data.forms import read_form_file
from feasible_mass.data.load import Loader
from feasible_mass.data.split import SPLIT_KINDS, Split
from feasible_mass.data.split_counts import count_lines, warnings
from feasible_mass.data.survey import Survey
from feasible_mass.errors import InputError, notice

TEST_SIZE = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a file, a folder, a Hub data set or synthetic:*")
    add("--out", type=Path, required=True, help="a JSON Lines file")
    add("--tools", metavar="FILE", help=about("tools"))
    shared.add_replace_tools(parser)
    add("--answer_form", type=Path, metavar="FILE", help="as JSON, for rows that are no tool calls")
    add("--test_out", type=Path, metavar="FILE", help="hold out a test set, and write it here")
    add("--test_size", type=float, metavar="SHARE", help=f"of the examples (default: {TEST_SIZE})")
    add("--split_by", choices=SPLIT_KINDS, help="default: conversation")
    add("--seed", type=int, default=0, help="of the split (default: %(default)s)")
    add(
        "--eval_data",
        nargs="+",
        default=[],
        metavar="FILE",
        help="report what it shares with these",
    )
    add(
        "--skip_unreadable",
        action="store_true",
        help="skip lines that are cut or of no known shape",
    )


def run(arguments: argparse.Namespace) -> None:
    findings_file = arguments.out.parent / f"{arguments.out.stem}.findings.jsonl"
    _check_flags(arguments, findings_file)
    form = arguments.answer_form and read_form_file(arguments.answer_form)
    new_loader = partial(
        Loader, arguments.tools, form=form, replace_tools=bool(arguments.replace_tools)
    )
    loader = new_loader(skip_unreadable=arguments.skip_unreadable)
    evaluation = (new_loader("test").examples(name) for name in arguments.eval_data)
    survey = Survey(example for examples in evaluation for example in examples)
    split = Split(arguments.split_by or "conversation", joins_near_duplicates=True)
    findings: list[Finding] = []

    def lines() -> Iterator[str]:
        for example in loader.examples(*arguments.files):
            findings.extend(survey.findings(example))
            if arguments.test_out:
                split.add(example)
            yield as_line(example)

    if arguments.test_out:
        held_out = _write_both(lines(), split, arguments)
        counts = {arguments.out: held_out.count(False), arguments.test_out: held_out.count(True)}
    else:
        with writing(arguments.out) as file:
            counts = {arguments.out: sum(bool(file.write(line)) for line in lines())}
    for line in summary(findings := loader.skipped + findings):
        notice(line)
    if findings:
        write_findings(findings_file, findings)
        notice(f"{findings_file} lists them all.")
    else:
        findings_file.unlink(missing_ok=True)
    for path, count in counts.items():
        print(f"Wrote {count} examples to {path}.")
    if arguments.test_out:
        print("\n".join(count_lines(split.strata, held_out)))
        for line in warnings(split.strata, held_out, arguments.split_by == "tool"):
            notice(line)


def _check_flags(arguments: argparse.Namespace, findings_file: Path) -> None:
    if arguments.test_out is None and (arguments.test_size is not None or arguments.split_by):
        raise InputError("a split needs a file for its test set. Pass --test_out.")
    if arguments.test_size is not None and not 0 < arguments.test_size < 1:
        raise InputError(f"--test_size is {arguments.test_size}. Give a share between 0 and 1.")
    outputs = [path for path in (arguments.out, arguments.test_out, findings_file) if path]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("--out and --test_out name the same file. Give each its own.")
    for path in outputs:
        check_output_file(path, arguments.overwrite)


def _write_both(lines: Iterator[str], split: Split, arguments: argparse.Namespace) -> list[bool]:
    """The sides are known only at the end, so the lines wait on disk."""
    with (
        writing(arguments.out) as train,
        writing(arguments.test_out) as test,
        TemporaryFile("w+", encoding="utf-8", newline="\n", dir=arguments.out.parent) as spool,
    ):
        spool.writelines(lines)
        draw = split.held_out if arguments.split_by == "tool" else split.stratified
        held_out = draw(arguments.test_size or TEST_SIZE, arguments.seed)
        spool.seek(0)
        for line, is_test in zip(spool, held_out, strict=True):
            (test if is_test else train).write(line)
    return held_out
