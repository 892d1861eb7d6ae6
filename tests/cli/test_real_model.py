"""The README's two commands, as processes, on SmolLM2-135M-Instruct, kept short."""

import json
import subprocess
import sys
from pathlib import Path

from tests.builders import SYNTHETIC, read_lines

ROOT = Path(__file__).parents[2]


def launch(*argv):
    done = subprocess.run(
        [sys.executable, *map(str, argv)], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "leaked" not in done.stderr  # Triton says so at the exit, of objects never collected
    return done.stdout


def test_a_few_steps_lower_the_tax_and_give_the_table(tmp_path):
    """With the tools in the prompt, since 12 examples cannot teach them."""
    adapter, out = [*SYNTHETIC, "--output_dir", tmp_path / "adapter"], tmp_path / "out"
    adapter += ["--parallel_tool_calls", "false"]
    launch(
        *("-m", "accelerate.commands.launch", "train/lora.py"),
        *("--max_steps", 6, "--dev_size", 0, "--gradient_accumulation_steps", 2, *adapter),
    )
    few = ["--limit", 2, "--key_order", "any"]  # so that no development example is decoded
    table = launch("eval/compare.py", "base", "lora", *few, "--out", out, *adapter)

    assert "The interaction is" in table and max(map(len, table.splitlines())) <= 100
    _, base, tuned_free, tuned, _ = json.loads((out / "results.json").read_text())["cells"]
    assert tuned["reference_tax"] < base["reference_tax"] / 2
    assert tuned_free["validity"] > 0
    samples = read_lines(out / "samples.jsonl")
    free = {(s["model"], s["id"]): s for s in samples if s["decoding"] == "free"}
    for sample in (s for s in samples if s["decoding"] == "constrained"):
        twin = free[sample["model"], sample["id"]]
        assert len(sample["log_z"]) == len(sample["token_ids"])
        assert sample["valid"] or sample["finish_reason"] == "length"
        assert twin["output"].count("</tool_call>") <= 1
        assert sample["overrides"] or twin["output"] == sample["output"]
