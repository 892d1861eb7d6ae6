"""How long a large report takes to draw, and to open in Chromium."""

import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from bench import ROOT
from bench.measure import Timed, run_in_turns
from feasible_mass.core.files import write_records
from feasible_mass.data.json_records import read_records
from feasible_mass.evaluate.runs.folder import EXAMPLES, PAGE, SAMPLES
from feasible_mass.evaluate.runs.read import read_results
from tests.browser import chromium

OPENINGS = 5


def report_page(run: Path, size: int, scratch: Path) -> None:
    """The run's first data file is repeated up to `size` examples."""
    name = read_results(run).data[0].name
    examples = [record for _, record in read_records(run / EXAMPLES / f"{name}.jsonl")]
    samples: dict[str, list[dict[str, object]]] = {example["id"]: [] for example in examples}
    for _, sample in read_records(run / SAMPLES):
        if sample["data"] == name:
            samples[sample["id"]].append(sample)
    numbered = list(enumerate(islice(cycle(examples), size)))
    data, predictions, out = scratch / "many.jsonl", scratch / "outputs.jsonl", scratch / "many"
    write_records(data, (example | {"id": str(n)} for n, example in numbered))
    write_records(predictions, (s | {"id": str(n)} for n, e in numbered for s in samples[e["id"]]))
    flags = ("--data", data, "--predictions", predictions, "--out", out)
    run_in_turns(Timed(ROOT / "eval" / "score.py", *flags, log=scratch / "score.log"))
    run_in_turns(drawing := Timed(ROOT / "eval" / "report.py", out, log=scratch / "report.log"))

    seconds = []
    with chromium() as browser:
        for _ in range(OPENINGS):
            page, start = browser.new_page(), time.perf_counter()
            page.goto((out / PAGE).as_uri())
            page.wait_for_selector(".example .token")
            seconds.append(time.perf_counter() - start)
            page.close()
    print(
        f"report: {size} examples, {(out / PAGE).stat().st_size / 2**20:.1f} MiB. Drawn in "
        f"{drawing.seconds:.0f} s and {drawing.peak_mib:.0f} MiB. Showing examples after "
        f"{median(seconds):.2f} s (the median of {OPENINGS}; at most {max(seconds):.2f} s)"
    )
