"""What a run's names stand for, and what a reader must know about how its models were run."""

from pathlib import Path

from feasible_mass.records import Json
from feasible_mass.report.table import Table

_PROMPTS = {"full": "full", "short": "short form", "none": "none: learned"}
_SELF_SCORED = {
    "same_file": "These predictions are the log's own responses, which are also its references. "
    "So this is 100% by construction, less any that are invalid. It measures no model.",
    "same_outputs": "Every prediction is its reference word for word. If the references were read "
    "from these responses, this is 100% by construction, and measures no model.",
}


def models_table(models: list[Json]) -> list[Table]:
    rows = [
        [
            model["name"],
            model["base"] + (f" + adapter {Path(a).name}" if (a := model["adapter"]) else ""),
            _PROMPTS.get(model.get("tool_prompt", ""), "-")
            + (f", {model['shots']} shots" if model.get("shots") else ""),
        ]
        for model in models
    ]
    return [Table(["Name", "Model", "Tools in the prompt"], rows, 3, "models")] if rows else []


def quantization_note(models: list[Json]) -> list[str]:
    bits = [f"{m['name']} in {q['bits']} bits" for m in models if (q := m.get("quantization"))]
    return [f"Quantised base weights: {', '.join(bits)}."] if bits else []


def prompt_note(models: list[Json]) -> list[str]:
    """For stored runs in which all the models shared one prompt."""
    if not any(model.get("untrained_on_the_prompt") for model in models):
        return []
    return [
        "The untuned model gets the adapter's short prompt, which shows no example of a call. That "
        "may weaken it, and so inflate the gains. For a fair baseline, compare it alone."
    ]


def shipping_note(models: list[Json], data: Json) -> list[str]:
    """Names each model whose own call settings are not those that it was measured under."""
    notes = []
    for model in () if data.get("has_answer_forms") else models:
        if flags := differing_flags(model.get("ships", {}), data):
            notes.append(
                f"These are not the call settings that `export` gives {model['name']}. To ship "
                f"what was measured, pass it {flags}."
            )
    return notes


def differing_flags(rules: Json, data: Json) -> str:
    """Returns the flags that turn `rules` into those under which `data` was scored."""
    return " ".join(f"--{key} {str(data[key]).lower()}" for key in rules if rules[key] != data[key])


def self_scoring_note(data: Json) -> list[str]:
    return [_SELF_SCORED[data["self_scored"]]] if data.get("self_scored") else []
