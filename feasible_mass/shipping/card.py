"""An adapter's model card. It names no local path, and quotes no data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from huggingface_hub import EvalResult, ModelCardData

from feasible_mass.data import synthetic
from feasible_mass.data.credit import credit_for
from feasible_mass.data.files import read_object
from feasible_mass.data.sources import cached_hub_id
from feasible_mass.errors import notice
from feasible_mass.formats.adapter_settings import ADAPTER_FILE, SETTINGS_FILE, resolved_config
from feasible_mass.records import Json
from feasible_mass.report.draw import escaped, markdown
from feasible_mass.report.kind_tables import kinds_table
from feasible_mass.report.model_notes import prompt_note, shipping_note
from feasible_mass.report.table import Section
from feasible_mass.report.tables import contrasts_table, rates_table, settings_line
from feasible_mass.shipping.evidence import Evidence

_USAGE = """\
```python
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

name = {name!r}
tokenizer = AutoTokenizer.from_pretrained(name{revision})
model = AutoPeftModelForCausalLM.from_pretrained(name{revision}, dtype="float32")

{request}
prompt = tokenizer.apply_chat_template(
    {arguments}, add_generation_prompt=True, return_tensors="pt"
)
output = model.generate(**prompt, max_new_tokens=64, do_sample=False{stop})
print(tokenizer.decode(output[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True))
```"""
_CALL_REQUEST = """\
properties = {"city": {"type": "string"}}
parameters = {"type": "object", "properties": properties, "required": ["city"]}
tools = [{"type": "function", "function": {"name": "get_weather", "parameters": parameters}}]
messages = [{"role": "user", "content": "What is the weather in Lisbon?"}]"""
_LEARNED_REQUEST = 'messages = [{"role": "user", "content": "A request for one of its tools"}]'
_SPECIALIST = (
    "It has learned these tools, whose schemas are in `call_format.json`: {}. The template leaves "
    "them out of the prompt, and lists any other tool that is offered."
)
_ANSWER_REQUEST = 'messages = [{"role": "user", "content": "Your question, worded as in training"}]'
_SETTINGS = ("n", "tool_choice", "parallel_tool_calls", "whitespace", "temperature")
_ABOUT_TABLES = (
    "Decoding is greedy, unless a temperature is named. A constrained output follows a grammar of "
    "the tools, or of the answer's form. An accurate one is valid and matches the reference. The "
    "tax is the sum of −log Z over an output, in nats, where Z is the probability that the model "
    "leaves on the tokens that the grammar allows."
)


def model_card(
    folder: Path, name: str, revision: str | None, evidence: Evidence | None, credit: Sequence[str]
) -> str:
    adapter, config = read_object(folder / ADAPTER_FILE), resolved_config(folder)
    settings = read_object(folder / SETTINGS_FILE) if (folder / SETTINGS_FILE).exists() else {}
    base, files = adapter["base_model_name_or_path"], config.get("dataset_name", [])
    if is_local := Path(base).is_absolute():
        notice(f"The adapter's base is a folder, {base}, so it loads only where that exists.")
    calls = not settings.get("trained_on_answers_alone")
    learned = [tool["function"]["name"] for tool in settings.get("learned_tools", [])]
    uses = ["tool-calling", "function-calling"] if calls else ["structured-output"]
    metadata = ModelCardData(
        base_model=None if is_local else base,
        datasets=list(filter(None, map(cached_hub_id, files))) or None,
        library_name="peft",
        pipeline_tag="text-generation",
        tags=["lora", *uses, "feasible-mass"],
        model_name=name,
        eval_results=(list(_index(evidence)) or None) if evidence else None,
    )
    quantization, stop = settings.get("quantization"), settings.get("stop_token_ids")
    credit = [*config.get("data_credit", []), *credit, *credit_for(files)]
    blocks = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {escaped(name)}",
        f"A LoRA adapter of rank {adapter.get('r')} that trains "
        f"{escaped(Path(base).name if is_local else base)} "
        + ("to call tools. " if calls else "to answer in a given form. ")
        + (f"The base had {quantization['bits']} bits in training. " if quantization else "")
        + "Use it with the chat template in this repository. The base model's licence applies.",
        *([_SPECIALIST.format(escaped(", ".join(learned)))] if learned else []),
        "## Usage",
        _USAGE.format(
            name=name,
            request=(_LEARNED_REQUEST if learned else _CALL_REQUEST) if calls else _ANSWER_REQUEST,
            arguments="messages, tools=tools" if calls and not learned else "messages",
            revision=f", revision={str(revision)!r}" if revision else "",
            stop=f", eos_token_id={list(map(int, stop))}" if stop else "",
        ),
        "## Training data",
        "\n".join(
            f"- {escaped(line)}" for line in [*map(_data_name, files), *dict.fromkeys(credit)]
        )
        or "Not recorded.",
        "## Evaluation",
        *([_ABOUT_TABLES, markdown(_sections(evidence), 3)] if evidence else ["Not evaluated.\n"]),
    ]
    return "\n\n".join(blocks)


def _data_name(name: str) -> str:
    if name.startswith(synthetic.PREFIX):
        return f"{name}, the synthetic corpus of feasible-mass"
    hub_id = cached_hub_id(name)
    return f"https://huggingface.co/datasets/{hub_id}" if hub_id else Path(name).name


def _labels(evidence: Evidence) -> dict[str, str]:
    """A model's name in a run may be a path."""
    return {
        model["name"]: label
        + (f", {q['bits']}-bit" if (q := model.get("quantization")) else "")
        + (f", {model['shots']} shots" if model.get("shots") else "")
        for label, models in (("base", evidence.bases), ("adapter", evidence.own))
        for model in models
    }


