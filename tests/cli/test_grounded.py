"""From a CSV of devices to right ids, through every command and the Python interface."""

import json
import shutil

import pytest
import xgrammar
from peft import AutoPeftModelForCausalLM
from playwright.sync_api import expect
from transformers import AutoTokenizer

from feasible_mass import Catalog, FeasibleMassProcessor, InputError, ToolCaller
from feasible_mass.cli import main
from feasible_mass.core.records import Call
from feasible_mass.data.messages import assistant_turn
from feasible_mass.formats.syntaxes import HERMES
from feasible_mass.grammar.grammars import ebnf_accepts
from tests.browser import opened
from tests.builders import SYNTHETIC, read_lines, tool, write_lines

ON = tool("on", {"device": {"type": "integer"}}, ["device"])
NOTE = tool("note", {"text": {"type": "string"}}, ["text"])
ASKED = [{"role": "user", "content": "Put the big lamp on"}]
OTHER_HOME = [{"value": 41, "aliases": ["Big Lamp"]}, {"value": 42, "aliases": ["Fan"]}]


def row(name, call, said=ASKED[0]["content"], **more):
    messages = [{"role": "user", "content": said}, assistant_turn([call])]
    return {"id": name, "messages": messages, "tools": [ON, NOTE], **more}


def on(device):
    return Call("on", {"device": device})


