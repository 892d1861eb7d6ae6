import json
import shutil

import pytest

from feasible_mass import ToolCaller
from feasible_mass.core.records import Call
from feasible_mass.data.messages import assistant_turn
from tests.builders import read_lines, tool, write_lines

ONE_OF_TWO = tool("weather", {"city": {"enum": ["Oslo", "Lima"]}}, ["city"])


def rows(path, prefix, count, call):
    """Three references in four are what the adapter writes."""
    records = []
    for n in range(count):
        asked = [{"role": "user", "content": f"{prefix} {n}"}]
        (made,) = call(asked, [ONE_OF_TWO]).calls
        other = Call("weather", {"city": min({"Oslo", "Lima"} - {made.arguments["city"]})})
        reference = assistant_turn([made if n % 4 else other])
        records.append({"messages": [*asked, reference], "tools": [ONE_OF_TWO]})
    write_lines(path, records)


@pytest.fixture
def compare(adapter, tmp_path, run):
    own = shutil.copytree(adapter, tmp_path / "adapter", ignore=shutil.ignore_patterns("check*"))
    call = ToolCaller(own, use_cpu=True)
    rows(tmp_path / "dev.jsonl", "d", 24, call), rows(tmp_path / "test.jsonl", "t", 12, call)

    def compare(*flags, data="test.jsonl"):
        common = ["--use_cpu", "true", "--out", tmp_path / "out", "--overwrite"]
        return run("compare", own, "--data", tmp_path / data, *common, *flags)

    return compare


def test_the_calibration_is_stored_reported_served_and_exported(compare, tmp_path, run):
    printed = compare("--dev_data", tmp_path / "dev.jsonl", "--precision", "70%")
    assert "at 70% precision it answers" in " ".join(printed.out.split())
    stored = json.loads((tmp_path / "adapter/calibration.json").read_text())
    samples = [s for s in read_lines(tmp_path / "out/samples.jsonl") if "confidence" in s]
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
    assert "Answered %" in compare().out
    printed = compare(data="dev.jsonl")
    assert "Answered %" not in printed.out and "was calibrated on" in printed.err


def test_nothing_is_chosen_on_the_test_set_or_stored_for_other_settings(compare, tmp_path):
    assert "No confidence is calibrated" in compare("--dev_data", tmp_path / "test.jsonl").err
    printed = compare("--dev_data", tmp_path / "dev.jsonl", "--tool_choice", "auto")
    assert "Answered %" in printed.out and "not stored" in printed.err
    assert not (tmp_path / "adapter/calibration.json").exists()


def test_a_chosen_threshold_is_served_and_no_later_run_drops_it(compare, tmp_path):
    (tmp_path / "cities.json").write_text('["Oslo", "Lima"]')
    flags = ["--dev_data", tmp_path / "dev.jsonl", "--catalogs", f"city={tmp_path}/cities.json"]
    flags += ["--beams", 1, "--max_new_tokens", 60]
    compare(*flags, "--decoding", "grounded", "--max_value_tax", 0.001)
    for decoding in ("grounded", "constrained"):
        assert "other values of max_value_tax" in compare(*flags, "--decoding", decoding).err
    call = ToolCaller(tmp_path / "adapter", use_cpu=True, catalogs={"city": ["Rome", "Lima"]})
    assert call([{"role": "user", "content": "Oslo?"}], [ONE_OF_TWO]).abstained
