"""Time and peak memory of `compare` as the data grows, on a tiny random model."""

import json
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from bench.measure import COMPARE, run_python
from feasible_mass.data.chat import as_record
from feasible_mass.data.files import write_records
from feasible_mass.data.synthetic import generate
from feasible_mass.records import Example, Json
from tests.tiny import save_tiny

_KEYWORDS = {"id", "name", "description", "type", "items", "content", "role", "user", "group"}


def report_scale(sizes: list[int], scratch: Path) -> None:
    model, examples = save_tiny("smollm2", scratch / "tiny"), generate("test")
    print("scale: a tiny random model, 16 new tokens, another tool set in every example")
    for size in sizes:
        data = scratch / f"scale-{size}.jsonl"
        write_records(data, map(_renamed, islice(cycle(examples), size), range(size)))
        usage = run_python(
            *(*COMPARE, model, "--data", data, "--out", data.with_suffix(""), "--no_reuse"),
            *("--max_new_tokens", 16, "--use_cpu", "true"),
            log=data.with_suffix(".log"),
        )
        print(f"  {size} examples: {usage.seconds:.1f} s, {usage.peak_mib:.0f} MiB")


def _renamed(example: Example, number: int) -> Json:
    """Tools and parameters get new names, so that no grammar and no output can be reused."""
    text = json.dumps(as_record(replace(example, id=str(number))))
    parameters = {key for schema in example.schemas.values() for key in schema["properties"]}
    for name in (example.schemas.keys() | parameters) - _KEYWORDS:
        text = text.replace(f'"{name}"', f'"{name}_{number}"')
    return json.loads(text)
