"""report.html, and its tables and figures as files of their own."""

import re
from dataclasses import dataclass
from pathlib import Path

from feasible_mass.core.errors import notice
from feasible_mass.core.files import write_text
from feasible_mass.core.staging import Staged, locked, staged_folder
from feasible_mass.evaluate.runs.folder import PAGE, PAGE_FILES, TABLE, staged_run, store_run
from feasible_mass.evaluate.runs.results import JudgedFile, Results
from feasible_mass.evaluate.scoring.results import Cell, Verdict
from feasible_mass.evaluate.scoring.summary import ScoredSet
from feasible_mass.report import diagnosis_tables as diagnosed
from feasible_mass.report import html
from feasible_mass.report.browser_data import chunks_of, index_of
from feasible_mass.report.console import console_section
from feasible_mass.report.coverage_table import risk_table
from feasible_mass.report.draw import markdown, markdown_table, print_sections
from feasible_mass.report.figures import interaction_figure, risk_figure, square_of, tax_figures
from feasible_mass.report.gate_section import gate_section
from feasible_mass.report.html import Payload
from feasible_mass.report.kind_tables import each_argument_table
from feasible_mass.report.table import Table
from feasible_mass.report.table_files import as_csv, as_latex
from feasible_mass.report.tables import UNITS_NOTE, section_of, settings_line

_GENERATOR = '<meta name="generator" content="feasible-mass">'
_TABLE_FORMS = {"md": lambda table: markdown_table(table) + "\n", "csv": as_csv, "tex": as_latex}
_BY_MODEL = {
    "tools": diagnosed.tools_table,
    "fields": diagnosed.fields_table,
    "forced": diagnosed.forced_table,
}
_OUR_FILE = re.compile(
    r"(rates|calls|errors|mass|strategies|strategy-gains|routing|tax-by-part|tax-spread|z-by-step"
    r"|coverage|risk-coverage|served|served-gains|models|kinds|absence|arguments|each-argument|each-tool"
    r"|(contrasts|interaction|tools|fields|forced)(-\d+)+)\.(md|csv|tex|svg)"
)


def is_our_page(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return _GENERATOR in file.read(1024)


@dataclass(frozen=True)
class _View:
    """All that the page shows of one data file."""

    name: str
    settings: str
    verdicts: list[tuple[Verdict, str, list[list[Cell]]]]  # each with its files' number and its 2×2
    lead: list[Table | str]
    parts: list[Table | str]
    tables: dict[str, Table]
    figures: dict[str, str]
    advice: list[str]
    index: Payload
    chunks: list[str]


def publish_run(folder: Path, results: Results, scored_sets: list[ScoredSet]) -> None:
    """Store a new run with its report in the folder, which is locked, and print its summary."""
    gate = [gate_section(results.gate)] if results.gate else []
    sections = [*(section_of(results, data) for data in results.data), *gate]
    with staged_run(folder) as staged:
        files = store_run(staged.path, results, scored_sets)
        write_text(staged.path / TABLE, markdown(sections))
        _draw(staged, folder, files)
    print_sections([*(console_section(results, data) for data in results.data), *gate])
    notice(f"\nThe results are in {folder}. Open {PAGE} there, or {TABLE} for every table.")


def write_report(folder: Path, files: list[JudgedFile]) -> None:
    with locked(folder, "--out"), staged_folder(folder, PAGE) as staged:
        _draw(staged, folder, files)


def _draw(staged: Staged, folder: Path, files: list[JudgedFile]) -> None:
    results, views = files[0].results, list(map(_view, files))
    gate = gate_section(results.gate) if results.gate else None
    scripts = ["ranking.js", "tokens.js", "browser.js", "report.js"]
    page = html.render(
        __package__,
        "report",
        scripts,
        False,
        results=results,
        views=views,
        gate=gate,
        units=UNITS_NOTE,
    )
    staged.stale += (p for p in (folder / PAGE_FILES).glob("*/*") if _OUR_FILE.fullmatch(p.name))
    for view in views:
        home = staged.path / PAGE_FILES / view.name
        for name, table in view.tables.items():
            for suffix, written in _TABLE_FORMS.items() if table.rows else ():
                write_text(home / f"{name}.{suffix}", written(table))
        for name, figure in view.figures.items():
            write_text(home / f"{name}.svg", figure)
    write_text(staged.path / PAGE, page)


def _view(file: JudgedFile) -> _View:
    """Return what the page shows of one data file. A model's files carry its number in the run."""
    numbers = {each.model: number for number, each in enumerate(file.diagnoses, 1)}
    parts = section_of(file.results, file.data).parts
    routings = {each.model: each.routing() for each in file.diagnoses if each.taxed}
    tables = {part.name: part for part in parts if isinstance(part, Table) and part.name}
    tables["tax-by-part"] = diagnosed.tax_by_part_table(file.diagnoses)
    tables["each-argument"] = each_argument_table(file.scores.cells)
    tables["routing"] = diagnosed.routing_table(routings)
    figures, verdicts = tax_figures(file), []
    if file.scores.coverage:
        tables["risk-coverage"] = risk_table(file.scores.coverage)
        figures["risk-coverage"] = risk_figure(file)
    contrasts = [part for part in parts if isinstance(part, Table) and not part.name]
    for verdict, table in zip(file.scores.verdicts, contrasts, strict=True):
        against = numbers[verdict.baseline]
        number = f"{numbers[verdict.model]}" + f"-{against}" * (against > 1)
        tables[f"contrasts-{number}"] = table
        if verdict.relation != "other":
            figures[f"interaction-{number}"] = interaction_figure(file, verdict)
        verdicts.append((verdict, number, square_of(file, verdict)))
    rankings = []
    for diagnosis in file.diagnoses:
        ranking: Payload = {"cell": [diagnosis.model, diagnosis.decoding]}
        for name, table_of in _BY_MODEL.items():
            own = tables[f"{name}-{numbers[diagnosis.model]}"] = table_of(diagnosis)
            ranking[name] = vars(own) | {"rows": own.texts}
        causes = (wrong.forced for each in diagnosis.wrong_fields.values() for wrong in each)
        rankings.append(ranking | {"untraced": None in causes})

    first_rates = parts.index(tables["rates"])
    on_top = [
        *contrasts,
        UNITS_NOTE,
        *(text for each in file.scores.verdicts for text in each.sentences),
    ]
    return _View(
        name=file.data.name,
        settings=settings_line(file.data),
        verdicts=verdicts,
        lead=parts[1:first_rates],
        parts=[part for part in parts[first_rates:] if part not in on_top],
        tables=tables,
        figures=figures,
        advice=[diagnosed.routing_advice(model, found) for model, found in routings.items()],
        index=index_of(file) | {"rankings": rankings},
        chunks=chunks_of(file),
    )
