"""`draft --seeds`: the labels of grown rows are checked against their words by other means."""

import csv
import json
import re
import subprocess
import sys
from collections import Counter

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.core.records import Call, Example
from feasible_mass.data.load import load_examples
from feasible_mass.data.seeds.templates import Template
from tests.builders import tool, write_lines

TEXT, STATE = {"type": "string"}, {"enum": ["on", "off"]}
TOOLS = [
    tool("get_weather", {"city": TEXT, "day": {"enum": ["today", "tomorrow"]}}, ["city"]),
    tool("set_timer", {"minutes": {"type": "integer", "minimum": 1, "maximum": 99}}, ["minutes"]),
]
SEEDS = [
    ("Weather in Oslo?", "get_weather", {"city": "Oslo"}),
    ("Is it raining in Lima today?", "get_weather", {"city": "Lima", "day": "today"}),
    ("What's the forecast for Cape Town", "get_weather", {"city": "Cape Town"}),
    ("Do I need a coat in Leeds for tomorrow", "get_weather", {"city": "Leeds", "day": "tomorrow"}),
    ("Set a timer for 5 minutes", "set_timer", {"minutes": 5}),
    ("Start a 25 minute timer", "set_timer", {"minutes": 25}),
    ("Wake me in forty minutes", "set_timer", {"minutes": 40}),
    ("Tell me a joke", "none", None),
]
UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
UNITS += " fifteen sixteen seventeen eighteen nineteen"
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBERS = {word: n for n, word in enumerate(UNITS.split())}
NUMBERS |= {word: 10 * n for n, word in enumerate(TENS.split(), 2)}


def write_seeds(path, seeds, headings=("request", "tool", "arguments")):
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = (
            [text, name, json.dumps(own) if own else "", *more] for text, name, own, *more in seeds
        )
        csv.writer(file).writerows([headings, *rows])
    return path


@pytest.fixture
def grow(tmp_path, run):
    def grow(seeds, tools=TOOLS, *flags, **options):
        files = ["--tools", write_lines(tmp_path / "tools.json", tools), "--out", tmp_path / "out"]
        files += ["--seeds", write_seeds(tmp_path / "seeds.csv", seeds, **options)]
        grow.printed = run("draft", *files, "--overwrite", "--per_tool", 150, *flags)
        return load_examples(str(tmp_path / "out"))

    return grow


def said(example):
    return " / ".join(each["content"] for each in example.messages if each["role"] == "user")


def pairs(examples):
    """Each single request with its only call's arguments."""
    single = (each for each in examples if len(each.messages) == len(each.calls) == 1)
    return [(said(each), each.calls[0].arguments) for each in single]


def numbers_in(text):
    runs = re.findall(rf"\b(?:(?:{'|'.join(NUMBERS)})\b ?)+", text.replace("quick one", ""))
    spelled = {sum(map(NUMBERS.get, each.split())) for each in runs}
    return spelled | set(map(int, re.findall(r"\d+", text)))


def test_grown_calls_are_valid_new_and_stated_by_their_requests(grow, tmp_path):
    examples, first = grow(SEEDS), (tmp_path / "out").read_bytes()
    assert [said(each) for each in examples if not each.synthetic and each.calls].count(SEEDS[0][0])
    assert sum(not each.synthetic for each in examples) == len(SEEDS)
    for example in examples:
        for call in example.calls:
            jsonschema.validate(call.arguments, example.schemas[call.name])
    for text, arguments in pairs(examples):
        assert (
            numbers_in(text.lower()) == {arguments["minutes"]} if "minutes" in arguments else True
        )
        assert arguments.get("city", "") in text
        assert re.findall("today|tomorrow", text.lower()) == [*filter(None, [arguments.get("day")])]
    assert len({arguments.get("city") for _, arguments in pairs(examples)}) > 50
    assert len(pairs(examples)) > 200 and any("joke" in said(e) and e.synthetic for e in examples)
    grow(SEEDS)
    assert (tmp_path / "out").read_bytes() == first
    grow(SEEDS, TOOLS, "--seed", 1)
    assert (tmp_path / "out").read_bytes() != first


