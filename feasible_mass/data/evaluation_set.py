"""The examples of one data file that are scored, and the call rules that hold for all of them."""

import random
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice, some_of
from feasible_mass.core.records import Example
from feasible_mass.data import synthetic
from feasible_mass.data.argument_names import check_argument_names
from feasible_mass.data.chat import stored_records
from feasible_mass.data.checks import GrammarGapCheck, absence, reference_problem, user_texts
from feasible_mass.data.findings import WHEN_SCORED, Finding, notice_findings
from feasible_mass.data.load import Loader
from feasible_mass.data.misreadings import misreadings
from feasible_mass.grammar.grounding.names import catalogued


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

    @cached_property
    def sha256(self) -> str:
        return strict_json.digest(list(stored_records(self.examples)))

    def without(self, faults: list[Finding]) -> Self:
        """Return the set with these examples among the skipped."""
        ids = {fault.id for fault in faults}
        if not (examples := [each for each in self.examples if each.id not in ids]):
            raise InputError(f"{faults[0].source}: {faults[0].reason}")
        notice_findings(faults, WHEN_SCORED)
        eligible = [each for each in self.eligible if each.id not in ids]
        return replace(self, examples=examples, eligible=eligible, skipped=self.skipped + faults)


def load_evaluation_sets(
    sources: list[str], config: Config, requested: RequestedRules, limit: int | None = None
) -> list[EvaluationSet]:
    if not sources:
        raise InputError("there is nothing to evaluate on. Pass --data, or set `eval_data`.")
    if len(set(sources)) < len(sources):
        raise InputError("a data file is named twice. Name each once.")
    loader = Loader.of(config, "test")
    sources, sets = loader.without_batch_outputs(sources), []
    for name, source in zip(_names(sources), sources, strict=True):
        before = len(loader.skipped)
        examples = list(loader.examples(source))
        skipped = loader.skipped[before:]
        if config.free_text_arguments or config.caseless_arguments:
            examples = [replace(each, match_rules=config.match_rules) for each in examples]
        elif config.no_call_tools:
            examples = with_no_call_tools(examples, config)
        notice_findings(_misread(examples), WHEN_SCORED)
        calls, answers = ([e for e in examples if bool(e.form) == has] for has in (False, True))
        if calls:
            rules = requested.resolve(calls)
            sets.append(_set_of(name, source, calls, rules, skipped, limit, config.seed))
        if answers:  # they have other columns, so beside calls they get a table of their own
            name, skipped = (f"{name}-answers", []) if calls else (name, skipped)
            sets.append(_set_of(name, source, answers, CallRules(), skipped, limit, config.seed))
    notice_findings(loader.findings)
    check_argument_names(config, [example for data in sets for example in data.eligible])
    return sets


def with_no_call_tools(examples: list[Example], config: Config) -> list[Example]:
    names = tuple(config.no_call_tools)
    if examples and (absent := set(names).difference(*(each.schemas for each in examples))):
        raise InputError(
            f"`no_call_tools` has {min(absent)!r}, which no example offers. Correct it."
        )
    return [replace(e, match_rules=e.match_rules._replace(no_call=names)) for e in examples]


def load_development_sets(
    config: Config, requested: RequestedRules, evaluated: list[EvaluationSet]
) -> list[EvaluationSet]:
    """Return the sets on which thresholds are chosen, which must not be those that are scored."""
    if not config.dev_data:
        raise InputError("thresholds are chosen on other examples. Pass --dev_data.")
    sets = load_evaluation_sets(config.dev_data, config, requested)
    grounded = (catalogued(e.calls, e) for data in sets for e in data.examples)
    if config.max_value_tax == "auto" and not any(grounded):
        raise InputError(
            "no reference of `dev_data` has a value from a catalogue, so no threshold can be "
            "chosen. Give its rows their `catalogs`, or pass --catalogs."
        )
    seen = {tuple(user_texts(each)) for data in sets for each in data.examples}
    for data in evaluated:
        if 2 * sum(tuple(user_texts(each)) in seen for each in data.examples) > len(data.examples):
            raise InputError(
                f"most of {data.source} is also in `dev_data`, so its figures would flatter the "
                "threshold. Give other examples as --dev_data."
            )
    return sets


def _set_of(
    name: str,
    source: str,
    examples: list[Example],
    rules: CallRules,
    skipped: list[Finding],
    limit: int | None,
    seed: int,
) -> EvaluationSet:
    eligible = [example for example in examples if rules.allow(example)]
    set_aside = [example for example in examples if not rules.allow(example)]
    if set_aside:
        _report_set_aside(source, set_aside, nothing_left=not eligible)
    _report_invalid_references(source, eligible)
    scored, ids = _sample(eligible, limit, seed), [each.id for each in examples]
    gaps = GrammarGapCheck()
    notice_findings(unenforced := [found for each in scored for found in gaps.findings(each)])
    return EvaluationSet(name, source, rules, scored, eligible, set_aside, ids, skipped, unenforced)


def _misread(examples: list[Example]) -> list[Finding]:
    signs = ((each, sign) for each in examples for sign in (*misreadings(each), *absence(each)))
    return [Finding(each.source, each.id, *sign) for each, sign in signs]


def _names(sources: list[str]) -> list[str]:
    """Return the files' stems, numbered where two are alike. They name the stored examples."""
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
