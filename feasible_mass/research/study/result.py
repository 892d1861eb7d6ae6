"""What an experiment gives, and its files."""

from dataclasses import dataclass
from pathlib import Path

from feasible_mass.core.errors import notice
from feasible_mass.core.files import Stored, write_object, write_text
from feasible_mass.core.staging import staged_folder
from feasible_mass.evaluate.runs.folder import TABLE, UNFINISHED
from feasible_mass.evaluate.scoring.results import DataSummary, ModelRecord
from feasible_mass.report.draw import markdown, print_sections
from feasible_mass.report.table import Section, Table

STUDY_FILE = "study.json"


class StudyHeader(Stored):
    """The keys of `study.json` that every experiment has. Its findings stand beside them."""

    format_version: int = 1
    experiment: str
    seed: int


class ModelStudyHeader(StudyHeader):
    models: list[ModelRecord]
    device: str
    dtype: str
    versions: dict[str, str]
    data: DataSummary
    max_new_tokens: int | None


@dataclass(frozen=True)
class ExperimentResult:
    findings: Stored
    parts: list[Table | str]
    figures: dict[str, str]  # SVG, by its file's stem

    def write(self, folder: Path, header: StudyHeader) -> None:
        sections = [Section(header.experiment, self.parts)]
        with staged_folder(folder, STUDY_FILE) as staged:
            for name, figure in self.figures.items():
                write_text(staged.path / f"{name}.svg", figure)
            write_text(staged.path / TABLE, markdown(sections))
            write_object(staged.path / STUDY_FILE, header.model_dump() | self.findings.model_dump())
            staged.stale.append(folder / UNFINISHED)
        print_sections(sections)
        notice(f"\nThe tables and plots are in {folder}.")
