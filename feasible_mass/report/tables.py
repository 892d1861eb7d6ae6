"""results.json as headings, tables and sentences, for the terminal and Markdown to draw alike."""

from functools import partial

from feasible_mass.records import CONSTRAINED, Json
from feasible_mass.report.strategy_tables import costs_table, gains_table
from feasible_mass.report.table import Section, Table, number_text, rate_text

_GAIN_LABELS = {
    "grammar_alone": "Grammar alone",
    "tuning_alone": "Tuning alone",
    "both": "Both",
    "both_over_grammar": "Both, over the grammar alone",
    "both_over_tuning": "Both, over tuning alone",
}
_RATES = {"validity": "Valid %", "accuracy": "Accurate %", "lenient_accuracy": "Lenient %"}
_CALL_RATES = {"false_calls": "False calls %", "missed_calls": "Missed calls %"}
_MASS = {"tax": "Tax", "mean_z": "Mean Z", "min_z": "Min Z", "overrides": "Overrides"}
_ERRORS = {
    "no_parse": "No parse",
    "cut": "Cut",
    "wrong_tool": "Wrong tool",
    "call_count": "Call count",
    "missing_argument": "Missing arg",
    "extra_argument": "Extra arg",
    "wrong_argument": "Wrong arg",
}
_ANSWER_ERRORS = {"no_parse": "Invalid", "cut": "Cut", "wrong_answer": "Wrong answer"}
_OPTIONAL_SETTINGS = (
    *("whitespace", "temperature", "sampling_seed", "drafts", "retries", "shots"),
)
_EFFECT = {"rescued": "Rescued", "broken": "Broken"}


def sections(results: Json) -> list[Section]:
    return [section_of(results, data) for data in results["data"]]


def entries_of(results: Json, data: Json, key: str, **match: str) -> list[Json]:
    wanted = {"data": data["name"], **match}.items()
    return [entry for entry in results[key] if wanted <= entry.items()]


def section_of(results: Json, data: Json) -> Section:
    entries = partial(entries_of, results, data)
    cells = entries("cells")
    rates = rates_table(cells, _RATES | {"cut": "Cut %"}, "rates")
    parts: list[Table | str] = [settings_line(data), rates]
    parts[1:1] = [*_quantization_note(models := results.get("models", [])), *prompt_note(models)]
    if data["tool_choice"] == "auto":
        parts.append(rates_table(cells, _CALL_RATES, "calls"))
    parts += [*_reference_note(cells[0]), _errors(cells, data)]
    if constrained := [c for c in cells if c["tax_n"] or c["rescued"] is not None]:
        parts += [_mass(constrained), _mass_note(constrained, data)]
    parts += [*costs_table(cells, data), *gains_table(entries("strategies"))]
    for verdict in entries("verdicts"):
        model = verdict["model"]
        interactions = entries("interaction", model=model, metric="accuracy")
        parts.append(contrasts_table(verdict, entries("gains", model=model), interactions))
        parts += verdict["sentences"]
    return Section(data["name"], parts)


def settings_line(data: Json) -> str:
    sampled = f" of {data['n_eligible']}" if data["n"] < data["n_eligible"] else ""
    aside = f", {len(data['set_aside'])} set aside" if data["set_aside"] else ""
    aside += f", {len(data['skipped'])} rows skipped" if data["skipped"] else ""
    synthetic = " The data is synthetic." if data["synthetic"] else ""
    marked = "".join(
        f" {title}: {', '.join(data[key])}."
        for key, title in (("free_text_arguments", "Free text"), ("caseless_arguments", "Caseless"))
        if data[key]
    )
    rules = [] if data.get("has_answer_forms") else ["tool_choice", "parallel_tool_calls"]
    keys = (key for key in (*rules, "max_new_tokens", *_OPTIONAL_SETTINGS) if key in data)
    settings = ", ".join(f"{key}: {_setting(data[key])}" for key in keys)
    return (
        f"n = {data['n']}{sampled}{aside}. {settings and settings + '. '}"
        f"Brackets hold 95% intervals.{synthetic}{marked}"
    )


def _setting(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def prompt_note(models: list[Json]) -> list[str]:
    if not any(model.get("untrained_on_the_prompt") for model in models):
        return []
    return [
        "The untuned model gets the adapter's short prompt, which shows no example of a call. That "
        "may weaken it, and so inflate the gains. For a fair baseline, compare it alone."
    ]


def _quantization_note(models: list[Json]) -> list[str]:
    bits = [f"{m['name']} in {q['bits']} bits" for m in models if (q := m.get("quantization"))]
    return [f"Quantised base weights: {', '.join(bits)}."] if bits else []


def rates_table(cells: list[Json], columns: dict[str, str], name: str = "") -> Table:
    rows = [[c["model"], c["decoding"], *(rate_text(c, key) for key in columns)] for c in cells]
    return Table(["Model", "Decoding", *columns.values()], rows, 2, name)


def _reference_note(cell: Json) -> list[str]:
    if (referenced := cell["n_referenced"]) == cell["n"]:
        return []
    if not referenced:
        return ["No example has a reference, so accuracy is not measured."]
    return [f"Accuracy and the contrasts cover the {referenced} examples that have a reference."]


def _errors(cells: list[Json], data: Json) -> Table:
    columns = dict(_ANSWER_ERRORS if data.get("has_answer_forms") else _ERRORS)
    if any(cell["errors"]["no_prediction"] for cell in cells):
        columns["no_prediction"] = "Absent"
    rows = [[c["model"], c["decoding"], *(str(c["errors"][k]) for k in columns)] for c in cells]
    return Table(["Errors", "Decoding", *columns.values()], rows, 2, "errors")


def _mass(cells: list[Json]) -> Table:
    columns = _MASS | {"reference_tax": "Reference tax"} | _EFFECT
    rows = [[_masked_name(cell), *(number_text(cell[key]) for key in columns)] for cell in cells]
    return Table(["Constrained", *columns.values()], rows, name="mass")


def _masked_name(cell: Json) -> str:
    return cell["model"] + f" {cell['decoding']}" * (cell["decoding"] != CONSTRAINED)


def _mass_note(cells: list[Json], data: Json) -> str:
    note = "Taxes are in nats an output, and overrides in steps an output."
    if data["tool_choice"] == "auto":
        counts = ", ".join(f"{_masked_name(cell)}: {cell['tax_n']}" for cell in cells)
        note += f" They cover the outputs that call ({counts})."
    if 0 < (covered := cells[0]["reference_tax_n"]) < data["n"]:
        note += f" The reference tax covers the {covered} references that the grammar accepts."
    return note


def contrasts_table(verdict: Json, gains: list[Json], interactions: list[Json]) -> Table:
    def row(label: str, contrast: Json, scale: int = 100, digits: int = 1) -> list[str]:
        if contrast["estimate"] is None:
            return [label, "not estimable", "-"]
        estimate, low, high = (
            f"{scale * contrast[key]:+.{digits}f}" for key in ("estimate", "low", "high")
        )
        return [label, estimate, f"[{low}, {high}]"]

    difference, log_odds = interactions
    return Table(
        [f"Accuracy, {verdict['model']} against {verdict['baseline']}", "Points", "Interval"],
        [
            *(row(_GAIN_LABELS[gain["gain"]], gain) for gain in gains),
            row("Interaction", difference),
            row("Interaction, in log-odds", log_odds, scale=1, digits=2),
        ],
    )
