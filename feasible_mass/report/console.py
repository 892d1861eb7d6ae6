"""The one screen that a command prints of each data file. The run folder has the rest."""

from feasible_mass.core.records import SERVED
from feasible_mass.evaluate.runs.results import Results
from feasible_mass.evaluate.scoring.results import Cell, DataSummary
from feasible_mass.evaluate.scoring.verdict import served_sentences, weakest_tool
from feasible_mass.report.kind_tables import KIND_TITLES
from feasible_mass.report.model_notes import (
    chosen_prompt_notes,
    format_notes,
    quantization_note,
    self_scoring_note,
)
from feasible_mass.report.served_table import served_tables
from feasible_mass.report.strategy_tables import gains_table
from feasible_mass.report.table import Entry, Section, Table, number, quantity, rate
from feasible_mass.report.tables import reference_note, settings_line


def console_section(results: Results, data: DataSummary) -> Section:
    scores = results.where(data=data.name)
    parts: list[Table | str] = [settings_line(data), *self_scoring_note(data), _table(scores.cells)]
    parts += reference_note(scores.cells[0], data)
    for notes in (quantization_note, chosen_prompt_notes, format_notes):
        parts += notes(results.models)
    parts += served_tables(scores, results.models)
    if not scores.verdicts:
        parts += gains_table(scores.strategies)
    parts += [
        f"As served, {model.name} withholds a call below the confidence threshold, {least:.3f}."
        for model in results.models
        if (least := model.min_confidence) and not data.has_answer_forms
    ]
    said = [sentence for each in scores.verdicts for sentence in each.sentences]
    last = scores.cells[-1]
    said += served_sentences(last) if last.decoding == SERVED else weakest_tool(last)
    return Section(data.name, [*parts, *dict.fromkeys(said)])


def _table(cells: list[Cell]) -> Table:
    columns: dict[str, list[Entry]] = {"Valid %": [rate(cell, "validity") for cell in cells]}
    kinds = [kind for kind in KIND_TITLES if cells[0].by_kind[kind].n]
    for kind in kinds if len(kinds) > 1 else ():
        columns[KIND_TITLES[kind]] = [rate(cell.by_kind[kind], "accuracy") for cell in cells]
    if len(kinds) < 2:
        columns["Accurate %"] = [rate(cell, "accuracy") for cell in cells]
    if any(cell.tax_n for cell in cells):
        columns["Mean Z"] = [quantity(cell.mean_z) for cell in cells]
        columns["Tax"] = [quantity(cell.tax) for cell in cells]
    if any(cell.spent for cell in cells):
        columns["Seconds"] = [number(c.spent["seconds"] if c.spent else None) for c in cells]
    rows = zip(cells, *columns.values(), strict=True)
    return Table(["Model", "Decoding", *columns], [[c.model, c.decoding, *r] for c, *r in rows], 2)
