"""The job of a finished `compare`, read back so that other decoders can do the same one."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example, Json
from feasible_mass.data.load import load_examples
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.tags import Grammar
from feasible_mass.models.call_formats import load_call_format
from feasible_mass.models.sources import ModelSource, find_model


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
        results = json.loads((run / "results.json").read_bytes())
        (data,) = results["data"]
        sources = {
            model["name"]: find_model(model["adapter"])
            if model["adapter"]
            else find_model(model["base"], model["revision"])
            for model in results["models"]
        }
        samples = map(json.loads, (run / "samples.jsonl").read_bytes().splitlines())
        if any("call_format" in model for model in results["models"]):
            raise InputError("the baselines need models with one prompt. Pass another --config.")
        return cls(
            sources,
            load_call_format(list(sources.values())[-1]),
            load_examples(str(run / "examples" / f"{data['name']}.jsonl")),
            CallRules(data["tool_choice"], data["parallel_tool_calls"]),
            data["max_new_tokens"],
            {(each["model"], each["decoding"], each["id"]): each for each in samples},
        )

    def grammar(self, example: Example) -> Grammar:
        return self.call_format.grammar(example, self.rules)
