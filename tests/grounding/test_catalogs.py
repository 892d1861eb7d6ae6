import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass import Catalog, InputError
from feasible_mass.core.records import Call
from feasible_mass.data.catalog_files import read_catalog
from feasible_mass.data.tools import check_names
from feasible_mass.evaluate.thresholds import best_cut
from feasible_mass.grammar.grounding.arguments import declared_places_in
from feasible_mass.grammar.grounding.names import snapped, with_catalogs, with_ids, with_names
from feasible_mass.grammar.grounding.nearest import nearest
from tests.builders import example, tool

ENTRIES = [
    {"value": "light.k1", "aliases": ["Kitchen Light", "Küchenlampe"]},
    {"value": "lock.007", "aliases": ["Front door"]},
]
STATES = [  # as Home Assistant gives them
    {
        "entity_id": each["value"],
        "state": "on",
        "attributes": {"id": "17", "friendly_name": each["aliases"][0]},
        "aliases": each["aliases"][1:],
    }
    for each in ENTRIES
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", json.dumps(ENTRIES)),
        ("c.json", json.dumps({"result": STATES, "success": True})),
        ("c.json", json.dumps([{"deviceId": e["value"], "names": e["aliases"]} for e in ENTRIES])),
        ("c.csv", "id,names\nlight.k1,Kitchen Light|Küchenlampe\nlock.007,Front door\nTotal,2\n"),
        ("c.jsonl", "\n".join(map(json.dumps, ENTRIES))),
        ("c.csv", "value,aliases\nlight.k1,Kitchen Light|Küchenlampe\nlock.007,Front door\n"),
        ("c.csv", 'id,aliases\nlight.k1,"Kitchen Light, Küchenlampe"\nlock.007,Front door\n'),
        ("c.csv", "id,aliases\nlight.k1,\"['Kitchen Light', 'Küchenlampe']\"\nlock.007,Front door"),
        (
            "c.tsv",
            "Friendly Name\tRoom\tEntity ID\tAlias 2\n"
            "Kitchen Light\tK\tlight.k1\tKüchenlampe\nFront door\tHall\tlock.007\t\n",
        ),
        (
            "c.CSV",
            "\ufeffOur home\r\n\r\ndevice_name;description\r\nlight.k1;Kitchen  Light\r\n"
            "lock.007;Front door\r\nlight.k1;Küchenlampe\r\n;\r\n",
        ),
    ],
)
def test_a_catalogue_is_read_as_it_is_saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_catalog(str(tmp_path / name), "device").entries() == ENTRIES


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.csv", "id,name\n1001,Mug\n1.23457E+11,Pot\n", "c.csv:3: the id 1.23457E"),
        ("c.json", '["a",\n "b",]', "c.json:2: not valid JSON"),
        ("c.json", '{"a": "b"}', "a list of entries"),
        ("c.json", '["a", {"id": "b"}]', "entry 2: it has the keys (id)"),
        ("c.json", '["a", {"value": "b", "aliases": [null]}]', "entry 2: None is not a name"),
        ("c.json", json.dumps(["a" * 1001]), "limit of 1000"),
        ("c.json", "[]", "has no entry"),
        ("c.csv", "light.k1\nlock.007\n", 'a heading such as "value"'),
        ("c.csv", "id,name\n1,a\n,b\n", "c.csv:3: its 'id' is empty"),
        ("c.csv", "room_id,entity_id\n1,2\n", "either 'room_id' or 'entity_id'"),
        ("c.csv", "device,name,area_id\n1,a,2\n", "either 'device' or 'area_id'"),
        ("c.csv", "apple\nkey\nlamp\n", 'a heading such as "value"'),
        ("c.csv", None, "No such file"),
    ],
)
def test_a_bad_catalogue_is_named_with_its_cause(tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError) as refusal:
        read_catalog(str(tmp_path / name), "device")
    assert name in str(refusal.value) and message in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text", "aliases"),
    [
        ("c.csv", "Devices\nname,uuid,room_name\nLamp,1,Den\nTV,2,Den", ["Lamp"]),
        ("c.csv", "id,First Name,Last Name\n1,Ann,Lee\n2,Bo,", ["Ann Lee", "Ann", "Lee"]),
        ("c.tsv", 'id\tname\n1\t"12 inch fan\n2\tDoor\n', ['"12 inch fan']),
        ("c.csv", "Devices\n1\n2\n", []),
    ],
)
def test_the_columns_of_a_table_are_told_apart(tmp_path, name, text, aliases):
    (tmp_path / name).write_text(text)
    catalog = read_catalog(str(tmp_path / name), "device")
    assert (list(catalog.aliases_of("1")), len(catalog)) == (aliases, 2)


def test_case_counts_only_between_two_values():
    entries = ["Album", "album", {"value": "a", "aliases": ["Lamp", "Den"]}, "den"]
    catalog = Catalog([*entries, {"value": "b", "aliases": ["lamp"]}])
    named = {name: catalog.values_named(name) for name in ("album", "ALBUM", "Lamp", "den", "A")}
    assert named == {
        "album": ("album",),
        "ALBUM": ("Album", "album"),
        "Lamp": ("a", "b"),
        "den": ("a", "den"),
        "A": ("a",),
    }
    assert sorted(catalog.shared_names()) == ["den", "lamp"]


NAME = st.text("aAbÉ", min_size=1, max_size=2)


