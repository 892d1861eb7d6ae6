"""results.json as headings, tables and sentences, for the terminal and Markdown to draw alike."""

from collections.abc import Callable
from functools import partial

from feasible_mass.records import CONSTRAINED, Json
from feasible_mass.report.kind_tables import arguments_table, kinds_table
from feasible_mass.report.model_notes import (
    models_table,
    prompt_note,
    quantization_note,
    self_scoring_note,
    shipping_note,
)
from feasible_mass.report.strategy_tables import costs_table, gains_table
from feasible_mass.report.table import Section, Table, number_text, rate_text
from feasible_mass.scoring.verdict import calls_sentence

_GAIN_LABELS = {
    "grammar_alone": "Grammar alone",
    "tuning_alone": "Tuning alone",
    "both": "Both",
    "both_over_grammar": "Both, over the grammar alone",
    "both_over_tuning": "Both, over tuning alone",
}
_RANKING_LABELS = {
    "both_over_grammar": "Constrained, against constrained",
    "tuning_alone": "Free, against free",
    "better_cells": "The better of each",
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
    models, kinds = results.get("models", []), kinds_table(cells)
    parts: list[Table | str] = [settings_line(data), *self_scoring_note(data)]
    parts += [*quantization_note(models), *prompt_note(models), *shipping_note(models, data)]
    parts += [*models_table(models), *kinds]
    if kinds and not entries("verdicts"):
        parts += map(calls_sentence, cells)
    parts += [rates_table(cells, _RATES | {"cut": "Cut %"}, "rates"), *arguments_table(cells)]
    if data["tool_choice"] == "auto":
        parts.append(rates_table(cells, _CALL_RATES, "calls"))
    parts += [*_reference_note(cells[0]), _errors(cells, data)]
    if constrained := [c for c in cells if c["tax_n"] or c["rescued"] is not None]:
        parts += [_mass(constrained), _mass_note(constrained, data)]
    parts += [*costs_table(cells, data), *gains_table(entries("strategies"))]
    for verdict in entries("verdicts"):
        parts += [contrasts_table(verdict, entries), *verdict["sentences"]]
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
    for kind, title in (("bad_reply", "Bad reply"), ("no_prediction", "Absent")):
        if any(cell["errors"].get(kind) for cell in cells):
            columns[kind] = title
    rows = [
        [c["model"], c["decoding"], *(str(c["errors"].get(k, 0)) for k in columns)] for c in cells
    ]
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


def contrasts_table(verdict: Json, entries: Callable[[str], list[Json]]) -> Table:
    """`entries` gives one data file's entries under a key of the results."""

    def column(prefix: str) -> dict[str, list[str]]:
        pair = {key: verdict[key] for key in ("model", "baseline")}.items()
        gains, interactions = (
            [each for each in entries(prefix + key) if pair <= each.items()]
            for key in ("gains", "interaction")
        )
        texts = {labels[g["gain"]]: _contrast(g) for g in gains if g["gain"] in labels}
        if interactions and labels is _GAIN_LABELS:
            difference, log_odds = (each for each in interactions if each["metric"] == "accuracy")
            texts["Interaction"] = _contrast(difference)
            texts["Interaction, in log-odds"] = _contrast(log_odds, scale=1, digits=2)
        return texts

    labels = _RANKING_LABELS if verdict.get("relation") == "other" else _GAIN_LABELS
    on_calls, overall = column("call_"), column("")
    titles = ["Call due", "Its interval", "All", "Interval"] if on_calls else ["Points", "Interval"]
    return Table(
        [f"Accuracy, {verdict['model']} against {verdict['baseline']}", *titles],
        [[label, *on_calls.get(label, []), *texts] for label, texts in overall.items()],
    )


def _contrast(found: Json, scale: int = 100, digits: int = 1) -> list[str]:
    if found["estimate"] is None:
        return ["not estimable", "-"]
    estimate, low, high = (f"{scale * found[k]:+.{digits}f}" for k in ("estimate", "low", "high"))
    return [estimate, f"[{low}, {high}]"]
