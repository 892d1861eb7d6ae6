"""The job of a finished `compare`, read back so that other decoders can do the same one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example, Json
from feasible_mass.data.json_records import read_records
from feasible_mass.data.load import load_examples
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.sources import ModelSource, find_model
from feasible_mass.evaluate.runs.folder import EXAMPLES, SAMPLES
from feasible_mass.evaluate.runs.read import read_results
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.tags import Grammar


@dataclass(frozen=True)
class Workload:
    sources: dict[str, ModelSource]
    call_format: CallFormat
    examples: list[Example]
    rules: CallRules
    max_new_tokens: int
    samples: dict[tuple[str, str, str], Json]  # by model, decoding and id

    @classmethod
    def of(cls, run: Path) -> Self:
        (data,) = (results := read_results(run)).data
        if any(model.call_format for model in results.models):
            raise InputError("the baselines need models with one prompt. Pass another --config.")
        if any(model.key_order == "any" for model in results.models):
            raise InputError("the baselines' grammars need --key_order schema. Compare with that.")
        sources = {
            m.name: find_model(m.adapter) if m.adapter else find_model(m.base, m.revision)
            for m in results.models
        }
        return cls(
            sources,
            load_call_format(list(sources.values())[-1]),
            load_examples(str(run / EXAMPLES / f"{data.name}.jsonl")),
            data.rules,
            data.max_new_tokens or 0,
            {(s["model"], s["decoding"], s["id"]): s for _, s in read_records(run / SAMPLES)},
        )

    def grammar(self, example: Example) -> Grammar:
        return self.call_format.grammar(example, self.rules)
