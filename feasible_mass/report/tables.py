"""results.json as headings, tables and sentences, for the terminal and Markdown to draw alike."""

from dataclasses import replace

from feasible_mass.core.records import CONSTRAINED, ErrorKind
from feasible_mass.evaluate.runs.results import Results
from feasible_mass.evaluate.scoring.results import (
    Cell,
    DataSummary,
    Gain,
    Interaction,
    RateName,
    Scores,
    Verdict,
)
from feasible_mass.evaluate.scoring.verdict import calls_sentence
from feasible_mass.report.absence_table import absence_table
from feasible_mass.report.coverage_table import coverage_table
from feasible_mass.report.kind_tables import arguments_table, each_tool_table, kinds_table
from feasible_mass.report.model_notes import (
    chosen_prompt_notes,
    format_notes,
    models_table,
    prompt_note,
    quantization_note,
    self_scoring_note,
    shipping_note,
)
from feasible_mass.report.served_table import served_tables
from feasible_mass.report.strategy_tables import costs_table, gains_table
from feasible_mass.report.table import (
    Entry,
    Number,
    Rows,
    Section,
    Table,
    estimate,
    points,
    quantity,
    rate,
)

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
_RATES: dict[RateName, str] = {"validity": "Valid %", "accuracy": "Accurate %"}
_RATES |= {"lenient_accuracy": "Lenient %", "cut": "Cut %"}
_CALL_RATES: dict[RateName, str] = {
    "false_calls": "False calls %",
    "missed_calls": "Missed calls %",
}
_MASS = {"tax": "Tax", "mean_z": "Mean Z", "min_z": "Min Z", "overrides": "Overrides"}
_MASS |= {"reference_tax": "Reference tax", "rescued": "Rescued", "broken": "Broken"}
_ERRORS: dict[ErrorKind, str] = {
    "no_parse": "No parse",
    "cut": "Cut",
    "wrong_tool": "Wrong tool",
    "call_count": "Call count",
    "missing_argument": "Missing arg",
    "extra_argument": "Extra arg",
    "wrong_argument": "Wrong arg",
}
_ANSWER_ERRORS: dict[ErrorKind, str] = {
    "no_parse": "Invalid",
    "cut": "Cut",
    "wrong_answer": "Wrong answer",
}
_RARE_ERRORS: dict[ErrorKind, str] = {"bad_reply": "Bad reply", "no_prediction": "Absent"}
_RARE_ERRORS |= {"abstained": "Abstained"}
UNITS_NOTE = "The rows are in percentage points, except the last, which is in log-odds."
_CALL_SETTINGS = ["tool_choice", "parallel_tool_calls"]
_SETTINGS = ["max_new_tokens", "whitespace", "temperature", "sampling_seed"]
_SETTINGS += ["drafts", "retries", "shots", "beams", "nearness", "max_value_tax", "max_span_tax"]


def section_of(results: Results, data: DataSummary) -> Section:
    scores, models = results.where(data=data.name), results.models
    cells, kinds = scores.cells, kinds_table(scores.cells)
    parts: list[Table | str] = [settings_line(data), *self_scoring_note(data)]
    parts += [
        *quantization_note(models),
        *prompt_note(models),
        *chosen_prompt_notes(models),
        *format_notes(models),
        *shipping_note(models, data),
    ]
    parts += [*models_table(models), *kinds]
    if kinds and not scores.verdicts:
        parts += map(calls_sentence, cells)
    parts += [_rates(cells, _RATES, "rates"), *arguments_table(cells), *each_tool_table(cells)]
    if data.tool_choice == "auto" or data.absent:
        parts.append(_rates(cells, _CALL_RATES, "calls"))
    parts += [*reference_note(cells[0], data), _errors(cells, data)]
    if masked := [cell for cell in cells if cell.tax_n or cell.rescued is not None]:
        parts += [_mass(masked), _mass_note(masked, data)]
    parts += [*costs_table(cells, data), *gains_table(scores.strategies)]
    parts += [*absence_table(cells, data), *served_tables(scores, models)]
    parts += coverage_table(scores.coverage, models)
    for each in scores.verdicts:
        parts += [contrasts_table(each, scores), *[UNITS_NOTE] * (each.relation != "other")]
        parts += each.sentences
    return Section(data.name, parts)