@pytest.fixture(scope="module")
def home(sharp_folder, tmp_path_factory):
    """A tiny model that has learned by heart to write "big lamp", which is 7 in its home."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "home.csv").write_text("id,name\n7,Big Lamp\n8,Door\n9,Twin\n10,twin\n")
    data = write_lines(folder / "train.jsonl", [row("a", on(7)), row("gone", on(99))])
    flags = [*SYNTHETIC, "--model_name_or_path", sharp_folder, "--output_dir", folder / "adapter"]
    flags += [
        "--use_cpu",
        "true",
        "--catalogs",
        f"device={folder}/home.csv",
        "--dataset_name",
        data,
    ]
    more = ["--max_length", 4096, "--max_steps", 80, "--learning_rate", 0.02, "--logging_steps", 80]
    more += ["--tool_prompt", "short", "--gradient_accumulation_steps", 1]
    assert main(["train", *map(str, flags + more)]) == 0
    return folder, flags


def test_training_names_the_reference_that_its_catalogue_lacks(home):
    (finding,) = [
        each
        for each in read_lines(home[0] / "adapter/data.findings.jsonl")
        if each["kind"] == "absent"
    ]
    assert (finding["id"], finding["reason"]) == ("gone", "on.device: '99' is not in the catalogue")


def test_the_caller_gives_the_ids_of_a_catalogue_that_it_never_saw(home):
    ask = ToolCaller(
        home[0] / "adapter",
        use_cpu=True,
        catalogs={"on.device": home[0] / "home.csv"},
        max_value_tax=3,
        min_confidence=0,
    )
    assert ask(ASKED, [ON, NOTE]).calls == [on(7)]
    reply = ask(ASKED, [ON, NOTE], catalogs={"device": OTHER_HOME})
    (value,) = reply.values
    assert (reply.calls, value.written, value.candidates[0].value) == ([on(41)], "big lamp", 41)

    twins = ask(
        ASKED, [ON, NOTE], catalogs={"device": [*OTHER_HOME, {"value": 5, "aliases": "big lamp"}]}
    )
    assert (twins.calls, twins.valid, twins.values[0].matches) == ([], False, (41, 5))
    assert "ambiguous" in twins.problem

    absent = ask(ASKED, [ON, NOTE], catalogs={"device": Catalog(OTHER_HOME).without(41)})
    assert (absent.calls, absent.abstained) == ([], True)
    assert absent.values[0].tax > 3 > value.tax
    with pytest.raises(InputError, match="Did you mean `device`"):
        ask(ASKED, [ON, NOTE], catalogs={"devcie": OTHER_HOME})


def test_an_adapter_and_its_export_default_to_the_catalogue_of_training(home, run, tmp_path):
    run("export", home[0] / "adapter", "--out", tmp_path / "out")
    for folder in (home[0] / "adapter", tmp_path / "out"):
        assert ToolCaller(folder, use_cpu=True, min_confidence=0)(ASKED, [ON, NOTE]).calls == [
            on(7)
        ]


def test_a_name_that_the_catalogue_lacks_is_withheld_even_where_a_call_is_demanded(home):
    ask = ToolCaller(home[0] / "adapter", use_cpu=True, min_confidence=0)
    near = {"device": [{"value": 1, "aliases": ["big lump"]}]}
    for choice in ("auto", "required"):
        reply = ask(ASKED, [ON, NOTE], catalogs=near, tool_choice=choice)
        assert (reply.calls, reply.withheld, reply.candidate) == ([], "not_in_catalog", on(1))


def test_a_copied_project_reads_its_own_catalogue_and_follows_its_edits(home, tmp_path):
    copy = shutil.copytree(home[0], tmp_path / "copy")
    (copy / "home.csv").write_text("id,name\n70,Big Lamp\n")
    ask = ToolCaller(copy / "adapter", use_cpu=True, min_confidence=0)
    assert ask(ASKED, [ON, NOTE]).calls == [on(70)]
    (copy / "home.csv").write_text("id,name\n700,Big Lamp\n")
    assert ask(ASKED, [ON, NOTE]).calls == [on(700)]
    (copy / "home.csv").unlink()
    with pytest.raises(InputError, match="Restore its file"):
        ask(ASKED, [ON, NOTE])


def test_names_that_nothing_turns_into_ids_are_warned_of(home, run, caplog, tmp_path):
    ToolCaller(home[0] / "adapter", use_cpu=True, catalogs={})(ASKED, [ON], max_new_tokens=1)
    assert "writes names for on.device" in caplog.text
    tools = write_lines(tmp_path / "tools.json", [ON])
    printed = run("export", home[0] / "adapter", "--tools", tools, "--out", tmp_path / "out")
    assert "writes names" in printed.err
    grammar = xgrammar.Grammar.from_structural_tag((tmp_path / "out/grammar.json").read_text())
    assert ebnf_accepts(str(grammar), HERMES.write([on("big lamp")]))


def test_the_processor_grounds_someone_elses_generate(home):
    tokenizer = AutoTokenizer.from_pretrained(home[0] / "adapter")
    model = AutoPeftModelForCausalLM.from_pretrained(home[0] / "adapter", dtype="float32")
    prompt = tokenizer.apply_chat_template(
        ASKED, tools=[ON, NOTE], add_generation_prompt=True, return_tensors="pt"
    )
    catalogs = {"device": [{"value": 3, "aliases": ["big lamp shade"]}]}
    processor = FeasibleMassProcessor(tokenizer, [ON], catalogs=catalogs)
    (reply,) = processor.replies(
        model.generate(**prompt, max_new_tokens=120, logits_processor=[processor])
    )
    assert reply.calls == [on(3)] and 1 < reply.values[0].tax <= reply.tax


def test_a_span_gives_way_to_the_free_value_only_above_the_gate(home):
    def reply(**options):
        ask = ToolCaller(home[0] / "adapter", use_cpu=True, copy_arguments=["text"], **options)
        asked = [{"role": "user", "content": "Zq"}]
        return ask(asked, [NOTE], max_new_tokens=60, tool_choice="required")

    held = reply()
    assert held.calls == [Call("note", {"text": "Zq"})] and held.values[0].source == "span"
    assert reply(max_span_tax=held.values[0].tax + 0.01).calls == held.calls
    assert reply(max_span_tax=held.values[0].tax - 0.01).text != held.text


def test_compare_grounds_by_default_and_its_run_is_scored_and_drawn_again(home, run, tmp_path):
    reworded = [{"value": 1, "aliases": ["big lamps"]}, {"value": 2, "aliases": ["x"]}]
    rows = [row("own", on("big lamp")), row("other", on(41), catalogs={"device": OTHER_HOME})]
    rows += [
        row("near", on(1), catalogs={"device": reworded}),
        row("absent", on(3), catalogs={"device": ["1", "2"]}),
    ]
    flags = ["--data", write_lines(tmp_path / "test.jsonl", rows), "--max_new_tokens", 64]
    printed = run("compare", "base", "lora", *home[1], *flags, "--out", (out := tmp_path / "run"))
    assert "'twin'" in printed.err and "Absent, called" in (out / "table.md").read_text()
    samples = [each for each in read_lines(out / "samples.jsonl") if each["model"] == "lora"]
    right = {
        (each["decoding"], each["id"]) for each in samples if each["correct"] and each["valid"]
    }
    everywhere = {
        (cell, id_)
        for cell in ("free", "constrained", "snap", "grounded", "served")
        for id_ in ("own", "other")
    }
    assert right - {("grounded", "near")} == everywhere | {("snap", "near")}
    results = json.loads((out / "results.json").read_text())
    assert results["verdicts"][0]["decoding"] == "grounded" and results["snap_interaction"]
    called = {c["decoding"]: c["absence"]["absent_called"] for c in results["cells"][4:]}
    assert called == {"free": 0, "constrained": 0, "snap": 1, "grounded": 1, "served": 0}

    stored = ["--data", out / "examples/test.jsonl", "--predictions", out / "samples.jsonl"]
    run("score", *stored, "--out", tmp_path / "again")
    assert json.loads((tmp_path / "again/results.json").read_text())["cells"] == results["cells"]
    gated = ["score", *stored, "--out", tmp_path / "gate", "--max_false_calls", 0.5]
    assert main([*map(str, gated), "--gate_decoding", "grounded"]) == 3
    run(*gated, "--overwrite")
    run("report", out)


def test_thresholds_are_chosen_on_development_data_and_the_controls_see_the_names(
    home, run, refused, tmp_path
):
    test = write_lines(tmp_path / "test.jsonl", [row("a", on(7), "Put the big lamp on!")])
    flags = ["lora", *home[1], "--data", test, "--max_new_tokens", 64, "--max_value_tax", "auto"]
    flags += ["--decoding", "grounded", "listed", "retrieved", "--out", (out := tmp_path / "run")]
    assert "--dev_data" in refused("compare", *flags)
    assert "too optimistic" in refused("compare", *flags, "--dev_data", test)
    run(
        "compare",
        *flags,
        "--dev_data",
        write_lines(tmp_path / "dev.jsonl", [row(f"b{at}", on(7 + at // 2)) for at in range(4)]),
    )
    assert (
        json.loads((out / "results.json").read_text())["data"][0]["thresholds"]["lora"][
            "max_value_tax"
        ]
        > 1
    )
    tokenizer = AutoTokenizer.from_pretrained(home[0] / "adapter")
    prompts = {
        s["decoding"]: tokenizer.decode(s["prompt_ids"]) for s in read_lines(out / "samples.jsonl")
    }
    assert {cell: "door" in text for cell, text in prompts.items()} == {
        "grounded": False,
        "listed": True,
        "retrieved": True,
        "served": False,
    }


@pytest.mark.parametrize(
    ("device", "problem"),
    [
        (7, None),
        ("BIG lamp", None),
        (6, "not in the catalogue"),
        ("twin", "ambiguous, and may be 9, 10"),
    ],
)
def test_score_takes_an_id_or_a_name_and_nothing_else(home, run, tmp_path, device, problem):
    data = write_lines(tmp_path / "d.jsonl", [row("a", on(7))])
    given = write_lines(tmp_path / "p.jsonl", [{"id": "a", "calls": [vars(on(device))]}])
    (config := tmp_path / "c.yaml").write_text(f"catalogs:\n  on.device: {home[0]}/home.csv\n")
    run(
        "score", "--data", data, "--predictions", given, "--config", config, "--out", tmp_path / "o"
    )
    (sample,) = read_lines(tmp_path / "o/samples.jsonl")
    assert sample["valid"] == sample["correct"] == (problem is None)
    assert (problem or "") in (sample["problem"] or "")


def test_check_says_what_spans_would_lose(home, run, tmp_path):
    texts = ["big lamp", "Big Lamp", "big lam", "on"]
    data = write_lines(tmp_path / "d.jsonl", [row(t, Call("note", {"text": t})) for t in texts])
    flags = [*home[1], "--dataset_name", data, "--max_length", 4096, "--copy_arguments", "text"]
    printed = run("check", *flags).out
    assert "would lose 2 of the 4 references" in printed
    assert "note.text: 2 of 4 values are spans. 1 differ only in case" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--catalogs", "home.csv"], "ARGUMENT=FILE"),
        (["--catalogs", "city=none.csv"], "none.csv: No such file"),
        (["--decoding", "grounded"], "Pass --catalogs"),
        (["--max_span_tax", "1"], "Pass --copy_arguments"),
        (["--max_value_tax", "-1"], "number of nats"),
        (["--beams", "0"], "Give 1 to 64"),
    ],
)
def test_settings_that_cannot_ground_are_refused(on_adapter, refused, flags, message):
    assert message in refused("compare", "base", *on_adapter, *flags)


def test_the_home_task_shares_no_device_or_template_between_its_splits(public_data):
    from feasible_mass.research import home_llm

    def split(name):
        examples = [each for _, each in home_llm.convert(public_data / "home-llm", name)]
        return examples, {
            value for e in examples[::100] for value, _ in e.catalogs["device"].names()
        }

    (train, trained), (test, tested) = split("train"), split("test")
    assert not trained & tested and len(tested) > 250
    assert not {each.group for each in train} & {each.group for each in test}
    assert all(bool(each.absent) == each.id.endswith("absent") for each in train + test)


def test_the_report_shows_a_call_for_an_absent_entry_as_an_error(home, browser, run, tmp_path):
    """The tiny model writes "big lamp" whatever it is asked."""
    rows = [row(f"absent{n}", on(90 + n), f"Put the big lamp{'!' * n} on") for n in range(6)]
    lacking = row("no alias", on(41), catalogs={"device": [{"value": 41, "aliases": ["Den"]}, 42]})
    data = write_lines(tmp_path / "test.jsonl", [row("a", on(7)), lacking, *rows])
    run("compare", "base", "lora", *home[1], "--data", data, "--out", tmp_path / "out")
    samples = [s for s in read_lines(tmp_path / "out/samples.jsonl") if s["model"] == "lora"]
    called = [s["id"] for s in samples if s["decoding"] == "grounded" and "absent" in s["id"]]

    with opened(browser, (tmp_path / "out/report.html").as_uri()) as page:
        status = page.locator(".browser [role=status]")
        page.locator(".links p", has_text="lora grounded").get_by_text("false calls (6)").click()
        expect(page.locator(".example h3")).to_have_text(called[:5])
        expect(page.locator(".cell h4", has_text="lora, grounded").first).to_contain_text(
            "✕ false call"
        )
        page.select_option("[name=error]", "right")
        expect(status).not_to_contain_text("of 6")
        expect(page.locator(".example h3", has_text="absent")).to_have_count(0)
        expect(page.locator("[data-table=tools] td button")).to_have_text(["on"])

        page.locator(".links p", has_text="lora served").get_by_text("withheld").click()
        withheld = page.locator(".example", has_text="no alias").locator(".withheld")
        expect(withheld).to_contain_text("No call is made. It says: I cannot")
        expect(page.locator(".terms")).to_contain_text("grounded")
