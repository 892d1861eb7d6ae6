"""What `compare` and `score` leave behind."""

from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from feasible_mass import strict_json
from feasible_mass.data.chat import as_record
from feasible_mass.data.files import check_output_folder, write_object, write_records, write_text
from feasible_mass.errors import notice
from feasible_mass.records import Json, Sample
from feasible_mass.report.draw import markdown, print_sections
from feasible_mass.report.gate_section import gate_section
from feasible_mass.report.judged_run import JudgedFile
from feasible_mass.report.page import PAGE, PAGE_FILES, write_report
from feasible_mass.report.tables import sections
from feasible_mass.scoring.gate import Gate
from feasible_mass.scoring.results import ScoredSet, build_results

RESULTS, SAMPLES, TABLE, EXAMPLES = "results.json", "samples.jsonl", "table.md", "examples"
DECODED, UNFINISHED = "decoded", "unfinished.json"


def check_run_folder(folder: Path, overwrite: bool) -> None:
    names = RESULTS, SAMPLES, TABLE, EXAMPLES, UNFINISHED, PAGE, PAGE_FILES
    check_output_folder(folder, names, overwrite)


def report_run(
    folder: Path,
    scored_sets: list[ScoredSet],
    provenance: Json,
    gate: Gate | None,
    libraries: tuple[str, ...] = (),
) -> bool:
    """Write the run's folder, and print its tables. False if it fails the gate."""
    stamp = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {name: version(name) for name in ("feasible-mass", "jsonschema", *libraries)},
    }
    results = build_results(scored_sets, stamp | provenance)
    drawn = sections(results)
    if gate:
        results["gate"] = gate.verdict(scored_sets, results["cells"])
        drawn.append(gate_section(results["gate"]))
    _remove_earlier_examples(folder)
    for scored in scored_sets:
        examples = map(as_record, scored.data.examples)
        write_records(folder / EXAMPLES / f"{scored.data.name}.jsonl", examples)
    write_records(
        folder / SAMPLES,
        (_record(scored.data.name, sample) for scored in scored_sets for sample in scored.samples),
    )
    write_text(folder / TABLE, markdown(drawn))
    write_object(folder / RESULTS, results)
    (folder / UNFINISHED).unlink(missing_ok=True)
    print_sections(drawn)
    pairs = zip(results["data"], scored_sets, strict=True)
    write_report(folder, [JudgedFile(results, data, scored.samples) for data, scored in pairs])
    notice(f"\nThe results are in {folder}. Open {folder / PAGE} to look through them.")
    return not gate or results["gate"]["passed"]


def _remove_earlier_examples(folder: Path) -> None:
    """Under --overwrite. Only those files go that the earlier run lists as its own."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        earlier = strict_json.loads((folder / RESULTS).read_text(encoding="utf-8"))
        names = {data["name"] for data in earlier["data"]}
        for path in (folder / EXAMPLES).glob("*.jsonl"):
            if path.stem in names:
                path.unlink()


def _record(data: str, sample: Sample) -> Json:
    output = {k: v for k, v in vars(sample.output).items() if v or k != "text_unknown"}
    return {"id": sample.example.id, "data": data} | vars(sample.judgement) | output
