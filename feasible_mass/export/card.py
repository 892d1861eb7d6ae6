"""An adapter's model card. It names no local path, and quotes no data."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from huggingface_hub import EvalResult, ModelCardData

from feasible_mass.core.errors import notice
from feasible_mass.core.records import schemas_of
from feasible_mass.data import synthetic
from feasible_mass.data.sources import cached_hub_id, credit_for
from feasible_mass.engine.adapter_folder import (
    ADAPTER_FILE,
    AdapterSettings,
    PeftSettings,
    resolved_config,
)
from feasible_mass.export.adapter_run import AdapterRun
from feasible_mass.report.sections import (
    chosen_prompt_notes,
    format_notes,
    prompt_note,
    settings_line,
    shipping_note,
)
from feasible_mass.report.table import Rows, Section, Table, escaped, markdown, number, rate
from feasible_mass.report.tables import contrasts_table, kinds_table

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
_NAMES = (
    "It writes names, not ids, for these arguments: {}. Look each one up in your own catalogue, "
    "as `feasible_mass.ToolCaller(catalogs=...)` does. A `grounded` output is held to one."
)
_ANSWER_REQUEST = 'messages = [{"role": "user", "content": "Your question, worded as in training"}]'
_SETTINGS = {"n", "tool_choice", "parallel_tool_calls", "whitespace", "temperature"}
_ABOUT_TABLES = (
    "Decoding is greedy, unless a temperature is named. A constrained output follows a grammar of "
    "the tools, or of the answer's form. An accurate one is valid and matches the reference. The "
    "tax is the sum of −log Z over an output, in nats, where Z is the probability that the model "
    "leaves on the tokens that the grammar allows."
)


def model_card(
    folder: Path, name: str, revision: str | None, run: AdapterRun | None, credit: Sequence[str]
) -> str:
    adapter, config = PeftSettings.read(folder / ADAPTER_FILE), resolved_config(folder)
    settings = AdapterSettings.of(folder)
    base, files = adapter.base_model_name_or_path, config.dataset_name
    if is_local := Path(base).is_absolute():
        notice(f"The adapter's base is a folder, {base}, so it loads only where that exists.")
    calls = not settings.trained_on_answers_alone
    learned = list(schemas_of(settings.learned_tools))
    uses = ["tool-calling", "function-calling"] if calls else ["structured-output"]
    metadata = ModelCardData(
        base_model=None if is_local else base,
        datasets=list(filter(None, map(cached_hub_id, files))) or None,
        library_name="peft",
        pipeline_tag="text-generation",
        tags=["lora", *uses, "feasible-mass"],
        model_name=name,
        eval_results=(list(_index(run)) or None) if run else None,
    )
    quantization, stop = settings.quantization, settings.stop_token_ids
    credit = [*config.data_credit, *credit, *credit_for(files)]
    blocks = [
        f"---\n{metadata.to_yaml()}\n---",
        f"# {escaped(name)}",
        f"A LoRA adapter of rank {adapter.r} that trains "
        f"{escaped(Path(base).name if is_local else base)} "
        + ("to call tools. " if calls else "to answer in a given form. ")
        + (f"The base had {quantization.bits} bits in training. " if quantization else "")
        + "Use it with the chat template in this repository. The base model's licence applies.",
        *([_SPECIALIST.format(escaped(", ".join(learned)))] if learned else []),
        *(
            [_NAMES.format(escaped(", ".join(named)))]
            if (named := settings.named_arguments)
            else []
        ),
        "## Usage",
        _USAGE.format(
            name=name,
            request=(_LEARNED_REQUEST if learned else _CALL_REQUEST) if calls else _ANSWER_REQUEST,
            arguments="messages, tools=tools" if calls and not learned else "messages",
            revision=f", revision={str(revision)!r}" if revision else "",
            stop=f", eos_token_id={stop}" if stop else "",
        ),
        "## Training data",
        "\n".join(
            f"- {escaped(line)}" for line in [*map(_data_name, files), *dict.fromkeys(credit)]
        )
        or "Not recorded.",
        "## Evaluation",
        *([_ABOUT_TABLES, markdown(_sections(run), 3)] if run else ["Not evaluated.\n"]),
    ]
    return "\n\n".join(blocks)


def _data_name(name: str) -> str:
    if name.startswith(synthetic.PREFIX):
        return f"{name}, the synthetic corpus of feasible-mass"
    hub_id = cached_hub_id(name)
    return f"https://huggingface.co/datasets/{hub_id}" if hub_id else Path(name).name


def _labels(run: AdapterRun) -> dict[str, str]:
    """Return a public label for each name of the adapter and its base. A name may be a path."""
    return {
        model.name: label
        + (f", {model.quantization.bits}-bit" if model.quantization else "")
        + (", int8" if model.int8 else "")
        + (f", {model.shots} shots" if model.shots else "")
        for label, models in (("base", run.bases), ("adapter", run.own))
        for model in models
    }


def _sections(run: AdapterRun) -> list[Section]:
    sections, labels = [], _labels(run)
    named = [m.replace(name=labels[m.name]) for m in run.results.models if m.name in labels]
    for data in run.results.data:
        scores = run.results.where(data=data.name)
        cells = [
            cell.replace(model=labels[cell.model]) for cell in scores.cells if cell.model in labels
        ]
        rows: Rows = [
            [c.model, c.decoding, rate(c, "validity"), rate(c, "accuracy"), number(c.tax)]
            for c in cells
        ]
        parts: list[Table | str] = [
            *(["The adapter was trained on this file."] if data.source in run.trained_on else []),
            settings_line(data),
            *prompt_note(run.bases),
            *chosen_prompt_notes(named),
            *format_notes(named),
            *shipping_note([run.own[0].replace(name="the adapter")], data),
            *kinds_table(cells),
            Table(["Model", "Decoding", "Valid %", "Accurate %", "Tax"], rows, 2),
        ]
        for each in scores.verdicts:
            if {each.model, each.baseline} <= labels.keys():
                parts.append(table := contrasts_table(each, scores))
                table.header[0] = f"Accuracy, {labels[each.model]} against {labels[each.baseline]}"
        sections.append(Section(data.name, parts))
    return sections


def _index(run: AdapterRun) -> Iterator[EvalResult]:
    label = _labels(run)[name := run.own[0].name].removeprefix("adapter")
    for data in (each for each in run.results.data if each.source not in run.trained_on):
        for cell in run.results.where(data=data.name, model=name).cells:
            for metric in ("accuracy", "validity", "tax"):
                if (value := getattr(cell, metric)) is not None:
                    yield EvalResult(
                        task_type="text-generation",
                        task_name="Answering" if data.has_answer_forms else "Tool calling",
                        dataset_type=cached_hub_id(data.source) or data.name,
                        dataset_name=data.name,
                        dataset_args=data.model_dump(include=_SETTINGS),
                        metric_type=metric,
                        metric_name=f"{metric}, {cell.decoding}{label}",
                        metric_config=cell.decoding,
                        metric_value=round(value, 4),
                    )