def _entries(evidence: Evidence, key: str, data: Json) -> list[Json]:
    labels = _labels(evidence)
    return [
        entry | {k: labels[entry[k]] for k in ("model", "baseline") if k in entry}
        for entry in evidence.results[key]
        if entry["data"] == data["name"]
        and {entry["model"], entry.get("baseline", entry["model"])} <= labels.keys()
    ]


def _sections(evidence: Evidence) -> list[Section]:
    sections = []
    for data in evidence.results["data"]:
        cells = _entries(evidence, "cells", data)
        rates = rates_table(cells, {"validity": "Valid %", "accuracy": "Accurate %"})
        taxes = ["-" if cell["tax"] is None else f"{cell['tax']:.2f}" for cell in cells]
        rows = [[*row, tax] for row, tax in zip(rates.rows, taxes, strict=True)]
        section = Section(
            data["name"],
            [settings_line(data), replace(rates, header=[*rates.header, "Tax"], rows=rows)],
        )
        section.parts[1:1] = [
            *prompt_note(evidence.bases),
            *shipping_note([evidence.own[0] | {"name": "the adapter"}], data),
            *kinds_table(cells),
        ]
        if data["source"] in evidence.trained_on:
            section.parts.insert(0, "The adapter was trained on this file.")
        for verdict in _entries(evidence, "verdicts", data):
            section.parts.append(contrasts_table(verdict, partial(_entries, evidence, data=data)))
        sections.append(section)
    return sections


def _index(evidence: Evidence) -> Iterator[EvalResult]:
    label = _labels(evidence)[evidence.own[0]["name"]].removeprefix("adapter")
    for data in evidence.results["data"]:
        if data["source"] in evidence.trained_on:
            continue
        for cell in evidence.results["cells"]:
            if (cell["data"], cell["model"]) != (data["name"], evidence.own[0]["name"]):
                continue
            for metric in ("accuracy", "validity", "tax"):
                if cell[metric] is not None:
                    yield EvalResult(
                        task_type="text-generation",
                        task_name="Answering" if data.get("has_answer_forms") else "Tool calling",
                        dataset_type=cached_hub_id(data["source"]) or data["name"],
                        dataset_name=data["name"],
                        dataset_args={key: data[key] for key in _SETTINGS if key in data},
                        metric_type=metric,
                        metric_name=f"{metric}, {cell['decoding']}{label}",
                        metric_config=cell["decoding"],
                        metric_value=round(cell[metric], 4),
                    )
