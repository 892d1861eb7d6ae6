import json
from itertools import pairwise

from feasible_mass.core.records import Call
from feasible_mass.data.load import load_examples
from feasible_mass.research import sgd
from feasible_mass.research.converters import SEAL_FILES, snips_tools
from tests.builders import WEATHER, read_lines, write_lines


def test_seal_tools_is_retyped_and_what_is_skipped_is_listed(tmp_path, run):
    parameters = {
        "n": {"type": "int", "description": "N"},
        "s": {"type": "str", "description": "S"},
    }
    spec = {"api_description": "D", "field": "F", "parameters": parameters, "required": ["n"]}
    write_lines(tmp_path / "tool.jsonl", [spec | {"api_name": name} for name in "fgh"])
    values = [{"n": "63", "s": "7"}, {"n": 1, "s": "API_call_0"}, {"n": 1, "s": "invented"}]
    for split, arguments in zip(SEAL_FILES, values, strict=True):
        calling = [{"api": "f", "parameters": arguments}]
        write_lines(tmp_path / split, [{"id": split, "query": "63 and 7", "calling": calling}])
    run("convert", "seal-tools", tmp_path, "--out", tmp_path / "out.jsonl")
    (example,) = load_examples(str(tmp_path / "out.jsonl"))
    assert example.calls == [Call("f", {"n": 63, "s": "7"})]
    chained, invented = read_lines(tmp_path / "out.skipped.jsonl")
    assert "result of another" in chained["reason"]
    assert invented["source"].endswith("test_out_domain.jsonl:1")


def test_acebench_dialogues_are_unpacked(tmp_path, run):
    name = "data_normal_atom_enum.json"
    (tmp_path / "possible_answer").mkdir()
    function = {
        "name": "weather",
        "description": "D",
        "arguments": WEATHER["function"]["parameters"],
    }
    question = {
        "id": "q",
        "question": "user: Hi\nthere\nsystem: Where?\nuser: A, B\n",
        "time": "Noon",
    }
    write_lines(tmp_path / name, [question | {"function": [function]}])
    truth = {"weather_1": {"city": "A"}, "weather_2": {"city": "B"}}
    write_lines(tmp_path / "possible_answer" / name, [{"id": "q", "ground_truth": truth}])
    run("convert", "acebench", tmp_path, "--out", tmp_path / "out.jsonl")
    (example,) = load_examples(str(tmp_path / "out.jsonl"))
    assert [tuple(message.values()) for message in example.messages] == [
        ("system", "Noon"),
        ("user", "Hi\nthere"),
        ("assistant", "Where?"),
        ("user", "A, B"),
    ]
    assert example.calls == [Call("weather", {"city": "A"}), Call("weather", {"city": "B"})]


def test_every_published_record_is_kept_or_listed(public_data, tmp_path, run):
    for name, total in (("seal-tools", 2054), ("acebench", 600)):
        run("convert", name, public_data / name, "--out", tmp_path / f"{name}.jsonl")
        kept = load_examples(str(tmp_path / f"{name}.jsonl"))
        assert len(kept) + len(read_lines(tmp_path / f"{name}.skipped.jsonl")) == total
        assert len(kept) > 0.7 * total


def converted(run, name, source, out, splits=("train", "dev", "test")):
    found = {}
    for split in splits:
        run("convert", name, source, "--split", split, "--out", out / f"{split}.jsonl")
        found[split] = load_examples(str(out / f"{split}.jsonl"))
    return found


def test_snips_slots_become_arguments_and_test_requests_stay_out_of_training(tmp_path, run):
    def row(*cities):
        return {"data": [{"text": "In "}, *({"text": c, "entity": "city"} for c in cities)]}

    for intent in (each["function"]["name"] for each in snips_tools()):
        rows, tested = [], []
        if intent == "GetWeather":
            rows, tested = [row("Oslo \ud83c\udf55 "), row("A", "B"), row("LIMA")], [row("Lima")]
        (folder := tmp_path / intent).mkdir()
        text = json.dumps({intent: rows}, ensure_ascii=False)
        (folder / f"train_{intent}_full.json").write_bytes(text.encode("utf-8", "surrogatepass"))
        write_lines(folder / f"validate_{intent}.json", [{intent: tested}])
    found = converted(run, "snips", tmp_path, tmp_path, ("train", "test"))
    calls = [each.calls for each in (*found["train"], *found["test"])]
    assert calls == [[Call("GetWeather", {"city": city})] for city in ("Oslo 🍕", "Lima")]


def test_snips_seeds_are_nested_draws_that_quote_no_other_request(public_data, tmp_path, run):
    def drawn(*flags):
        run("convert", *flags, public_data / "snips", "--out", tmp_path / "o", "--overwrite")
        assert "e.g." not in (tmp_path / "o").read_text() or "snips" in flags
        return {each.messages[0]["content"].lower() for each in load_examples(str(tmp_path / "o"))}

    few, many = (drawn("--per_tool", n, "snips-seeds") for n in (10, 270))
    assert len(few) == 70 and few < many and not many & drawn("--split", "test", "snips")
    assert len(few & drawn("--per_tool", 10, "--seed", 1, "snips-seeds")) < 15


def test_the_published_splits_are_whole_and_apart(public_data, tmp_path, run):
    for name, size in (("snips", 700), ("clinc", 1000)):
        found = converted(run, name, public_data / name, tmp_path / name)
        train, dev, test = ({e.messages[0]["content"].lower() for e in s} for s in found.values())
        assert len(found["test"]) == size and not (train | dev) & test and not train & dev
        for example in found["test"]:
            assert len(example.calls) == (name == "snips") and len(example.tools) == 7
            values = (value for call in example.calls for value in call.arguments.values())
            assert all(value in example.messages[0]["content"] for value in values)


def test_sgd_has_its_published_dialogues_and_every_call_its_result(public_data):
    sides = {split: [*sgd.turns(public_data / "sgd", split)] for split in ("train", "dev", "test")}
    groups = {split: {turn.example.group for turn in own} for split, own in sides.items()}
    assert len(groups["train"] | groups["dev"]) == len(groups["train"]) + len(groups["dev"]) == 182
    assert len(groups["test"]) == 178
    for (call, _), (reply, acts) in pairwise(sides["dev"]):
        assert bool(call.calls) == reply.follows_a_result
        for offer in (a for a in acts if (a["act"], a["slot"]) == ("OFFER", "stylist_name")):
            assert any(offer["canonical_values"][0] in m["content"] for m in reply.messages)
