"""From a tools file and a log, with no config, to a table and an export."""

import json
import shutil

import pytest
import yaml
from transformers import AutoTokenizer

from feasible_mass import ToolCaller
from feasible_mass.cli import main
from feasible_mass.core.records import Call
from feasible_mass.data.messages import assistant_turn
from tests.builders import LIMA, OSLO, WEATHER, read_lines, tool, write_lines
from tests.tiny import save_tiny

PING = {"type": "function", "function": {"name": "ping"}}
COUNT = tool("count", {"to": {"type": "int"}})  # read as `integer`
UNCALLED = tool("tides", {})
TOOLS = [WEATHER, PING, COUNT]
TURNS = [[OSLO], [Call("ping", {})], [Call("count", {"to": 3})], []] * 4 + [[OSLO, LIMA]]


def log(path, turns, **more):
    asked = ({"role": "user", "content": f"{path.stem} {n}"} for n in range(len(turns)))
    replies = (assistant_turn(calls, "" if calls else "No.") for calls in turns)
    return write_lines(
        path, ({"messages": list(m)} | more for m in zip(asked, replies, strict=True))
    )


def stored(path):
    return json.loads(path.read_bytes())


@pytest.fixture(scope="module")
def home(tiny_folder, tmp_path_factory):
    home = tmp_path_factory.mktemp("specialist")
    write_lines(home / "tools.json", TOOLS)
    log(home / "train.jsonl", TURNS), log(home / "test.jsonl", TURNS[:4])
    assert main(["train", *flags(home, tiny_folder)]) == 0
    return home


def flags(home, model):
    given = ["--model_name_or_path", model, "--output_dir", home / "adapter", "--use_cpu", "true"]
    given += ["--tools", home / "tools.json", "--dataset_name", home / "train.jsonl"]
    return list(map(str, given))


@pytest.fixture
def compare(home, tiny_folder, tmp_path, run):
    def compare(*more):
        out = ["--out", tmp_path / "out", "--overwrite", "--max_new_tokens", 4]
        printed = run(
            "compare", *more, "--data", home / "test.jsonl", *flags(home, tiny_folder), *out
        )
        return printed, stored(tmp_path / "out" / "results.json")

    return compare


def test_the_settings_are_chosen_from_the_data_and_recorded(home):
    resolved = yaml.safe_load((home / "adapter" / "resolved_config.yaml").read_text())
    assert [resolved[key] for key in ("tool_prompt", "tool_choice")] == ["none", "auto"]
    assert resolved["max_steps"] == 29  # ten epochs of 17 examples and 6 of the bank, 8 a step
    learned = stored(home / "adapter" / "call_format.json")["learned_tools"]
    assert {each["function"]["name"] for each in learned} == {"weather", "ping", "count"}


def test_each_model_gets_its_own_prompt(home, tiny_folder, compare, tmp_path):
    printed, _ = compare("base:0shot", "lora")
    saved, base = (AutoTokenizer.from_pretrained(each) for each in (home / "adapter", tiny_folder))
    asked = [{"role": "user", "content": "test 0"}]
    bare = base.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    as_written = saved.apply_chat_template(asked, tools=TOOLS, add_generation_prompt=True)
    first = [s for s in read_lines(tmp_path / "out" / "samples.jsonl") if s["id"] == "test-1"]
    assert [s["prompt_ids"] for s in first[2:]] == [bare] * 3 == [as_written["input_ids"]] * 3
    assert first[0]["prompt_ids"] == first[1]["prompt_ids"]
    assert '"name": "weather"' in base.decode(first[0]["prompt_ids"])
    assert (
        "has not learned" not in printed.err
        and "never calls" in (tmp_path / "out/table.md").read_text()
    )


def test_a_new_tool_is_listed_with_a_notice_that_can_be_routed(home, caplog):
    caller, asked = ToolCaller(home / "adapter", use_cpu=True), [{"role": "user", "content": "Hi"}]
    caller(asked, TOOLS, max_new_tokens=2)
    assert "has not learned" not in caplog.text
    caller(asked, [*TOOLS, UNCALLED], max_new_tokens=2)
    ((logger, _, message),) = caplog.record_tuples
    assert logger == "feasible_mass" and "has not learned 'tides'," in message


