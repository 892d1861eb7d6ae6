"""What a release wrote must stay readable. Never edit the files under stored/."""

import json
from pathlib import Path

import pytest

from feasible_mass.training.recipe import read_recipe

V1 = Path(__file__).parent / "stored" / "v1"


def test_a_version_1_run_scores_to_the_figures_that_it_holds(tmp_path, run):
    examples = (V1 / "run" / "examples").iterdir()
    samples = V1 / "run" / "samples.jsonl"
    run("score", "--data", *examples, "--predictions", samples, "--out", tmp_path)
    stored, again = (json.loads((f / "results.json").read_bytes()) for f in (V1 / "run", tmp_path))
    for old, new in zip(stored["cells"], again["cells"], strict=True):
        for key, value in old.items():
            assert new[key] == pytest.approx(value)


def test_a_version_1_resolved_config_is_read():
    values = read_recipe(str(V1 / "resolved_config.yaml"), []).values
    assert (values["lora_r"], values["dataset_name"]) == (16, ["synthetic:train"])
