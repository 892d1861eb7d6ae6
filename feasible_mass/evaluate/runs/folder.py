"""Writes the run folder of `compare` and `score`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import check_output_folder, write_records
from feasible_mass.core.records import Sample
from feasible_mass.core.staging import Staged, staged_folder
from feasible_mass.data.chat import stored_records
from feasible_mass.evaluate.runs.results import JudgedFile, Results
from feasible_mass.evaluate.scoring.summary import ScoredSet

RUNS = Path("runs")
RESULTS, SAMPLES, TABLE, EXAMPLES = "results.json", "samples.jsonl", "table.md", "examples"
DECODED, UNFINISHED, PAGE, PAGE_FILES = "decoded", "unfinished.json", "report.html", "report_files"
_ONLY_IF_SET = (
    *("thought", "text_unknown", "values", "abstained"),
    *("withheld", "candidate", "reply", "respelled"),
)


def check_run_folder(folder: Path, overwrite: bool) -> None:
    names = RESULTS, SAMPLES, TABLE, EXAMPLES, UNFINISHED, PAGE, PAGE_FILES
    check_output_folder(folder, names, overwrite)


@contextmanager
def staged_run(folder: Path) -> Iterator[Staged]:
    """Yield a place for a run and its report, which then replace the earlier ones together."""
    with staged_folder(folder, RESULTS) as staged:
        with suppress(InputError, OSError):  # under --overwrite, the earlier run's own examples go
            earlier = {data.name for data in Results.read(folder / RESULTS).data}
            staged.stale += (p for p in (folder / EXAMPLES).glob("*.jsonl") if p.stem in earlier)
        staged.stale.append(folder / UNFINISHED)
        yield staged


def store_run(folder: Path, results: Results, scored_sets: list[ScoredSet]) -> list[JudgedFile]:
    for scored in scored_sets:
        examples = stored_records(scored.data.examples)
        write_records(folder / EXAMPLES / f"{scored.data.name}.jsonl", examples)
    lines = (_line(scored.data.name, sample) for scored in scored_sets for sample in scored.samples)
    write_records(folder / SAMPLES, lines)
    results.write(folder / RESULTS)
    pairs = zip(results.data, scored_sets, strict=True)
    return [JudgedFile(results, data, scored.samples) for data, scored in pairs]


def _line(data: str, sample: Sample) -> dict[str, object]:
    output = {k: v for k, v in vars(sample.output).items() if v or k not in _ONLY_IF_SET}
    for key in ("confidence", "scope"):
        if output[key] is None:
            del output[key]
    if sample.output.values:
        output["values"] = list(map(asdict, sample.output.values))
    return {"id": sample.example.id, "data": data} | vars(sample.judgement) | output
