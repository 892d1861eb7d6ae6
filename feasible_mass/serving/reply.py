"""A constrained output as a program wants it: parsed, judged, and with its feasible mass."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import exp
from typing import Any

from transformers.utils import DocstringParsingException, TypeHintParsingException, get_json_schema

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.catalog import Catalog, Entry
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice_once
from feasible_mass.core.records import Call, Example, FinishReason, GroundedValue, Json, Output
from feasible_mass.data.catalog_files import read_catalog
from feasible_mass.data.catalogs import read_catalogs
from feasible_mass.data.chat import read_prompt
from feasible_mass.data.checks import GrammarGapCheck
from feasible_mass.engine.schema_grammar import check_schemas_compile
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grounding.names import with_ids
from feasible_mass.scoring.judge import judge

ToolOrFunction = Json | Callable[..., Any]
Catalogs = Mapping[str, Catalog | Iterable[Entry] | str | os.PathLike[str]]


@dataclass(frozen=True)
class Reply:
    """`calls` is empty for a plain reply, and for an output that is not valid, and where it has
    `abstained`. `values` are those that come from a catalogue or are spans."""

    calls: list[Call]
    text: str
    valid: bool
    problem: str | None
    finish_reason: FinishReason
    token_ids: list[int]
    log_z: list[float]
    values: list[GroundedValue] = field(default_factory=list)
    abstained: bool = False

    @property
    def z(self) -> list[float]:
        """Z_t for each token, the stop token included."""
        return [exp(value) for value in self.log_z]

    @property
    def tax(self) -> float:
        """The sum of −log Z_t, in nats."""
        return abs(sum(self.log_z))


def prompt_of(
    messages: Sequence[Json],
    tools: Sequence[ToolOrFunction],
    catalogs: dict[str, Catalog] | None = None,
) -> Example:
    """Read as data files are. A function stands for the schema that `transformers` gives it."""
    if isinstance(tools, list | tuple):
        try:
            tools = [get_json_schema(tool) if callable(tool) else tool for tool in tools]
        except (DocstringParsingException, TypeHintParsingException) as error:
            raise InputError(f"{error} Add that to the function, or pass its schema.") from None
    try:  # tuples become lists
        record = json.loads(json.dumps({"messages": messages, "tools": tools}))
    except (TypeError, ValueError) as error:
        raise InputError(f"the messages or tools are not JSON ({error}). Pass dicts.") from None
    example = replace(read_prompt(record, "the request"), catalogs=catalogs or {})
    check_schemas_compile([example])
    for finding in GrammarGapCheck().findings(example):
        notice_once(f"The grammar cannot enforce this rule: {finding.reason}")
    return example


def catalogs_of(given: Catalogs | None) -> dict[str, Catalog]:
    """Each catalogue is a `Catalog`, a list of entries, or the path of a file."""
    if isinstance(given, Mapping):
        given = {
            name: read_catalog(os.fspath(each), name)
            if isinstance(each, str | os.PathLike)
            else each
            for name, each in given.items()
        }
    return read_catalogs({} if given is None else given)


def reply_of(example: Example, output: Output, call_format: CallFormat, rules: CallRules) -> Reply:
    verdict = judge(example, output, call_format.syntax, rules.tool_choice)
    calls = call_format.syntax.parse(output.output) if verdict.valid and verdict.called else []
    return Reply(
        with_ids(calls, example),
        output.output,
        verdict.valid,
        verdict.problem,
        output.finish_reason,
        list(output.token_ids or ()),
        list(output.log_z or ()),
        list(output.values or ()),
        output.abstained,
    )
