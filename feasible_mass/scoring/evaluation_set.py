"""The examples of one data file that are scored, and the call rules that hold for all of them."""

import random
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from feasible_mass import strict_json
from feasible_mass.data import synthetic
from feasible_mass.data.chat import as_record
from feasible_mass.data.findings import Finding, summary
from feasible_mass.data.load import Loader
from feasible_mass.data.survey import ToolSurvey, reference_problem
from feasible_mass.errors import InputError, notice, some_of
from feasible_mass.records import AskedRules, CallRules, Example, Json, Marks
from feasible_mass.scoring.marks import check_marks


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    source: str
    rules: CallRules
    examples: list[Example]  # those scored
    eligible: list[Example]  # those that a sample is drawn from
    set_aside: list[Example]  # the rules forbid their references
    ids: list[str]  # of all the file's examples, in its order
    skipped: list[Finding]  # the rows that gave no example
    unenforced: list[Finding]

    def description(self) -> Json:
        return {
            "name": self.name,
            "source": self.source,
            "sha256": strict_json.digest([as_record(example) for example in self.examples]),
            "n": len(self.examples),
            "n_eligible": len(self.eligible),
            "clusters": len({each.cluster for each in self.examples if each.has_reference}),
            "set_aside": [example.id for example in self.set_aside],
            "skipped": [finding._asdict() for finding in self.skipped],
            "unenforced": [finding.reason for finding in self.unenforced],
            "synthetic": self.source.startswith(synthetic.PREFIX)
            or any(example.synthetic for example in self.examples),
            **{
                f"{kind}_arguments": sorted({n for each in self.examples for n in each.marks[at]})
                for at, kind in enumerate(Marks._fields)
            },
            **asdict(self.rules),
            **({"has_answer_forms": True} if self.examples[0].form else {}),
        }


def load_evaluation_sets(
    sources: list[str],
    asked: AskedRules,
    limit: int | None = None,
    seed: int = 0,
    tools_file: str | None = None,
    marks: Marks = Marks(),  # noqa: B008
    replace_tools: bool = False,
) -> list[EvaluationSet]:
    if len(set(sources)) < len(sources):
        raise InputError("a data file is named twice. Name each once.")
    sets = []
    for name, source in zip(_names(sources), sources, strict=True):
        loader = Loader(tools_file, "test", replace_tools=replace_tools)
        examples = [replace(e, marks=marks) if any(marks) else e for e in loader.examples(source)]
        rules = _rules(asked, examples)
        if any(example.form for example in examples):
            _check_all_have_forms(examples)
            rules = CallRules("required", False)
        eligible = [example for example in examples if rules.allow(example)]
        set_aside = [example for example in examples if not rules.allow(example)]
        if set_aside:
            _report_set_aside(source, set_aside, nothing_left=not eligible)
        _report_invalid_references(source, eligible)
        scored, ids, tools = _sample(eligible, limit, seed), [e.id for e in examples], ToolSurvey()
        unenforced = [finding for example in scored for finding in tools.findings(example)]
        for line in summary(loader.skipped + unenforced):
            notice(line)
        sets.append(
            EvaluationSet(
                name, source, rules, scored, eligible, set_aside, ids, loader.skipped, unenforced
            )
        )
    check_marks(marks, (example for data in sets for example in data.eligible))
    return sets


def _rules(asked: AskedRules, examples: list[Example]) -> CallRules:
    """Where the shipped rules forbid every reference, the file's own are all that can be scored."""
    if asked.shipped and any(map((rules := asked.filled_from(asked.shipped)).allow, examples)):
        return rules
    counts = [len(example.calls) for example in examples if example.has_reference] or [1]
    return asked.filled_from(CallRules("auto" if min(counts) == 0 else "required", max(counts) > 1))


def _check_all_have_forms(examples: list[Example]) -> None:
    if other := next((example for example in examples if not example.form), None):
        raise InputError(
            f"{other.source}: it has no `answer_form`, though other records of its file do. "
            "Give it one, or move it to another file."
        )


def _names(sources: list[str]) -> list[str]:
    """File stems, numbered where two are alike. Each becomes a file name in the run's folder."""
    stems = [s if s.startswith(synthetic.PREFIX) else Path(s).stem or "data" for s in sources]
    stems = [re.sub(r"[^\w.-]", "-", stem) for stem in stems]
    if len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def _sample(examples: list[Example], limit: int | None, seed: int) -> list[Example]:
    order = list(range(len(examples)))
    random.Random(seed).shuffle(order)
    return [examples[index] for index in sorted(order[:limit])]


def _report_invalid_references(source: str, examples: list[Example]) -> None:
    problems = ((each, reference_problem(each)) for each in examples)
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
