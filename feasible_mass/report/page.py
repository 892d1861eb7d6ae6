"""Writes report.html, and its tables and figures as files of their own.

The page is one file that needs no network. It holds every example's prompt, tools and outputs, so
it is as private as the data.
"""

import re
from base64 import b64encode
from hashlib import sha256
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from feasible_mass.core.errors import notice, printable
from feasible_mass.core.files import write_text
from feasible_mass.core.records import Json
from feasible_mass.core.staging import Staged, locked, staged_folder
from feasible_mass.evaluate.runs.folder import PAGE, PAGE_FILES, TABLE, staged_run, store_run
from feasible_mass.evaluate.runs.results import JudgedFile, Results
from feasible_mass.evaluate.scoring.summary import ScoredSet
from feasible_mass.report import diagnosis_tables, sections
from feasible_mass.report.browser_data import chunks_of, index_of
from feasible_mass.report.figures import figures_of, interaction_figure, square_of
from feasible_mass.report.table import (
    Table,
    as_csv,
    as_latex,
    markdown,
    markdown_table,
    print_sections,
)
from feasible_mass.report.tables import contrasts_table, each_argument_table, risk_table

_GENERATOR = '<meta name="generator" content="feasible-mass">'
_SCRIPTS = ["ranking.js", "tokens.js", "browser.js", "report.js"]
_TABLE_FORMS = {"md": lambda table: markdown_table(table) + "\n", "csv": as_csv, "tex": as_latex}
_BY_MODEL = {
    "tools": diagnosis_tables.tools_table,
    "fields": diagnosis_tables.fields_table,
    "forced": diagnosis_tables.forced_table,
}
_OUR_FILE = re.compile(  # a new report removes these, and leaves any other file alone
    r"(rates|calls|errors|mass|strategies|strategy-gains|routing|tax-by-part|tax-spread|z-by-step"
    r"|coverage|risk-coverage|served|served-gains|models|kinds|absence|arguments|each-argument"
    r"|each-tool|(contrasts|interaction|tools|fields|forced)(-\d+)+)\.(md|csv|tex|svg)"
)


def publish_run(folder: Path, results: Results, scored_sets: list[ScoredSet]) -> None:
    """Store a new run and its report, and print its summary. The caller holds the folder's lock."""
    gate = [sections.gate_section(results.gate)] if results.gate else []
    full = [sections.full_section(results, data) for data in results.data]
    with staged_run(folder) as staged:
        files = store_run(staged.path, results, scored_sets)
        write_text(staged.path / TABLE, markdown(full + gate))
        _draw(staged, folder, files)
    print_sections([sections.console_section(results, data) for data in results.data] + gate)
    notice(f"\nThe results are in {folder}. Open {PAGE} there, or {TABLE} for every table.")


def write_report(folder: Path, files: list[JudgedFile]) -> None:
    with locked(folder, "--out"), staged_folder(folder, PAGE) as staged:
        _draw(staged, folder, files)


def is_our_page(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return _GENERATOR in file.read(1024)


def render_page(
    package: str, name: str, scripts: list[str], may_fetch: bool = False, **values: Any
) -> str:
    """Render a template of `package`'s assets, with its style sheets and scripts inlined. Its
    Content Security Policy lets only those scripts run."""

    def asset(home: str, file: str) -> str:
        return (resources.files(home) / "assets" / file).read_text(encoding="utf-8")

    style = asset(__package__, "theme.css") + asset(package, f"{name}.css")
    script = asset(__package__, "dom.js") + "".join(asset(package, each) for each in scripts)
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'"
    policy += "; img-src data:; base-uri 'none'; form-action 'none'"
    if may_fetch:
        policy += "; connect-src 'self'"
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(each, "assets") for each in (package, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    template = environment.get_template(f"{name}.html")
    return template.render(policy=policy, style=Markup(style), script=Markup(script), **values)


def _draw(staged: Staged, folder: Path, files: list[JudgedFile]) -> None:
    results, views = files[0].results, list(map(_view, files))
    page = render_page(
        __package__,
        "report",
        _SCRIPTS,
        results=results,
        views=views,
        gate=results.gate and sections.gate_section(results.gate),
        units=sections.UNITS_NOTE,
    )
    staged.stale += (p for p in (folder / PAGE_FILES).glob("*/*") if _OUR_FILE.fullmatch(p.name))
    for view in views:
        home = staged.path / PAGE_FILES / view["name"]
        for name, table in view["tables"].items():
            for suffix, written in _TABLE_FORMS.items() if table.rows else ():
                write_text(home / f"{name}.{suffix}", written(table))
        for name, figure in view["figures"].items():
            write_text(home / f"{name}.svg", figure)
    write_text(staged.path / PAGE, page)


def _view(file: JudgedFile) -> Json:
    """Return what the template shows of one data file. Tables and figures are keyed by their file
    names, in which a number is a model's place in the run."""
    scores, diagnoses = file.scores, file.diagnoses
    numbers = {each.model: number for number, each in enumerate(diagnoses, 1)}
    overview = sections.overview(file.results, file.data)
    details = sections.details(file.results, file.data)
    others = [
        diagnosis_tables.tax_by_part_table(diagnoses),
        diagnosis_tables.routing_table(diagnoses),
        each_argument_table(scores.cells),
        risk_table(scores.coverage),
    ]
    tables = {part.name: part for part in (*overview, *details, *others) if isinstance(part, Table)}
    figures, verdicts, rankings = figures_of(file), [], []
    for verdict in scores.verdicts:
        own, against = numbers[verdict.model], numbers[verdict.baseline]
        number = f"{own}" if against == 1 else f"{own}-{against}"
        tables[f"contrasts-{number}"] = contrasts_table(verdict, scores)
        if verdict.relation != "other":
            figures[f"interaction-{number}"] = interaction_figure(file, verdict)
        verdicts.append((verdict, number, square_of(file, verdict)))
    for diagnosis in diagnoses:
        causes = (wrong.forced for each in diagnosis.wrong_fields.values() for wrong in each)
        ranking = {"cell": [diagnosis.model, diagnosis.decoding], "untraced": None in causes}
        for name, table_of in _BY_MODEL.items():
            table = tables[f"{name}-{numbers[diagnosis.model]}"] = table_of(diagnosis)
            ranking[name] = vars(table) | {"rows": table.texts}
        rankings.append(ranking)
    return {
        "name": file.data.name,
        "settings": sections.settings_line(file.data),
        "decodings": [cell.decoding for cell in file.cells],
        "due": sum(each.has_reference and each.kind == "call" for each in file.examples),
        "replies_allowed": file.data.tool_choice == "auto",
        "overview": overview,
        "verdicts": verdicts,
        "details": details,
        "tables": tables,
        "figures": figures,
        "advice": [diagnosis_tables.routing_advice(each) for each in diagnoses if each.taxed],
        "index": index_of(file) | {"rankings": rankings},
        "chunks": chunks_of(file),
    }
