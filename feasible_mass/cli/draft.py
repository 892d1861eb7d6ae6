"""Grow labelled seeds into training examples, or draft some from the tools alone."""

import argparse
import random
from dataclasses import replace
from pathlib import Path

from feasible_mass.cli.flags import above, add_clients, add_key_flags, checked, serving_config
from feasible_mass.cli.label import asker_for, author_of, resumable
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, located, notice, some_of
from feasible_mass.core.records import Example, Json, Tool, schemas_of
from feasible_mass.core.staging import check_output_file, staged_files
from feasible_mass.data.chat import as_record
from feasible_mass.data.conversations import conversations
from feasible_mass.data.files import beside, write_data
from feasible_mass.data.findings import notice_findings, write_findings
from feasible_mass.data.load import Loader
from feasible_mass.data.seeds import training_set
from feasible_mass.data.seeds.growth import Growth
from feasible_mass.data.seeds.teacher import Teaching
from feasible_mass.data.synthetic.draft import generate_examples
from feasible_mass.data.synthetic.values import ValuePools, read_values
from feasible_mass.data.tools import read_tools_file
from feasible_mass.evaluate.runs.journal import Journal

_FROM_TOOLS_ALONE, _MAX_TOOLS = 20, 3
_TAUGHT_SHARE = 0.25  # of each tool's examples are asked of a teacher
_LOCAL_TOKENS = 96  # of one answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    files: Json = {"nargs": "+", "action": "extend", "default": [], "metavar": "FILE"}
    add("--tools", required=True, metavar="FILE", help="an OpenAI, Anthropic or MCP list")
    add("--seeds", help="labelled requests, such as a CSV of request, tool and arguments", **files)
    add("--out", type=Path, required=True, help=".jsonl, .jsonl.gz or .parquet")
    about = f"examples for each tool (default: 250 to 400 with seeds, else {_FROM_TOOLS_ALONE})"
    add("--per_tool", type=above(0), metavar="N", help=about)
    about = f"without seeds, the most tools in a prompt (default: {_MAX_TOOLS}), or all"
    add("--max_tools", type=_count_or_all, metavar="N", help=about)
    about = 'your real values: JSON as {"argument": [...]}, or a CSV with a column for each'
    add("--values", help=about, **files)
    add("--values_from", help="logs or examples, whose calls hold real values", **files)
    add("--seed", type=int, default=0, help="of the random draws (default: %(default)s)")
    add_key_flags(parser, ["columns", "catalogs", "withheld_reply"])
    add("--model", help="a teacher that writes more seeds: NAME@URL, a folder or a Hub id")
    about = "the most tokens that the teacher reads and writes (default: %(default)s)"
    add("--budget", type=above(0), default=200_000, metavar="TOKENS", help=about)
    add_clients(parser)
    parser.set_defaults(config=None)


def _count_or_all(text: str) -> int | str:
    count = checked(int, lambda value: value > 0, "Give a number above 0, or all")
    return "all" if text.lower() == "all" else count(text)


def run(flags: argparse.Namespace) -> None:
    check_output_file(flags.out, flags.overwrite)
    tools, given = read_tools_file(flags.tools), ValuePools()
    if flags.values or flags.values_from:
        given = read_values(tools, flags.values, flags.values_from, flags.tools)
        notice(f"Real values are used for {len(given)} arguments: {some_of(list(given))}.")
    config, _ = serving_config(flags, [flags.model] if flags.model else [])
    if flags.seeds or flags.model:
        _grow(flags, config, tools, given)
        return
    if config.catalogs or config.columns:
        raise InputError("--catalogs and --columns are for seeds. Pass those as --seeds.")
    most = None if flags.max_tools == "all" else flags.max_tools or _MAX_TOOLS
    with located(flags.tools):
        per_tool = flags.per_tool or _FROM_TOOLS_ALONE
        examples = generate_examples(tools, per_tool, most, flags.seed, given)
    with staged_files([flags.out], flags.overwrite) as (place,):
        write_data(place, map(as_record, examples))
    print(f"Wrote {len(examples)} synthetic examples to {flags.out}.")


