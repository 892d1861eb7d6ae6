"""Loads the examples that are scored, with the call rules that apply to each file."""

import random
import re
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice, some_of
from feasible_mass.core.records import Example
from feasible_mass.data import synthetic
from feasible_mass.data.chat import stored_records
from feasible_mass.data.checks import GrammarGapCheck, example_findings, user_texts
from feasible_mass.data.conversations import conversations
from feasible_mass.data.findings import WHEN_SCORED, Finding, notice_findings
from feasible_mass.data.load import Loader
from feasible_mass.data.tools import check_names
from feasible_mass.grammar.grounding.names import catalogued

_TRAINING_ONLY = ("no_reference", "text_beside_calls")  # kinds of finding


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    source: str
    rules: CallRules
    examples: list[Example]  # the sample that is scored
    eligible: list[Example]  # what the sample is drawn from
    set_aside: list[Example]  # not scored, because the rules forbid their references
    ids: list[str]  # of all examples, in file order
    skipped: list[Finding]  # the rows that gave no example
    unenforced: list[Finding]

    @cached_property
    def sha256(self) -> str:
        return strict_json.digest(list(stored_records(self.examples)))

    def without(self, faults: list[Finding]) -> Self:
        """Return a copy in which the examples with these faults are skipped."""
        ids = {fault.id for fault in faults}
        if not (examples := [each for each in self.examples if each.id not in ids]):
            raise InputError(f"{faults[0].source}: {faults[0].reason}")
        notice_findings(faults, WHEN_SCORED)
        eligible = [each for each in self.eligible if each.id not in ids]
        return replace(self, examples=examples, eligible=eligible, skipped=self.skipped + faults)


def load_evaluation_sets(
    sources: list[str], config: Config, requested: RequestedRules, limit: int | None = None
) -> list[EvaluationSet]:
    """Return one set for each source, with a seeded sample of at most `limit` examples.

    Answer forms are scored by other columns than calls, so a file with both gives a second set,
    `NAME-answers`.
    """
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
        found = (finding for each in examples for finding in example_findings(each))
        notice_findings((f for f in found if f.kind not in _TRAINING_ONLY), WHEN_SCORED)
        calls, answers = ([e for e in examples if bool(e.form) == has] for has in (False, True))
        new_set = partial(_new_set, source=source, limit=limit, seed=config.seed)
        if calls:
            sets.append(new_set(name, calls, requested.resolve(calls), skipped))
        if answers:
            name, skipped = (f"{name}-answers", []) if calls else (name, skipped)
            sets.append(new_set(name, answers, CallRules(), skipped))
    notice_findings(loader.findings)
    marked = [*config.match_rules.free_text, *config.match_rules.caseless, *config.copy_arguments]
    check_names(marked, [example for data in sets for example in data.eligible])
    return sets


def with_no_call_tools(examples: list[Example], config: Config) -> list[Example]:
    """Mark the config's `no_call_tools`, so that calls to them are scored as no call."""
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
        raise InputError("thresholds must be chosen on separate examples. Pass --dev_data.")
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
                f"most of {data.source} is also in `dev_data`, so its scores would be "
                "too optimistic. Give other examples as --dev_data."
            )
    return sets


def _new_set(
    name: str,
    examples: list[Example],
    rules: CallRules,
    skipped: list[Finding],
    *,
    source: str,
    limit: int | None,
    seed: int,
) -> EvaluationSet:
    eligible = [example for example in examples if rules.allow(example)]
    if set_aside := [example for example in examples if not rules.allow(example)]:
        flags = {
            "--parallel_tool_calls true" if e.calls else "--tool_choice auto" for e in set_aside
        }
        message = (
            f"{source}: the call rules forbid the references of {len(set_aside)} examples "
            f"({some_of([example.id for example in set_aside])}), so they are not scored. "
            f"To score them, pass {' '.join(sorted(flags))}."
        )
        if not eligible:
            raise InputError(message)
        notice(message)
    random.Random(seed).shuffle(order := conversations(eligible))
    drawn = [at for turns in order for at in turns][:limit]  # only the last one may be cut short
    scored = [eligible[at] for at in sorted(drawn)]
    gaps = GrammarGapCheck()
    notice_findings(unenforced := [found for each in scored for found in gaps.findings(each)])
    ids = [each.id for each in examples]
    return EvaluationSet(name, source, rules, scored, eligible, set_aside, ids, skipped, unenforced)


def _names(sources: list[str]) -> list[str]:
    """Return the files' stems, numbered if two collide. They name the files of a run folder."""
    stems = [s if s.startswith(synthetic.PREFIX) else Path(s).stem or "data" for s in sources]
    stems = [re.sub(r"[^\w.-]", "-", stem) for stem in stems]
    if len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
