"""What a run's names stand for, and what a reader must know about how its models were run."""

from pathlib import Path

from feasible_mass.evaluate.scoring.results import DataSummary, ModelRecord
from feasible_mass.formats.templates import UNSUPPORTED
from feasible_mass.report.table import Table

_PROMPTS = {"full": "full", "short": "short form", "none": "none: learned"}
_SELF_SCORED = {
    "same_file": "These predictions are the log's own responses, which are also its references. "
    "So this is 100% by construction, less any that are invalid. It measures no model.",
    "same_outputs": "Every prediction is its reference word for word. If the references were read "
    "from these responses, this is 100% by construction, and measures no model.",
}


def models_table(models: list[ModelRecord]) -> list[Table]:
    rows = [
        [
            model.name,
            model.base + (f" + adapter {Path(model.adapter).name}" if model.adapter else ""),
            _PROMPTS.get(model.tool_prompt or "", "-")
            + f", {model.shots} shots" * bool(model.shots),
            "-" if model.url else model.key_order or "schema",
        ]
        for model in models
    ]
    header = ["Name", "Model", "Tools in the prompt", "Key order"]
    return [Table(header, rows, 4, "models")] if rows else []


def quantization_note(models: list[ModelRecord]) -> list[str]:
    bits = [f"{each.name} in {each.quantization.bits} bits" for each in models if each.quantization]
    return [f"Quantised base weights: {', '.join(bits)}."] if bits else []


def prompt_note(models: list[ModelRecord]) -> list[str]:
    """Return a warning for a stored run in which all the models shared one prompt."""
    if not any(model.untrained_on_the_prompt for model in models):
        return []
    return [
        "The untuned model gets the adapter's short prompt, which shows no example of a call. That "
        "may weaken it, and so inflate the gains. For a fair baseline, compare it alone."
    ]


def chosen_prompt_notes(models: list[ModelRecord]) -> list[str]:
    orders = {"schema": "the schema's order", "any": "any order"}
    return [
        f"{model.name} has the tools and {model.shots or 'no'} examples in its prompt, and keys in "
        f"{orders[model.key_order or 'schema']}: its best on {model.prompt_chosen_on} development "
        "examples."
        for model in models
        if model.prompt_chosen_on
    ]


def format_notes(models: list[ModelRecord]) -> list[str]:
    """Name each model that is asked for another syntax than its own, or that thinks."""
    notes = []
    for model in models:
        if own := model.displaced_syntax:
            which = "which is not supported" if own == UNSUPPORTED else own
            harm = "" if model.adapter else " Its tax and its errors partly measure that mismatch."
            notes.append(
                f"{model.name} is asked for another call syntax than its own, {which}.{harm}"
            )
        if model.max_thought_tokens:
            notes.append(
                f"{model.name} {'always ' * model.always_thinks}thinks first, for up to "
                f"{model.max_thought_tokens} tokens. The grammar and Z start after the thought."
            )
        elif model.always_thinks:
            notes.append(
                f"{model.name} has a template that always thinks first. Its thought is left empty."
            )
    return notes


def shipping_note(models: list[ModelRecord], data: DataSummary) -> list[str]:
    """Name each model whose own call settings are not those that it was measured under."""
    return [
        f"These are not the call settings that `export` gives {model.name}. To ship what was "
        f"measured, pass it {flags}."
        for model in models
        if model.ships
        and not data.has_answer_forms
        and (flags := model.ships.flags_for(data.rules))
    ]


def self_scoring_note(data: DataSummary) -> list[str]:
    return [_SELF_SCORED[data.self_scored]] if data.self_scored else []