def test_dialogues_ask_correct_and_join(grow):
    examples = grow(SEEDS)
    questions = [each for each in examples if each.text == "How many minutes?"]
    assert questions and not any(numbers_in(said(each).lower()) for each in questions)
    later = [each for each in examples if each.turn > 1 and "minutes" in each.calls[0].arguments]
    assert {bool(each.earlier_calls()) for each in later} == {False, True}
    for each in later:
        assert each.calls[0].arguments["minutes"] in numbers_in(
            each.messages[-1]["content"].lower()
        )
        assert each.calls != each.earlier_calls()
    assert any(len(each.calls) == 2 for each in examples)
    assert not any(each.follows_a_result for each in examples)


def test_training_never_sees_a_held_out_seed_in_any_form(grow):
    words = [f"qu{a}{b}zz" for a in "aeio" for b in "bcdfg"]
    seeds = [(f"{w} for me in X{w[2:]}", "get_weather", {"city": f"X{w[2:]}"}) for w in words]
    twins = [(f"Please {w} for me in Oslo.", "get_weather", {"city": "Oslo"}) for w in words]
    examples = grow(seeds + twins, TOOLS[:1])
    held = [each for each in examples if each.split == "dev" and not each.synthetic]
    marks = {re.search(r"qu(\w+)", said(each))[1] for each in held}
    assert (len(held), len(marks)) == (4, 2)
    training = " ".join(said(each) for each in examples if each.split != "dev").lower()
    assert not any(re.search(rf"(qu|x){mark} ", training + " ") for mark in marks)
    assert sum(each.split == "dev" for each in examples) > 40


def test_marked_seeds_keep_their_split(grow):
    seeds = [(*each, split) for each, split in zip(SEEDS, ["dev", "test", *"      "], strict=True)]
    examples = grow(seeds, headings=("request", "tool", "arguments", "split"))
    assert [said(e) for e in examples if e.split == "dev" and not e.synthetic] == [SEEDS[0][0]]
    assert not any("raining" in said(each) for each in examples)
    assert "seeds.csv:3: it is marked for testing" in grow.printed.err


def clock(text):
    hour, minutes, half = re.search(r"(\d+)(?::(\d\d))? ?([ap])m", text).groups()
    return f"{int(hour) % 12 + 12 * (half == 'p'):02}:{minutes or '00'}"


@pytest.mark.parametrize(
    ("key", "seeds", "holds"),
    [
        (
            "time",
            {"Wake me at 7am": "07:00", "Alarm for 6:30 pm": "18:30", "Ring at 9 pm": "21:00"},
            lambda text, value: clock(text) == value,
        ),
        (
            "room",
            {"Heat the living room": "living_room", "Warm the den": "den", "Attic on": "attic"},
            lambda text, value: value.replace("_", " ") in text.lower() and " " not in value,
        ),
        (
            "city",
            {"weather in oslo": "Oslo", "is it hot in lima": "Lima", "rain in leeds": "Leeds"},
            lambda text, value: value.lower() in text and value[0].isupper(),
        ),
        (
            "city",
            {"Weather in Oslo": "oslo", "Is it hot in Lima": "lima", "Rain in Leeds": "leeds"},
            lambda text, value: value in text.lower() and value.islower(),
        ),
        (
            "order_id",
            {"Track ORD-1042": "ORD-1042", "Where is ORD-7781": "ORD-7781"},
            lambda text, value: value in text and re.fullmatch(r"ORD-\d{4}", value),
        ),
        (
            "zip",
            {"Ship to 58213": "58213", "Is 10115 covered": "10115", "Deliver to 0093": "0093"},
            lambda text, value: value in text and re.fullmatch(r"\d{4,5}", value),
        ),
        (
            "time",
            {
                "Wake me at 10:30 in the morning": "10:30",
                "Alarm for 11:15 a.m.": "11:15",
                "At 6pm": "18:00",
            },
            lambda text, value: (value < "12") == bool(re.search(r"\d ?a\.?m|10:30 in", text)),
        ),
        (
            "date",
            {"Book for 2026-03-04": "2026-03-04", "Is 2026-11-20 free": "2026-11-20"},
            lambda text, value: (
                value in text and re.fullmatch(r"20\d\d-(0\d|1[012])-[012]\d", value)
            ),
        ),
    ],
)
def test_new_labels_keep_the_seeds_conventions(grow, key, seeds, holds):
    found = pairs(grow([(t, "t", {key: v}) for t, v in seeds.items()], [tool("t", {key: TEXT})]))
    assert len({arguments[key] for _, arguments in found}) > 10
    assert [pair for pair in found if not holds(pair[0], pair[1][key])] == []


