"""The `train` command on 25 fixed tools: by the prompt, and beside a busy process."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from bench.measure import Timed, run_in_turns
from feasible_mass.core.files import write_records
from feasible_mass.data.chat import as_record
from feasible_mass.data.synthetic.draft import generate_examples
from feasible_mass.data.synthetic.tool_specs import read_specs

TOOLS, EXAMPLES_A_STEP = 25, 8
_FEW_STEPS = 3  # for the figures that no ratio rests on


class _Run:
    def __init__(
        self, name: str, scratch: Path, steps: int, batch: int, *flags: object, **options: Any
    ) -> None:
        self.name, self._steps, self._batch = name, steps, batch
        folder = scratch / name.replace(" ", "-")
        self.timed = Timed(
            *("-m", "feasible_mass", "train", "--dataset_name", _data(scratch), *flags),
            *("--max_steps", steps + 1, "--gradient_accumulation_steps", batch),
            *("--max_length", 8192, "--logging_steps", 1, "--save_strategy", "no"),
            *("--use_cpu", "true", "--output_dir", folder),
            log=folder.with_suffix(".log"),
            **options,
        )

    def report(self) -> float:
        """Returns the examples a second after the first step."""
        warm, *_, last = (at for at, line in self.timed.printed if line.startswith("{'loss'"))
        rate, gib = self._steps * self._batch / (last - warm), self.timed.peak_mib / 1024
        print(f"  {self.name}, {self._steps} steps: {rate:.3f} examples/s, {gib:.1f} GiB")
        return rate


def _data(scratch: Path) -> Path:
    if not (path := scratch / "fixed-tools.jsonl").exists():
        tools = [tool.definition() for tool in read_specs("train_tools")[:TOOLS]]
        write_records(path, map(as_record, generate_examples(tools, 10, None, seed=0)))
    return path


def report_fixed_tools(steps: int, earlier: Path | None, scratch: Path) -> None:
    """`earlier` is a checkout that computes the tools for each row. It gets one row a step."""
    print(f"fixed tools: {TOOLS}")
    runs = [
        _Run("none", scratch, steps, EXAMPLES_A_STEP, "--tool_prompt", "none", turn=3),
        _Run("full", scratch, _FEW_STEPS, EXAMPLES_A_STEP, "--tool_prompt", "full", turn=3),
    ]
    if earlier:
        runs.append(_Run("the earlier checkout", scratch, steps, 1, turn=12, root=earlier))
    run_in_turns(*(run.timed for run in runs))
    rates = [run.report() for run in runs]
    if earlier:
        print(f"  none, against the earlier checkout: {rates[0] / rates[-1]:.1f}x")


def report_busy(scratch: Path) -> None:
    print("beside one busy process:")
    job = scratch, _FEW_STEPS, EXAMPLES_A_STEP, "--tool_prompt", "none"
    runs = [_Run(f"{n} threads", *job, turn=3, environment={"OMP_NUM_THREADS": n}) for n in "12"]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            run_in_turns(*(run.timed for run in runs))
        finally:
            busy.kill()
    for run in runs:
        run.report()
