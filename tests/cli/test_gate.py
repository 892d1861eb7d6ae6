import json
import shutil
from pathlib import Path

import pytest

from feasible_mass.cli import main
from feasible_mass.core.records import Call
from tests.builders import LIMA, OSLO, SYNTHETIC, read_lines, record, write_lines

RECORDS = [record(name, OSLO) for name in "abcd"]
INVALID = Call("weather", {"city": 1})
V1 = Path(__file__).parents[1] / "stored" / "v1" / "run"


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    """Scores one call for each example, and gives the exit code, the gate and what was said."""
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "d.jsonl", RECORDS)

    def score(calls, *flags, out="new", data="d.jsonl"):
        lines = [{"id": id_, "calls": [vars(c)]} for id_, c in zip("abcd", calls, strict=False)]
        write_lines(tmp_path / "p.jsonl", lines)
        argv = ["score", "--data", data, "--predictions", "p.jsonl", "--out", out, "--overwrite"]
        code = main([*argv, *map(str, flags)])
        results = json.loads(Path(out, "results.json").read_bytes()) if code != 2 else {}
        return code, results.get("gate"), "".join(capsys.readouterr())

    return score


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--min_accuracy", "0.5", "--min_validity", "75%"], 0),
        (["--min_accuracy", "0.51"], 3),
        (["--min_validity", "76%"], 3),
    ],
)
def test_a_threshold_holds_at_its_value_and_fails_past_it(score, flags, code):
    found, gate, said = score([OSLO, OSLO, LIMA, INVALID], *flags)
    assert (found, gate["passed"], "FAIL" in said) == (code, not code, bool(code))


def test_flips_are_listed_and_a_net_loss_fails(score):
    score([OSLO, OSLO, OSLO, LIMA], out="old")
    code, gate, said = score([OSLO, LIMA, INVALID, OSLO], "--baseline", "old")
    accuracy, validity = gate["checks"]
    assert (code, accuracy["estimate"], validity["estimate"]) == (3, -0.25, -0.25)
    assert ([*accuracy["broken"]], accuracy["fixed"], [*validity["broken"]]) == (
        ["b", "c"],
        ["d"],
        ["c"],
    )
    for text in (said, Path("new/table.md").read_text()):
        assert "2 no longer accurate: b (" in text and "1 newly accurate: d" in text
    assert score([OSLO, LIMA, INVALID, OSLO], "--baseline", "old", "--max_drop", "25%")[0] == 0
    assert score([LIMA, OSLO, OSLO, OSLO], "--baseline", "old/results.json")[0] == 0
    assert score([OSLO, OSLO], "--baseline", "old")[0] == 3


def test_the_same_examples_under_another_name_and_order_are_the_same_data(score):
    score([OSLO] * 4, out="old")
    write_lines(Path("moved.jsonl"), RECORDS[::-1])
    assert score([OSLO] * 4, "--baseline", "old", data="moved.jsonl")[0] == 0


@pytest.mark.parametrize(
    ("records", "flags", "message"),
    [
        ([*RECORDS[:3], record("d", LIMA)], [], "1 examples differ (d)"),
        (RECORDS[:3], [], "are not scored now (d)"),
        ([*RECORDS, record("e", OSLO)], [], "are missing (e)"),
        (RECORDS, ["--tool_choice", "auto"], '`tool_choice` was "required"'),
        (RECORDS, ["--caseless_arguments", "city"], "`caseless_arguments` was []"),
        (RECORDS, ["--baseline", "nowhere"], "holds no results.json"),
        (RECORDS, ["--out", "old"], "would replace the baseline"),
        (RECORDS, ["--max_tax", "1"], "no tax"),
        (RECORDS, ["--gate_model", "lora"], "no cell lora"),
    ],
)
def test_a_gate_that_cannot_judge_is_refused(score, records, flags, message):
    score([OSLO] * 4, out="old")
    write_lines(Path("d.jsonl"), records)
    code, _, said = score([OSLO] * 3, "--baseline", "old", *flags)
    assert code == 2 and message in said and not Path("new").exists()


@pytest.mark.parametrize("value", ["80", "nan", "-1", "0,8"])
def test_a_threshold_that_is_not_a_rate_is_refused(refused, value):
    assert "as 80%" in refused("score", f"--min_accuracy={value}")


def test_a_version_1_run_is_a_baseline_and_a_cut_one_is_not(tmp_path, run, refused):
    argv = ["score", "--data", *V1.glob("examples/*"), "--predictions", V1 / "samples.jsonl"]
    assert "is passed" in run(*argv, "--out", tmp_path / "a", "--baseline", V1).out
    cut = shutil.copytree(V1, tmp_path / "cut")
    write_lines(cut / "samples.jsonl", read_lines(cut / "samples.jsonl")[:-1])
    assert "lacks some" in refused(*argv, "--out", tmp_path / "b", "--baseline", cut)


def test_compare_gates_the_last_model_against_the_last(
    tiny_folder, adapter, tmp_path, run, refused, monkeypatch
):
    data = write_lines(tmp_path / "d.jsonl", RECORDS[:2])
    flags = [*SYNTHETIC, "--model_name_or_path", tiny_folder, "--use_cpu", "true", "--data", data]
    flags += ["--max_new_tokens", 64]
    unsure = ["compare", adapter, *flags, "--out", tmp_path / "served", "--min_accuracy", 1]
    assert main(list(map(str, unsure))) == 3  # a tiny model is right, and its calls are withheld
    flags += ["--gate_decoding", "constrained"]
    run("compare", "base", adapter, *flags, "--out", tmp_path / "old", "--min_accuracy", 1)
    worse = ["compare", tiny_folder, *flags, "--baseline", tmp_path / "old", "--max_tax", 50]
    assert main([*map(str, worse), "--out", str(tmp_path / "new")]) == 3
    tax, accuracy, _ = json.loads((tmp_path / "new/results.json").read_text())["gate"]["checks"]
    assert not tax["passed"] and [*accuracy["broken"]] == ["a", "b"]
    assert " and is now " not in (tmp_path / "new/table.md").read_text()
    other = ["--max_new_tokens", 60, "--whitespace", "bounded", "--baseline", tmp_path / "old"]
    said = " ".join(run("compare", adapter, *flags, *other, "--out", tmp_path / "less").out.split())
    assert "max_new_tokens was 64 and is now 60" in said and "was fixed and is now bounded" in said
    monkeypatch.delattr("feasible_mass.evaluate.runner.load_for_decoding")
    assert "other data" in refused(*worse, "--limit", 1, "--out", tmp_path / "other")