def test_a_value_that_may_imply_an_unstated_one_is_not_swapped(grow):
    tools = [tool("go", {"city": TEXT, "country": TEXT})]
    tools += [tool("spend", {"merchant": TEXT, "category": {"enum": ["food", "travel"]}})]
    known = {"Oslo": "NO", "Lima": "PE", "Subway": "food", "Nando": "food", "Uber": "travel"}
    seeds = [
        (f"Pay at {v}", "spend", {"merchant": v, "category": known[v]})
        if known[v].islower()
        else (f"Go to {v}", "go", {"city": v, "country": known[v]})
        for v in known
    ]
    found = {tuple(call.arguments.values()) for each in grow(seeds, tools) for call in each.calls}
    assert found == set(known.items())
    assert "5 seeds have a value that their request does not spell out" in grow.printed.err


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("Is the light on the stairs lit? Light it", "on"),
        ("It's too dark, lights on", "on"),
        ("Don't leave the light on", "off"),
        ("Cool it down", "cool"),
        ("I lost my card", "lost"),
    ],
)
def test_a_choice_that_other_words_imply_is_never_swapped(grow, text, state):
    tools = [tool("t", {"state": {"enum": ["on", "off", "cool", "heat", "lost", "stolen"]}})]
    found = pairs(grow([(text, "t", {"state": state})], tools))
    assert len(found) > 5 and {own["state"] for _, own in found} == {state}


def test_nulls_defaults_ordinals_and_the_order_of_times_are_kept(grow):
    day = {"type": ["string", "null"]}
    tools = [tool("sky", {"city": TEXT, "day": day}, ["city", "day"])]
    tools += [tool("meet", {"start": TEXT, "end": TEXT, "floor": {"type": "integer"}})]
    seeds = [
        ("Weather in Oslo", "sky", {"city": "Oslo", "day": None}),
        ("Forecast for Lima on Monday", "sky", {"city": "Lima", "day": "Monday"}),
        ("What is the weather", "sky", {"city": "Oslo", "day": None}),
        ("Meet from 9am to 2pm", "meet", {"start": "09:00", "end": "14:00"}),
        ("Meet on the 3rd floor", "meet", {"floor": 3}),
        ("Meet on the 12th floor", "meet", {"floor": 12}),
    ]
    examples = grow(seeds, tools)
    assert all(each.calls for each in examples)  # the city has a default, and the day may be null
    for text, own in pairs(examples):
        assert ("day" in own) == ("city" in own) and own.get("start", "") < own.get("end", "z")
        assert own.get("day") is not None or not re.search("[a-z]day", text)
        if floor := own.get("floor"):
            suffix = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd"}.get(floor, "th")
            assert {*re.findall(r"(st|nd|rd|th) floor", text.replace("with", ""))} <= {suffix}


def test_another_process_draws_the_same_rows(grow, tmp_path):
    names = ("Golden Dragon Palace", "Maria Garden Kitchen", "Old Smith House")
    grow([(f"Eat at {each}", "t", {"venue": each}) for each in names], [tool("t", {"venue": TEXT})])
    command = "draft --tools tools.json --seeds seeds.csv --per_tool 150 --out again"
    subprocess.run(
        [sys.executable, "-m", "feasible_mass", *command.split()], cwd=tmp_path, check=True
    )
    assert (tmp_path / "again").read_bytes() == (tmp_path / "out").read_bytes()