def test_compare_measures_the_settings_that_export_ships(home, compare, tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, results = compare("lora")  # no reference in this file has several calls
    run("export", home / "adapter", "--out", "shipped")
    shipped = stored(tmp_path / "shipped" / "export.json")
    for key, value in {"tool_choice": "auto", "parallel_tool_calls": True}.items():
        assert results["data"][0][key] == shipped[key] == value
    assert "To ship" not in printed.out + printed.err
    assert AutoTokenizer.from_pretrained("shipped").chat_template == (
        (home / "adapter" / "chat_template.jinja").read_text()
    )

    printed, _ = compare("lora", "--parallel_tool_calls", "false")
    assert "pass it --parallel_tool_calls false" in printed.err
    assert "To ship what was measured" in (tmp_path / "out" / "table.md").read_text()
    (tmp_path / "runs").mkdir(), (tmp_path / "out").rename(tmp_path / "runs" / "out")
    said = run("export", home / "adapter", "--out", "shipped", "--overwrite").err
    assert "pass --parallel_tool_calls false" in said


def test_another_family_is_ranked_and_not_called_tuning(compare, tiny_folder, tmp_path, run):
    other = str(save_tiny("llama3_2", tmp_path / "other"))
    _, results = compare(other, "base", "lora")
    pairs = {(v["baseline"], v["model"]): v["relation"] for v in results["verdicts"]}
    assert pairs == {(other, "base"): "other", (other, "lora"): "other", ("base", "lora"): "tuned"}
    own = AutoTokenizer.from_pretrained(other)
    constrained = read_lines(tmp_path / "out" / "samples.jsonl")[4]
    assert "<|start_header_id|>" in own.decode(constrained["prompt_ids"])
    assert own.decode(constrained["reference_ids"]).startswith('{"name": "weather", "parameters"')
    run("report", tmp_path / "out", "--overwrite")
    assert (tmp_path / "out" / "report_files" / "test" / "contrasts-3-2.csv").exists()
    assert constrained["syntax"] == "llama"

    compare("base", other)
    table = (tmp_path / "out" / "table.md").read_text().replace("\\", "")
    assert str(tiny_folder) in table and "uning" not in table and "nteraction" not in table


def test_shots_show_every_tool_and_a_reply_to_that_model_alone(compare, tiny_folder, tmp_path):
    _, results = compare("base:4shot", "base")
    samples, tokenizer = (
        read_lines(tmp_path / "out" / "samples.jsonl"),
        AutoTokenizer.from_pretrained(tiny_folder),
    )
    with_shots, without = (tokenizer.decode(samples[at]["prompt_ids"]) for at in (0, -1))
    for shown in ('"weather", "arguments"', '"ping", "arguments"', '"count", "arguments"', "No."):
        assert shown in with_shots and shown not in without
    assert results["verdicts"][0]["relation"] == "other"
    assert len(read_lines(tmp_path / "out" / "examples" / "test.jsonl")[0]["messages"]) == 2


def test_shots_on_other_tools_are_refused(home, tiny_folder, refused):
    more = ["--data", home / "test.jsonl", "--shots_from", "synthetic:assistant-dev"]
    assert "use its tools" in refused("compare", "base:2shot", *flags(home, tiny_folder), *more)


@pytest.mark.parametrize(
    ("turns", "own_tools", "more", "said"),
    [
        (TURNS[:4], None, [], "3 calls are too few"),
        ([[OSLO]] * 9, [WEATHER], [], "9 of 26 examples offer only some"),
        ([[OSLO]] * 9, [WEATHER], ["--replace_tools"], "learns all 3"),
        ([[OSLO]], [*TOOLS, UNCALLED], [], "will not learn 'tides'"),
        ([[]], [WEATHER], ["--tool_prompt", "none"], "were offered only some"),
    ],
)
def test_the_choice_of_prompt_is_explained(
    home, tiny_folder, tmp_path, run, turns, own_tools, more, said
):
    files = [log(tmp_path / "more.jsonl", turns, tools=own_tools)]
    files += [home / "train.jsonl"] * bool(own_tools)
    assert said in run("check", *flags(home, tiny_folder), "--dataset_name", *files, *more).err


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--tool_prompt", "none", "--label_free"], "there are none to train on"),
        (["--tool_prompt", "brief"], "Give full, short, none, auto"),
        (["--short_prompt"], "unknown key `short_prompt`"),
        (["--tool_prompt", "full", "--call_syntax", "llama"], "Remove `call_syntax`"),
        (["--call_syntax", "xml"], "Give hermes or llama"),
    ],
)
def test_a_prompt_that_cannot_work_is_refused(home, tiny_folder, refused, more, message):
    assert message in refused("check", *flags(home, tiny_folder), *more)


def test_an_export_does_not_need_the_tools_file_of_training(home, tmp_path, run):
    adapter = shutil.copytree(home / "adapter", tmp_path / "adapter")
    config = adapter / "resolved_config.yaml"
    config.write_text(config.read_text().replace(str(home / "tools.json"), "elsewhere/tools.json"))
    said = run("export", adapter, "--out", tmp_path / "out").err
    assert f"{len(TOOLS)} tools that the adapter has learned" in said
