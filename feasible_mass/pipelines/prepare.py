"""`prepare`: checks data in any known format, splits it, and writes it in one."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from pydantic import BaseModel

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice
from feasible_mass.core.staging import staged_files
from feasible_mass.data.answer_forms import read_form_file
from feasible_mass.data.chat import as_record
from feasible_mass.data.checks import DatasetCheck
from feasible_mass.data.findings import Finding, notice_findings, write_findings
from feasible_mass.data.load import Loader
from feasible_mass.data.outputs import beside, writing_lines
from feasible_mass.data.split import Split
from feasible_mass.data.split_counts import count_lines, warnings

TEST_SIZE = 0.1


class PrepareOptions(BaseModel):
    files: list[str]
    out: Path
    tools: str | None
    replace_tools: bool = False
    answer_form: Path | None
    test_out: Path | None
    test_size: float | None
    split_by: str | None
    seed: int
    eval_data: list[str]
    skip_unreadable: bool
    keep_own_answers: bool = False
    overwrite: bool


def prepare(options: PrepareOptions) -> None:
    findings_file = beside(options.out, "findings")
    _check_options(
        options, outputs := [options.out, *filter(None, [options.test_out]), findings_file]
    )
    with staged_files(outputs, options.overwrite) as (*places, findings_place):
        findings, split, held_out = _write(options, places)
        if findings:
            write_findings(findings_place, findings)
    notice_findings(findings)
    if findings:
        notice(f"{findings_file} lists them all.")
    for path, is_test in zip(outputs[:-1], (False, True), strict=False):
        print(f"Wrote {held_out.count(is_test)} examples to {path}.")
    if options.test_out:
        print("\n".join(count_lines(split.strata, held_out)))
        for line in warnings(split.strata, held_out, options.split_by == "tool"):
            notice(line)


def _write(options: PrepareOptions, places: list[Path]) -> tuple[list[Finding], Split, list[bool]]:
    """Return the findings, the split, and whether each example is held out."""
    form = read_form_file(options.answer_form) if options.answer_form else None
    new_loader = partial(Loader, options.tools, form=form, replace_tools=options.replace_tools)
    loader = new_loader(
        skip_unreadable=options.skip_unreadable, keep_own_answers=options.keep_own_answers
    )
    check = DatasetCheck(new_loader("test").examples_of_each(options.eval_data))
    split = Split(options.split_by or "conversation", joins_near_duplicates=True)
    findings: list[Finding] = []

    def lines() -> Iterator[str]:
        for example in loader.examples(*options.files):
            findings.extend(check.findings(example))
            if options.test_out:
                split.add(example)
            yield strict_json.dumps(as_record(example)) + "\n"

    if options.test_out:
        held_out = _write_both(lines(), split, options, *places)
    else:
        with writing_lines(places[0]) as file:
            held_out = [not file.write(line) for line in lines()]
    return loader.findings + findings, split, held_out


def _check_options(options: PrepareOptions, outputs: list[Path]) -> None:
    if options.test_out is None and (options.test_size is not None or options.split_by):
        raise InputError("a split needs a file for its test set. Pass --test_out.")
    if options.test_size is not None and not 0 < options.test_size < 1:
        raise InputError(f"--test_size is {options.test_size}. Give a share between 0 and 1.")
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("--out and --test_out name the same file. Give each its own.")


def _write_both(
    lines: Iterator[str], split: Split, options: PrepareOptions, out: Path, test_out: Path
) -> list[bool]:
    """Write both sides, and return which lines are held out. Meanwhile they wait on disk."""
    with (
        writing_lines(out) as train,
        writing_lines(test_out) as test,
        TemporaryFile("w+", encoding="utf-8", newline="\n", dir=out.parent) as spool,
    ):
        spool.writelines(lines)
        draw = split.held_out if options.split_by == "tool" else split.stratified
        held_out = draw(options.test_size or TEST_SIZE, options.seed)
        spool.seek(0)
        for line, is_test in zip(spool, held_out, strict=True):
            (test if is_test else train).write(line)
    return held_out