def settings_line(data: DataSummary) -> str:
    size = f"n = {data.n}" + f" of {data.n_eligible}" * (data.n < data.n_eligible)
    size += f", {len(data.set_aside)} set aside" if data.set_aside else ""
    size += f", {len(data.skipped)} rows skipped" if data.skipped else ""
    values = {k: getattr(data, k) for k in _CALL_SETTINGS * (not data.has_answer_forms) + _SETTINGS}
    settings = ", ".join(
        f"{key}: {value}".lower() for key, value in values.items() if value is not None
    )
    sentences = [size, settings, "Brackets hold 95% intervals"]
    sentences += ["The data is synthetic"] * data.synthetic
    labellers = ", ".join(data.labelled_by)
    sentences += [f"References are model-labelled, by {labellers}"] * bool(labellers)
    matched = {"Free text": data.free_text_arguments, "Caseless": data.caseless_arguments}
    matched["Spans"] = data.copy_arguments
    sentences += [f"{title}: {', '.join(names)}" for title, names in matched.items() if names]
    return " ".join(f"{each}." for each in sentences if each)


def contrasts_table(verdict: Verdict, scores: Scores) -> Table:
    def column(gains: list[Gain], interactions: list[Interaction]) -> dict[str, list[Entry]]:
        entries = {labels[each.gain]: _apart(points(each)) for each in gains if each.gain in labels}
        if interactions and labels is _GAIN_LABELS:
            difference, log_odds = (
                each.found for each in interactions if each.metric == "accuracy"
            )
            entries["Interaction"] = _apart(points(difference))
            entries["Interaction, in log-odds"] = _apart(estimate(log_odds))
        return entries

    labels = _RANKING_LABELS if verdict.relation == "other" else _GAIN_LABELS
    pair = scores.where(data=verdict.data, model=verdict.model, baseline=verdict.baseline)
    on_calls = column(pair.call_gains, pair.call_interaction)
    overall = column(pair.gains, pair.interaction)
    titles = ["Call due", "Its interval", "All", "Interval"] if on_calls else ["Points", "Interval"]
    rows: Rows = [[label, *on_calls.get(label, []), *entries] for label, entries in overall.items()]
    return Table([f"Accuracy, {verdict.model} against {verdict.baseline}", *titles], rows)


def _apart(found: Number) -> list[Entry]:
    """Split an estimate into a column for its value and one for its interval."""
    if found.value is None:
        return [Number("not estimable"), found]
    value, interval = found.text.split(" ", 1)
    return [replace(found, text=value, interval=None), replace(found, text=interval, value=None)]


def _rates(cells: list[Cell], columns: dict[RateName, str], name: str) -> Table:
    rows: Rows = [
        [cell.model, cell.decoding, *(rate(cell, key) for key in columns)] for cell in cells
    ]
    return Table(["Model", "Decoding", *columns.values()], rows, 2, name)


def reference_note(cell: Cell, data: DataSummary) -> list[str]:
    if (referenced := cell.n_referenced) == cell.n:
        return []
    if data.absent:
        return [
            f"Accuracy and the contrasts cover the {referenced} examples whose reference is in its "
            f"catalogue. Another {data.absent} ask for an entry that is absent, so none is due."
        ]
    if not referenced:
        return ["No example has a reference, so accuracy is not measured."]
    return [f"Accuracy and the contrasts cover the {referenced} examples that have a reference."]


def _errors(cells: list[Cell], data: DataSummary) -> Table:
    rare = {kind: v for kind, v in _RARE_ERRORS.items() if any(c.errors.get(kind) for c in cells)}
    columns = (_ANSWER_ERRORS if data.has_answer_forms else _ERRORS) | rare
    rows: Rows = [
        [c.model, c.decoding, *(c.errors.get(kind, 0) for kind in columns)] for c in cells
    ]
    return Table(["Errors", "Decoding", *columns.values()], rows, 2, "errors")


def _mass(cells: list[Cell]) -> Table:
    rows: Rows = [[_masked_name(c), *(quantity(getattr(c, key)) for key in _MASS)] for c in cells]
    return Table(["Constrained", *_MASS.values()], rows, name="mass")


def _masked_name(cell: Cell) -> str:
    return cell.model + f" {cell.decoding}" * (cell.decoding != CONSTRAINED)


def _mass_note(cells: list[Cell], data: DataSummary) -> str:
    note = "Taxes are in nats an output, and overrides in steps an output."
    note += " Min Z is the median, over the outputs, of each one's lowest Z."
    if data.tool_choice == "auto":
        counts = ", ".join(f"{_masked_name(cell)}: {cell.tax_n}" for cell in cells)
        note += f" They cover the outputs that call ({counts})."
    if 0 < (covered := cells[0].reference_tax_n) < data.n:
        note += f" The reference tax covers the {covered} references that the grammar accepts."
    return note