def _grow(flags: argparse.Namespace, config: Config, tools: list[Tool], given: ValuePools) -> None:
    if flags.max_tools not in (None, "all"):
        raise InputError("examples that grow from seeds offer every tool. Remove --max_tools.")
    check_output_file(findings_file := beside(flags.out, "findings"), flags.overwrite)
    rng, journal = random.Random(flags.seed), Journal(beside(flags.out, "unfinished"))
    per_tool = flags.per_tool or training_set.usual_size(len(tools))

    # Read and divide
    loader = replace(Loader.of(config, None), tools_file=flags.tools, replace_tools=True)
    seeds, findings = training_set.usable(loader.examples_of_each(flags.seeds))
    notice_findings(findings := loader.findings + findings)
    if flags.seeds and not seeds:
        raise InputError(f"no row of {some_of(flags.seeds)} can be a seed. Correct the rows above.")
    kept, held = training_set.divided(seeds, rng)
    if held and not kept:
        raise InputError(
            f"every seed of {some_of(flags.seeds)} is marked dev. Unmark most of them."
        )
    blank = replace(Example("", [], tools, []), catalogs=loader.catalogs)
    with located(flags.tools):
        growth = Growth(kept, given, rng, like=kept[0] if kept else blank)
    _notice_gaps(growth, tools, held)

    # Teach
    taught, is_finished = list[list[Example]](), False
    if flags.model:
        teaching = Teaching(growth, seeds, author_of(flags.model), config.withheld_reply)
        is_finished = _teach(flags, config, teaching, journal, round(_TAUGHT_SHARE * per_tool))
        taught = teaching.kept

    # Grow
    rows = list(training_set.training_rows(kept, taught, held, growth, per_tool))
    rng.shuffle(rows)
    training = list(training_set.numbered(rows, "draft", None))
    rows = list(training_set.development_rows(held, training, rng))
    development = list(training_set.numbered(rows, "dev", "dev"))
    with staged_files([flags.out, findings_file], flags.overwrite) as places:
        write_data(places[0], map(as_record, training + development))
        if findings:
            write_findings(places[1], findings)
    if is_finished:
        journal.path.unlink(missing_ok=True)
    print(
        f"Wrote {len(training)} training examples from {len(conversations(kept))} seeds to "
        f"{flags.out}, and {len(development)} development examples from "
        f"{len(conversations(held))} others."
    )


def _notice_gaps(growth: Growth, tools: list[Tool], held: list[Example]) -> None:
    if growth.unseeded:
        notice(
            f"No seed is a request for {some_of(growth.unseeded, 8)}, so those are worded from the "
            "tools' definitions. A model learns much more from ten real ones for each."
        )
    if lacking := [name for name in schemas_of(tools) if name not in growth.by_tool]:
        notice(f"No valid call could be drawn for {some_of(lacking)}. Add seeds.")
    if tied := [each.source for each in growth.tied]:
        notice(
            f"{len(tied)} seeds have a value that their request does not spell out. Their other "
            f"values may imply it, and get no new ones: {some_of(tied)}."
        )
    if not growth.wording.is_english:
        notice("The seeds do not look English, so no wording or dialogue is added by rule.")
    if not held:
        notice("No seed is held out for development. That takes five different ones of a tool.")


def _teach(
    flags: argparse.Namespace, config: Config, teaching: Teaching, journal: Journal, per_tool: int
) -> bool:
    """Return whether the budget was enough."""
    from feasible_mass.evaluate.teacher import Lessons

    if not (assignments := list(teaching.assignments(max(per_tool, 1)))):
        raise InputError(
            "no seed spells out all its values, so no text could be checked. Add some."
        )
    lessons = Lessons(asker_for(flags, config, {}, journal, _LOCAL_TOKENS), flags.budget)
    with resumable(journal):
        is_finished = lessons.give(teaching, assignments)
    reasons = [f"{count} because it {why}" for why, count in teaching.rejected.most_common()]
    notice(
        f"{flags.model} wrote {len(teaching.kept)} usable texts, for {lessons.spent} tokens."
        + (f" Rejected: {'; '.join(reasons)}." if reasons else "")
    )
    if not (teaching.kept or reasons):
        raise InputError(f"--budget {flags.budget} does not cover one request. Raise it.")
    if not teaching.kept:
        journal.path.unlink(missing_ok=True)
        raise InputError(f"no text of {flags.model} is usable. Use another model, or none.")
    notice("They are marked as model-written. A usable text may still be wrong, so read some.")
    if not is_finished:
        notice(f"The budget is spent. With a higher one and --overwrite, {journal.path} resumes.")
    return is_finished