@given(st.lists(st.tuples(NAME, st.none() | st.lists(NAME, max_size=2)), max_size=8))
def test_a_changed_catalogue_is_the_one_that_would_be_built_anew(changes):
    first = catalog = Catalog(["kept"])
    entries, digest = {"kept": []}, first.digest
    for value, aliases in changes:
        if aliases is not None:
            catalog = catalog.with_entry({"value": value, "aliases": aliases})
            entries[value] = aliases
        elif entries.pop(value, None) is not None:
            catalog = catalog.without(value)
    anew = Catalog({"value": value, "aliases": aliases} for value, aliases in entries.items())
    assert catalog.spellings == anew.spellings
    for name in {name for value, aliases in changes for name in (value, *(aliases or ()))}:
        assert sorted(catalog.values_named(name)) == sorted(anew.values_named(name))
    assert first.entries() == ["kept"] and (catalog.digest == digest) == (len(entries) == 1)


def asked(said):
    entries = [*ENTRIES, {"value": "light.k2", "aliases": ["Lamp"]}, "plain"]
    entries.append({"value": "light.k3", "aliases": ["Lamp", "Upstairs Hall Lamp"]})
    own = example(tools=[tool("on", {"device": {}})], catalogs={"device": Catalog(entries)})
    return replace(own, messages=[{"role": "user", "content": said}])


@pytest.mark.parametrize(
    ("said", "value", "name"),
    [
        ("Put the KITCHEN light on", "light.k1", "KITCHEN light"),
        ("Die Lampe in der Küche", "light.k1", "küchenlampe"),
        ("Unlock lock.007", "lock.007", "lock.007"),
        ("The front door, lock.007", "lock.007", "front door"),
        ("The lamp", "light.k3", "upstairs hall lamp"),  # the other alias is ambiguous
        ("The lamp", "light.k2", "light.k2"),
        ("Plain", "plain", "plain"),
    ],
)
def test_training_teaches_the_name_that_was_said_or_the_nearest(said, value, name):
    assert with_names([Call("on", {"device": [value]})], asked(said)) == [
        Call("on", {"device": [name]})
    ]


def test_snapping_ignores_the_order_of_words_and_keeps_what_is_a_name():
    calls = [Call("on", {"device": ["light in the kitchen", "hall lamp", "lamp"], "other": "x"})]
    moved = ["Kitchen Light", "Upstairs Hall Lamp", "lamp"]
    assert snapped(calls, asked("")) == [Call("on", {"device": moved, "other": "x"})]
    assert nearest(Catalog(ENTRIES), "door FRONT")[0] == ("lock.007", "Front door", 0)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(-2, 2)), max_size=8))
def test_the_best_cut_gains_as_much_as_any(pairs):
    def gain(cut):
        return sum(each for score, each in pairs if cut is not None and score > cut)

    cut = best_cut([score for score, _ in pairs], [each for _, each in pairs])
    assert gain(cut) == max(map(gain, range(6))) and (cut is None) == (gain(cut) == 0)


@pytest.mark.parametrize(
    ("text", "argument", "values"),
    [
        ("id,name\n1001.0,Mug\n1002.0,Pot\nTotal,\n", "product", ["1001", "1002"]),
        ("id;name\n1001,0;Mug\n7;Total\n", "product", ["1001", "7"]),
        ("id,name\n1.0,Mug\n1.5,Pot\n", "product", ["1.0", "1.5"]),
        ("value\n1.0\n2.0\n", "version", ["1.0", "2.0"]),
        ("brand\nShell\nTotal\n", "brand", ["Shell", "Total"]),
    ],
)
def test_a_spreadsheets_ids_and_total_row(tmp_path, text, argument, values):
    (tmp_path / "c.csv").write_text(text)
    found = read_catalog(str(tmp_path / "c.csv"), argument)
    assert list(dict.fromkeys(value for value, _ in found.names())) == values


def test_a_bare_name_finds_its_argument_at_any_depth(caplog):
    step = {"properties": {"device": {"type": "string"}, "then": {"$ref": "#/$defs/step"}}}
    steps = {"type": "array", "items": {"$ref": "#/$defs/step"}}
    scene = example(tools=[tool("scene", {"steps": steps}, **{"$defs": {"step": step}})])
    scene = replace(scene, catalogs={"device": Catalog(ENTRIES)})
    (call,) = with_ids([Call("scene", {"steps": [{"then": {"device": "front door"}}]})], scene)
    assert call.arguments == {"steps": [{"then": {"device": "lock.007"}}]}
    assert list(map(str, declared_places_in(scene.schemas, scene.catalogs))) == [
        "scene.steps.device",
        "scene.steps.then.device",
    ]
    check_names([], [scene])
    assert not caplog.text


def test_a_bare_name_at_a_tools_top_does_not_reach_inside_it():
    named = {"name": {"type": "string"}}
    tools = [
        tool("lamp", named | {"effect": {"properties": named}}),
        tool("door", {"to": {"properties": named}}),
    ]
    call = Call("lamp", {"name": "Front door", "effect": {"name": "blink"}})
    found = with_catalogs(example(call, tools=tools), {"name": Catalog(ENTRIES)})
    assert found.calls[0].arguments == {"name": "lock.007", "effect": {"name": "blink"}}
    assert [*found.catalogs] == ["lamp.name", "door.to.name"]