def test_the_users_values_and_catalogues_are_drawn(grow, tmp_path):
    (tmp_path / "v.csv").write_text("city\nTromsø\nSt. John's\n")
    cities = {a.get("city") for _, a in pairs(grow(SEEDS, TOOLS, "--values", tmp_path / "v.csv"))}
    assert cities == {None, "Tromsø", "St. John's", "Oslo", "Lima", "Cape Town", "Leeds"}

    names = {"l.1": "desk lamp", "l.2": "porch light", "l.3": "fan"}
    (tmp_path / "c.csv").write_text("id,name\n" + "".join(f"{k},{v}\n" for k, v in names.items()))
    tools = [tool("switch", {"device": TEXT, "state": STATE}), tool("locate", {"device": TEXT})]
    seeds = [("Turn on the desk lamp", "switch", {"device": "l.1", "state": "on"})]
    found = pairs(grow(seeds, tools, "--catalogs", f"device={tmp_path / 'c.csv'}"))
    assert all(names[own["device"]] in text.lower() for text, own in found if "device" in own)
    assert {own["device"] for _, own in found if "state" in own} == set(names)


def test_a_tool_without_seeds_gets_natural_requests_and_a_notice(grow):
    book = tool("book_table", {"guests": {"type": "integer"}, "city": TEXT}, ["guests", "city"])
    book["function"]["description"] = "Books a table. Needs a login."
    examples = grow(SEEDS, [*TOOLS, book, tool("goodbye", {})])
    assert "No seed is a request for book_table, goodbye" in grow.printed.err
    texts = [(text, own) for text, own in pairs(examples) if "guests" in own]
    natural = [t for t, own in texts if "table" in t and f"n {own['city']}" in t and "guests" in t]
    assert len(natural) > 50 and not any("_" in text or "login" in text for text, _ in texts)
    assert any("bye" in said(e).lower() for e in examples if e.calls == [Call("goodbye", {})])


def test_another_language_gets_no_english(grow):
    seeds = [(t, "get_weather", {"city": t.split()[-1]}) for t in ("Wetter Köln", "Regen für Bonn")]
    openings = Counter(said(each)[0].lower() for each in grow(seeds, TOOLS[:1]))
    assert openings.keys() == {"w", "r"} and "do not look English" in grow.printed.err


def test_a_wrong_seed_is_named_and_none_at_all_is_refused(grow, tmp_path, refused):
    wrong = [("Timer for 500", "set_timer", {"minutes": 500}), ("Dim it", "dim", {})]
    assert not any("500" in said(each) or "Dim" in said(each) for each in grow(wrong + SEEDS))
    assert "seeds.csv:2" in grow.printed.err and "seeds.csv:3" in grow.printed.err
    flags = ["--tools", tmp_path / "tools.json", "--out", tmp_path / "other"]
    message = refused("draft", *flags, "--seeds", write_seeds(tmp_path / "bad.csv", wrong))
    assert "can be a seed" in message and not (tmp_path / "other").exists()


VALUES = st.one_of(st.text("ab 1.{\\(é", max_size=4), st.integers(-3, 30), st.booleans())


@given(st.text("ab 1.{\\(é", max_size=9), st.dictionaries(st.sampled_from("xyz"), VALUES))
def test_a_template_spells_its_request_and_accounts_for_each_value(frame, arguments):
    request = frame + " ".join(map(str, arguments.values())) + frame
    seed = Example("", [{"role": "user", "content": request}], [], [Call("t", arguments)])
    template = Template.of(seed)
    keys = [m.place.keys[0] for m in template.mentions] + [
        at.keys[0] for at, _ in template.unplaced
    ]
    assert template.request == request and sorted(keys) == sorted(arguments)


def test_grown_rows_get_unserved_requests_by_their_seeds_number(grow, tmp_path, tiny_folder, run):
    grow(SEEDS[:3], TOOLS[:1])
    printed = run("check", "--dataset_name", tmp_path / "out", "--model_name_or_path", tiny_folder)
    assert "\n45 model-written requests" in printed.out + printed.err
