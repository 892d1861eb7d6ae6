import json
from dataclasses import replace
from math import asin, exp, sqrt
from statistics import fmean
from xml.etree import ElementTree

import numpy as np
import pytest

from feasible_mass.core.records import Call, Output, Sample
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.syntaxes import HERMES
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.research.study import toy
from feasible_mass.research.study.dose import Dosed, restored
from feasible_mass.research.study.seeds import argument_f1
from tests.builders import LIMA, OSLO, WEATHER, example, read_lines, record, tool, write_lines
from tests.tiny import tiny_tokenizer


@pytest.fixture
def flags(on_adapter, tmp_path):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO), record("b", LIMA)])
    return [*on_adapter, "--data", data, "--max_new_tokens", 64]


@pytest.fixture
def compared(flags, tmp_path, run):
    run("compare", "base", "lora", *flags, "--out", tmp_path / "compared")
    return json.loads((tmp_path / "compared" / "results.json").read_text())


@pytest.fixture
def study(flags, tmp_path, run):
    def study(*argv):
        run("study", *argv, *flags, "--out", out := tmp_path / "study")
        assert [ElementTree.parse(path) for path in out.glob("*.svg")]
        return json.loads((out / "study.json").read_text())

    return study


def test_the_interaction_is_that_of_compare(study, compared, adapter):
    grammars = study("interaction", "base", adapter / "checkpoint-40", "lora")["grammars"]
    assert len(grammars) == 4
    assert grammars["one-call-fixed"][2]["interaction"] == compared["interaction"][0]
    fixed, bounded = (grammars[f"one-call-{w}"][0]["constrained"] for w in ("fixed", "bounded"))
    assert bounded["reference_tax"] < fixed["reference_tax"]


def test_sizes_pairs_the_reference_taxes(study, compared, tiny_folder, adapter):
    contrasts = study("sizes", "base", "lora", tiny_folder, adapter, adapter / "checkpoint-80")[
        "contrasts"
    ]
    base, lora = (compared["cells"][at]["reference_tax"] for at in (1, 3))
    found = [each["reference_tax"]["estimate"] for each in (*contrasts[:3], contrasts[4])]
    assert found == pytest.approx([0, 0, lora - base, lora - base], abs=1e-3)


def test_the_masks_distance_follows_from_the_stored_z(study, compared, tmp_path):
    distances = study("geometry", "base", "lora")["distances"]
    samples = read_lines(tmp_path / "compared" / "samples.jsonl")
    paths = [s["reference_log_z"] for s in samples if s["model"] == "base" and s["log_z"]]
    expected = fmean(sum(2 * asin(sqrt(1 - exp(each))) for each in path) for path in paths)
    assert distances["mask_base"]["estimate"] == pytest.approx(expected, rel=1e-4)


def test_an_impulse_surprises_a_model_that_knows_its_call_by_heart(study):
    found = study("impulse", "lora")["responses"]["lora"]
    assert found["surprise"]["n"] == 2 and found["surprise"]["estimate"] > 3
    assert found["early"]["estimate"] == pytest.approx(sum(e["estimate"] for e in found["by_lag"]))
    assert found["early"]["estimate"] > 0


def test_no_dose_is_the_ordinary_grammar_and_a_full_one_costs_more(study, compared):
    cells = study("dose", "lora")["arms"]["unannounced"]["cells"]
    assert cells[0]["accuracy"] == compared["cells"][3]["accuracy"] == 0.5
    assert cells[0]["tax"] == pytest.approx(compared["cells"][3]["tax"], abs=1e-3)
    assert cells[-1]["tax"] > cells[0]["tax"] + 5


def test_the_toy_tells_feedback_from_none(tmp_path, run, monkeypatch):
    monkeypatch.setattr(toy, "VOCABULARY", 100)
    monkeypatch.setattr(toy, "_KNEE_POINTS", 10)
    run("study", "toy", "--limit", 2, "--out", tmp_path)
    toys = json.loads((tmp_path / "study.json").read_text())["toys"]
    assert [each["claims"] for each in toys.values()] == [0, 0, 2]


@pytest.mark.parametrize("family", ["smollm2", "llama3_2"])
def test_a_full_dose_takes_the_odd_delimiters_alone_and_spares_strings(family):
    call_format = CallFormat.of(tiny_tokenizer(family))
    grammars, syntax = Grammars(call_format, len(call_format.tokenizer)), call_format.syntax
    dosed = Dosed(example(tools=[WEATHER, tool("ping", {"n": {"type": "integer"}})]), syntax, 1)

    def allows(grammar, text):
        ids = [*call_format.encode_continuation(text), call_format.stop_ids[0]]
        return grammars.bitmask_along(grammar, ids) is not None

    for call in (Call("weather", {"city": "a ~ b | c", "hourly": True}), Call("ping", {})):
        usual = syntax.write([call])
        odd = usual.replace(": ", " ~ ").replace(", ", " | ")
        assert allows(dosed.grammar(), odd) and not allows(dosed.grammar(), usual)
        assert allows(replace(dosed, dose=0).grammar(), usual) and restored(odd) == usual
    assert not allows(replace(dosed, dose=0).grammar(), syntax.write([Call("weather", {})]))
    assert '"city" ~ ... | "days" ~ ...' in dosed.announcement()


def test_the_wrong_number_of_models_is_refused(refused):
    assert "BASE TUNED" in refused("study", "geometry", "base")


def test_seeds_gives_the_adapter_the_cells_of_compare(study, compared):
    points = study("seeds", "base", "lora")["points"]
    cells = {(each["model"], each["decoding"]): each for each in points}
    assert len(cells) == 6 and {each["seeds"] for each in points} == {1}
    own, usual = cells["lora", "constrained"], compared["cells"][3]
    assert own["argument_f1"]["estimate"] == pytest.approx(usual["arguments"]["f1"])
    assert own["scores"]["tax"] == pytest.approx(usual["tax"], abs=1e-3)
    for arm in ("constrained", "grounded"):
        base, tuned = (
            cells[model, arm]["scores"]["accuracy"] - cells[model, "free"]["scores"]["accuracy"]
            for model in ("base", "lora")
        )
        assert cells["lora", arm]["interaction"]["estimate"] == pytest.approx(tuned - base)
    # The request names no city, so a span must override the one that was learned by heart.
    assert cells["lora", "grounded"]["whole_z"]["estimate"] < own["whole_z"]["estimate"] / 2


def test_the_interval_of_f1_is_that_of_a_bootstrap():
    rng = np.random.default_rng(0)
    answers = [[LIMA], [Call("weather", {"city": "Lima"})], [OSLO], []]
    counts = np.array([[2, 2], [1, 1.5], [0, 1.5], [0, 1]])  # right, and (given + due) / 2
    drawn, cell = rng.integers(4, size=400), []
    for number, at in enumerate(drawn):
        asked, output = (
            replace(example(LIMA), id=str(number)),
            Output("", "", HERMES.write(answers[at])),
        )
        cell.append(Sample(asked, output, judge(asked, output, HERMES, "auto")))
    right, total = counts[rng.choice(drawn, (2000, 400))].sum(1).T
    found = argument_f1(cell)
    assert [found.low, found.high] == pytest.approx(
        np.percentile(right / total, [2.5, 97.5]), abs=0.006
    )
