"""The examples of one data file that are scored, and the call rules that hold for all of them."""

import random
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from feasible_mass import strict_json
from feasible_mass.data import synthetic
from feasible_mass.data.chat import as_record
from feasible_mass.data.load import load_examples
from feasible_mass.data.schemas import call_problem
from feasible_mass.errors import InputError, notice, some_of
from feasible_mass.records import CallRules, Example, Json, ToolChoice


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    source: str
    rules: CallRules
    examples: list[Example]  # those scored
    eligible: list[Example]  # those that a sample is drawn from
    set_aside: list[Example]  # the rules forbid their references

    def description(self) -> Json:
        return {
            "name": self.name,
            "source": self.source,
            "sha256": strict_json.digest([as_record(example) for example in self.examples]),
            "n": len(self.examples),
            "n_eligible": len(self.eligible),
            "clusters": len({example.cluster for example in self.examples}),
            "set_aside": [example.id for example in self.set_aside],
            **asdict(self.rules),
        }


def load_evaluation_sets(
    sources: list[str],
    tool_choice: ToolChoice | None,
    parallel_tool_calls: bool | None,
    limit: int | None = None,
    seed: int = 0,
) -> list[EvaluationSet]:
    """A rule that is None is set for each file to what its references need."""
    if len(set(sources)) < len(sources):
        raise InputError("a data file is named twice. Name each once.")
    sets = []
    for name, source in zip(_names(sources), sources, strict=True):
        examples = load_examples(source)
        counts = [len(example.calls) for example in examples]
        rules = CallRules(
            tool_choice or ("auto" if min(counts) == 0 else "required"),
            max(counts) > 1 if parallel_tool_calls is None else parallel_tool_calls,
        )
        eligible = [example for example in examples if rules.allow(example.calls)]
        set_aside = [example for example in examples if not rules.allow(example.calls)]
        if set_aside:
            _report_set_aside(source, set_aside, nothing_left=not eligible)
        _report_invalid_references(source, eligible)
        sets.append(
            EvaluationSet(name, source, rules, _sample(eligible, limit, seed), eligible, set_aside)
        )
    return sets


def _names(sources: list[str]) -> list[str]:
    """File stems, numbered where two are alike. Each becomes a file name in the run's folder."""
    stems = [s if s.startswith(synthetic.PREFIX) else Path(s).stem for s in sources]
    stems = [re.sub(r"[^\w.-]", "-", stem) for stem in stems]
    if len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def _sample(examples: list[Example], limit: int | None, seed: int) -> list[Example]:
    order = list(range(len(examples)))
    random.Random(seed).shuffle(order)
    return [examples[index] for index in sorted(order[:limit])]


def _report_invalid_references(source: str, examples: list[Example]) -> None:
    problems = ((each, call_problem(each.calls, each.schemas)) for each in examples)
    if invalid := [f"{each.source} ({problem})" for each, problem in problems if problem]:
        notice(
            f"{source}: {len(invalid)} references break their own schema, so an output that "
            f"equals one is invalid. They are scored all the same: {some_of(invalid)}"
        )


def _report_set_aside(source: str, examples: list[Example], nothing_left: bool) -> None:
    flags = {"--parallel_tool_calls true" if e.calls else "--tool_choice auto" for e in examples}
    message = (
        f"{source}: the call rules forbid the references of {len(examples)} examples "
        f"({some_of([example.id for example in examples])}), so they are not scored. "
        f"To score them, pass {' '.join(sorted(flags))}."
    )
    if nothing_left:
        raise InputError(message)
    notice(message)
