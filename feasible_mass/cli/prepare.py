"""Check data in any known format, and write it in TRL's conversational form."""

import argparse
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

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
    add_key_flags(parser, ["tools", "replace_tools", "columns"])
    add(
        "--answer_form", type=Path, metavar="FILE", help="as JSON, for rows that are not tool calls"
    )
    add("--test_out", type=Path, metavar="FILE", help="hold out a test set, and write it here")
    add("--dev_out", type=Path, metavar="FILE", help="the same for a development set")
    about = f"of the examples, for each of those two (default: {TEST_SIZE})"
    add("--test_size", type=float, metavar="SHARE", help=about)
    add("--split_by", choices=SPLIT_KINDS, help="default: conversation")
    add("--seed", type=int, default=0, help="of the split (default: %(default)s)")
    add("--eval_data", nargs="+", default=[], metavar="FILE", help="report overlaps with these")
    add("--skip_unreadable", action="store_true", help="skip lines that are cut or unknown")
    about = "take a served model's answers in its log as references, to teach another model"
    add("--keep_own_answers", action="store_true", help=about)


def run(flags: argparse.Namespace) -> None:
    named = {"train": flags.out, "dev": flags.dev_out, "test": flags.test_out}
    outputs = {side: path for side, path in named.items() if path}
    _check_flags(flags, paths := [*outputs.values(), beside(flags.out, "findings")])
    with (
        staged_files(paths, flags.overwrite) as (*places, findings_place),
        TemporaryFile("w+", encoding="utf-8", newline="\n", dir=places[0].parent) as spool,
        ExitStack() as stack,
    ):
        findings, split, marks = _read(flags, spool, is_split=len(outputs) > 1)
        sides = _sides(flags, split, marks, list(outputs))
        opened = [stack.enter_context(writing_lines(place)) for place in places]
        files = dict(zip(outputs, opened, strict=True))
        spool.seek(0)
        for line, side in zip(spool, sides, strict=True):
            if side in files:
                files[side].write(line)
        if findings:
            write_findings(findings_place, findings)
    notice_findings(findings)
    if findings:
        notice(f"{paths[-1]} lists them all.")
    for side in sorted({*sides} - outputs.keys()):
        notice(
            f"{sides.count(side)} examples are marked as {side}, and are left out. To write them, "
            f"pass --{side}_out."
        )
    for side, path in outputs.items():
        marked = ", as their rows mark them" if side != "train" and side in marks else ""
        print(f"Wrote {sides.count(side)} examples to {path}{marked}.")
    if len(outputs) > 1:
        print("\n".join(count_lines(split.strata, sides, list(outputs))))
    if flags.test_out:
        held_out = [side == "test" for side in sides]
        for line in warnings(split.strata, held_out, flags.split_by == "tool"):
            notice(line)


def _read(
    flags: argparse.Namespace, spool: IO[str], is_split: bool
) -> tuple[list[Finding], Split, list[str]]:
    """Write every example to `spool`. Return the findings, the groups, and each row's own split."""
    form = read_form_file(flags.answer_form) if flags.answer_form else None
    config = Config.of(given_keys(flags))
    loader = replace(
        Loader.of(config, None),
        form=form,
        skip_unreadable=flags.skip_unreadable,
        keep_own_answers=flags.keep_own_answers,
    )
    evaluation = replace(Loader.of(config, "test"), form=form)
    check = DatasetCheck(evaluation.examples_of_each(flags.eval_data))
    split = Split(flags.split_by or "conversation", joins_near_duplicates=True)
    findings, marks = list[Finding](), list[str]()
    for example in loader.examples(*flags.files):
        findings += check.findings(example)
        marks.append(example.split or "train")
        if is_split:
            split.add(example)
        # A training row may be drawn for another split, so it does not keep its mark.
        example = replace(example, split=None) if example.split == "train" else example
        spool.write(strict_json.dumps(as_record(example)) + "\n")
    return loader.findings + findings, split, marks


def _sides(
    flags: argparse.Namespace, split: Split, marks: list[str], wanted: list[str]
) -> list[str]:
    """Return each example's split. One that no row marks is drawn from the training rows."""
    if "train" not in marks:
        if len({*marks}) > 1 or len(wanted) > 1:
            raise InputError(f"no row is marked for training. Name one split, as FILE:{marks[0]}.")
        return ["train"] * len(marks)  # the only file gets them, with their marks
    drawn = [side for side in ("test", "dev") if side in wanted and side not in marks]
    if not drawn and (flags.test_size or flags.split_by):
        raise InputError("the rows mark their own split. Remove --test_size and --split_by.")
    sides = list(marks)
    for side in drawn:
        rest = split.among([each == "train" for each in sides])
        share = (flags.test_size or TEST_SIZE) * marks.count("train") / len(rest.strata)
        draw = rest.held_out if flags.split_by == "tool" else rest.stratified
        is_held = iter(draw(share, flags.seed))
        sides = [side if each == "train" and next(is_held) else each for each in sides]
    return sides


def _check_flags(flags: argparse.Namespace, outputs: list[Path]) -> None:
    held = bool(flags.test_out) + bool(flags.dev_out)
    if not held and (flags.test_size is not None or flags.split_by):
        raise InputError("a split needs a file for its test set. Pass --test_out.")
    if flags.test_size is not None and not 0 < flags.test_size < 1 / held:
        raise InputError(
            f"--test_size is {flags.test_size}. Give a share between 0 and {1 / held:g}."
        )
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("two of --out, --dev_out and --test_out name the same file. Rename one.")
