"""Time and peak memory of `compare` as the data grows, on a tiny random model."""

import json
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from bench.measure import COMPARE, Timed, run_in_turns
from feasible_mass.core.files import write_records
from feasible_mass.core.records import Example, Json
from feasible_mass.data.chat import as_record
from feasible_mass.data.synthetic import generate
from tests.tiny import save_tiny

_KEYWORDS = {"id", "name", "description", "type", "items", "content", "role", "user", "group"}


def report_scale(sizes: list[int], scratch: Path) -> None:
    model, examples = save_tiny("smollm2", scratch / "tiny"), generate("test")
    print("scale: a tiny random model, 16 new tokens, another tool set in every example")
    runs = []
    for size in sizes:
        data = scratch / f"scale-{size}.jsonl"
        write_records(data, map(_renamed, islice(cycle(examples), size), range(size)))
        argv = (COMPARE, model, "--data", data, "--out", data.with_suffix(""), "--no_reuse")
        flags = ("--max_new_tokens", 16, "--use_cpu", "true")
        runs.append(Timed(*argv, *flags, log=data.with_suffix(".log"), turn=size / min(sizes)))
    run_in_turns(*runs)
    for size, run in zip(sizes, runs, strict=True):
        print(f"  {size} examples: {run.seconds:.1f} s, {run.peak_mib:.0f} MiB")


def _renamed(example: Example, number: int) -> Json:
    """Tools and parameters get new names, so that no grammar and no output can be reused."""
    text = json.dumps(as_record(replace(example, id=str(number))))
    parameters = {key for schema in example.schemas.values() for key in schema["properties"]}
    for name in (example.schemas.keys() | parameters) - _KEYWORDS:
        text = text.replace(f'"{name}"', f'"{name}_{number}"')
    return json.loads(text)
