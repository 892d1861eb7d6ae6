"""What an experiment gives, and its files."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from feasible_mass.data.files import write_object, write_text
from feasible_mass.errors import notice
from feasible_mass.records import Json
from feasible_mass.report.draw import markdown, print_sections
from feasible_mass.report.plot import Series
from feasible_mass.report.run_folder import TABLE, UNFINISHED
from feasible_mass.report.table import Section, Table

STUDY_FILE, FORMAT_VERSION = "study.json", 1


@dataclass(frozen=True)
class Answer:
    results: Json
    parts: list[Table | str]
    figures: dict[str, str]  # SVG, by its file's stem

    def write(self, folder: Path, title: str, provenance: Json) -> None:
        sections = [Section(title, self.parts)]
        for name, figure in self.figures.items():
            write_text(folder / f"{name}.svg", figure)
        write_text(folder / TABLE, markdown(sections))
        record = {"format_version": FORMAT_VERSION, "experiment": title}
        write_object(folder / STUDY_FILE, record | provenance | self.results)
        (folder / UNFINISHED).unlink(missing_ok=True)
        print_sections(sections)
        notice(f"\nThe tables and plots are in {folder}.")


def estimate_series(name: str, style: int, found: Iterable[Json], scale: float = 1) -> Series:
    ends = [[scale * each[key] for key in ("estimate", "low", "high")] for each in found]
    return Series(name, style, [each[0] for each in ends], [each[1:] for each in ends])
