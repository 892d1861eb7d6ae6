import json
import shutil

import pytest

from feasible_mass import ToolCaller
from feasible_mass.cli import main
from feasible_mass.core.records import Call
from feasible_mass.data.messages import assistant_turn
from tests.builders import OSLO, SYNTHETIC, read_lines, tool, write_lines

ONE_OF_TWO = tool("weather", {"city": {"enum": ["Oslo", "Lima"]}}, ["city"])


def rows(path, prefix, count, call):
    """Three references in four are what the adapter writes."""
    records = []
    for n in range(count):
        asked = [{"role": "user", "content": f"{prefix} {n}"}]
        (made,) = call(asked, [ONE_OF_TWO], tool_choice="required").calls
        other = Call("weather", {"city": min({"Oslo", "Lima"} - {made.arguments["city"]})})
        reference = assistant_turn([made if n % 4 else other])
        records.append({"messages": [*asked, reference], "tools": [ONE_OF_TWO]})
    write_lines(path, records)


def table(folder):
    return " ".join((folder / "out/table.md").read_text().split())


@pytest.fixture(scope="module")
def adapter(sharp_folder, tmp_path_factory):
    """It calls for whatever it is asked."""
    folder, turn = tmp_path_factory.mktemp("caller"), assistant_turn([OSLO])
    talks = ([{"role": "user", "content": f"{'dt'[n % 2]} {n + 30}"}, turn] for n in range(20))
    data = write_lines(folder / "d.jsonl", [{"messages": m, "tools": [ONE_OF_TWO]} for m in talks])
    flags = [*SYNTHETIC, "--model_name_or_path", sharp_folder, "--output_dir", folder / "adapter"]
    flags += ["--dataset_name", data, "--tool_prompt", "short", "--use_cpu", "true"]
    assert main(["train", *map(str, [*flags, "--max_steps", 100, "--learning_rate", 0.01])]) == 0
    return folder / "adapter"


@pytest.fixture
def compare(adapter, tmp_path, run):
    own = shutil.copytree(adapter, tmp_path / "adapter")
    call = ToolCaller(own, use_cpu=True)
    rows(tmp_path / "dev.jsonl", "d", 24, call), rows(tmp_path / "test.jsonl", "t", 12, call)

    def compare(*flags, data="test.jsonl"):
        common = ["--use_cpu", "true", "--out", tmp_path / "out", "--overwrite"]
        return run("compare", own, "--data", tmp_path / data, *common, *flags)

    return compare


def test_the_calibration_is_stored_reported_served_and_exported(compare, tmp_path, run):
    compare("--calibrate", "--dev_data", tmp_path / "dev.jsonl", "--precision", "70%")
    assert "at 70% precision it answers" in table(tmp_path)
    stored = json.loads((tmp_path / "adapter/calibration.json").read_text())
    samples = [
        s for s in read_lines(tmp_path / "out/samples.jsonl") if s["decoding"] == "constrained"
    ]
    answered = [s["correct"] for s in samples if s["confidence"] >= stored["threshold"]]
    (found,) = json.loads((tmp_path / "out/results.json").read_text())["coverage"]
    assert (stored["n"], len(samples)) == (24, 12)
    assert found["coverage"]["estimate"] == len(answered) / 12
    assert found["precision"]["estimate"] == sum(answered) / len(answered)
    run("report", tmp_path / "out", "--overwrite")
    assert "Risk against coverage" in (tmp_path / "out/report.html").read_text()

    run("export", tmp_path / "adapter", "--merge", "--out", tmp_path / "merged")
    asked = read_lines(tmp_path / "test.jsonl")[1]["messages"][:1]
    for name in ("adapter", "merged"):
        reply = ToolCaller(tmp_path / name, use_cpu=True)(asked, [ONE_OF_TWO])
        assert reply.confidence == pytest.approx(samples[1]["confidence"], abs=0.01)
    compare()
    assert "Answered %" in table(tmp_path)
    printed = compare(data="dev.jsonl")
    assert "Answered %" not in table(tmp_path) and "was calibrated on" in printed.err


def test_a_calibration_is_replaced_only_when_asked_for_and_past_the_gate(compare, tmp_path):
    before = (stored := tmp_path / "adapter/calibration.json").read_bytes()
    dev = ["--dev_data", tmp_path / "dev.jsonl"]
    assert "add --calibrate" in compare(*dev, "--precision", "70%").err
    with pytest.raises(AssertionError, match="since the gate failed"):
        compare(*dev, "--calibrate", "--min_accuracy", 1)
    with pytest.raises(AssertionError, match="too optimistic"):
        compare("--calibrate", "--dev_data", tmp_path / "test.jsonl")
    assert stored.read_bytes() == before


def test_a_chosen_threshold_outlasts_later_runs_and_training(compare, tiny_folder, tmp_path, run):
    (tmp_path / "cities.json").write_text('["Oslo", "Lima"]')
    flags = ["--dev_data", tmp_path / "dev.jsonl", "--catalogs", f"city={tmp_path}/cities.json"]
    flags += ["--calibrate", "--beams", 1, "--max_new_tokens", 60]
    compare(*flags, "--max_value_tax", 0.001)
    compare(*flags, "--precision", "60%")
    flags = [*SYNTHETIC, "--model_name_or_path", tiny_folder, "--output_dir", tmp_path / "adapter"]
    flags += ["--dataset_name", tmp_path / "dev.jsonl", "--max_steps", 1, "--use_cpu", "true"]
    run("train", *flags, "--max_length", 4096, "--overwrite")
    stored = json.loads((tmp_path / "adapter/calibration.json").read_text())
    assert (stored["settings"]["max_value_tax"], stored["precision"]) == (0.001, 0.6)
    call = ToolCaller(tmp_path / "adapter", use_cpu=True, catalogs={"city": ["Rome", "Lima"]})
    asked = [{"role": "user", "content": "Oslo?"}]
    assert call(asked, [ONE_OF_TWO], tool_choice="required").withheld == "not_in_catalog"
