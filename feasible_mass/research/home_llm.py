"""Generates requests to a home of several hundred devices, from home-llm's names and templates.

The splits share no device and no template. Each row carries its home as a catalogue. A request
names its device exactly, reworded or in part, and in `dev` and `test` every fifth device is absent.
"""

import csv
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import yaml

from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Function, Json, Tool
from feasible_mass.grammar.grounding.names import with_catalogs, with_nearest_names

_TOOLS = {  # name: (description, the home-llm services that it replaces)
    "turn_on": ("Turn a device on, or set a light's brightness or colour.", "turn_on"),
    "turn_off": ("Turn a device off.", "turn_off"),
    "toggle": ("Switch a device to its other state.", "toggle"),
    "open": ("Open blinds or a garage door.", "open_cover"),
    "close": ("Close blinds or a garage door.", "close_cover"),
    "lock": ("Lock a lock.", "lock"),
    "unlock": ("Unlock a lock.", "unlock"),
    "start": ("Start a vacuum, or playback.", "start media_play"),
    "pause": ("Pause a vacuum, or playback.", "pause media_pause"),
    "stop": ("Stop a device, or cancel a timer.", "stop stop_cover media_stop cancel"),
    "increase": ("Raise a fan's speed, or the volume.", "increase_speed volume_up"),
    "decrease": ("Lower a fan's speed, or the volume.", "decrease_speed volume_down"),
    "dock": ("Send a vacuum back to its base.", "return_to_base"),
    "get_status": ("Answer a question about a device's state.", "status"),
}
_COLOURS = ["red", "green", "blue", "yellow", "orange", "purple", "pink", "white"]
_SIZES = {"train": 1400, "dev": 150, "test": 250}
_ABSENT_EVERY, _RETRIEVED_EVERY, _ROWS_A_HOME = 5, 4, 100
_STATUS_SHARE, _DEVICES_ABSENT = 0.12, 0.15

_STYLES = {"exact": 4, "reworded": 3, "partial": 3}  # with their weights
_SYNONYMS = {
    **{"light": "lamp", "lights": "lamps", "lighting": "lights", "blinds": "shades"},
    **{"bathroom": "washroom", "hallway": "corridor", "basement": "cellar", "attic": "loft"},
    **{"tv": "television", "vacuum": "hoover", "master": "primary", "kids": "children's"},
    **{"outdoor": "outside", "back": "rear", "fan": "ventilator", "lock": "deadbolt"},
}
_THINGS = {
    *("light", "lights", "lighting", "lamp", "fan", "blinds"),
    *("lock", "switch", "tv", "speaker", "vacuum"),
}
_SAME = {said: word for word, said in _SYNONYMS.items() if said != "lights"}
_SAME |= dict.fromkeys(("lights", "lighting", "lamp", "lamps"), "light")


class _Template(NamedTuple):
    kind: str
    tool: str
    phrase: str


@dataclass(frozen=True)
class Device:
    id: str
    name: str

    @property
    def kind(self) -> str:
        return self.id.partition(".")[0]


@dataclass(frozen=True)
class Home:
    devices: list[Device]

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog({"value": each.id, "aliases": [each.name]} for each in self.devices)

    def meant_by(self, said: str) -> set[str]:
        """Return the ids whose names have exactly these words, or failing that, include them."""
        words = _meaning(said)
        equal = {id_ for id_, own in self._meanings if own == words}
        return equal or {id_ for id_, own in self._meanings if own > words}

    @cached_property
    def _meanings(self) -> list[tuple[str, frozenset[str]]]:
        return [(each.id, _meaning(each.name)) for each in self.devices]


def tools() -> list[Tool]:
    def tool(name: str, about: str) -> Tool:
        properties: Json = {"device": {"type": "string", "description": "The device's name."}}
        if name == "turn_on":
            properties["brightness"] = {"type": "integer", "minimum": 0, "maximum": 100}
            properties["color"] = {"enum": _COLOURS}
        parameters = {"type": "object", "properties": properties, "required": ["device"]}
        return {
            "type": "function",
            "function": Function(name=name, description=about, parameters=parameters),
        }

    return [tool(name, about) for name, (about, _) in _TOOLS.items()]


def convert(folder: Path, split: str) -> Iterator[tuple[str, Example | InputError]]:
    rng, offered = random.Random(split), tools()
    devices, templates = _devices(folder), _templates(folder)[split]
    for number in range(_SIZES[split]):
        if not number or (split == "train" and not number % _ROWS_A_HOME):
            home, asked, lacking = _home(devices, split, rng)
        is_absent = split != "train" and not number % _ABSENT_EVERY
        style = rng.choices(list(_STYLES), list(_STYLES.values()))[0]
        template, device, said = _request(
            templates, lacking if is_absent else asked, home, style, rng
        )
        values = {"brightness": rng.randrange(5, 101, 5), "color": rng.choice(_COLOURS)}
        arguments = {"device": said if is_absent else device.id} | {
            key: value for key, value in values.items() if f"<{key}>" in template.phrase
        }
        text = template.phrase
        for key, value in (values | {"device_name": said}).items():
            text = text.replace(f"<{key}>", str(value))
        example = Example(
            f"home-{split}-{number + 1}-{'absent' if is_absent else style}",
            [{"role": "user", "content": text}],
            offered,
            [Call(template.tool, arguments)],
            group=template.phrase,
            synthetic=True,
        )
        example = with_catalogs(example, {"device": home.catalog})
        # Some rows list the nearest names, so that the retrieval baseline is trained too.
        shows_a_list = split == "train" and not number % _RETRIEVED_EVERY
        yield example.id, with_nearest_names(example) if shows_a_list else example


def _request(
    templates: list[_Template], devices: list[Device], home: Home, style: str, rng: random.Random
) -> tuple[_Template, Device, str]:
    """Draw until the name identifies only its device, or matches nothing if that is absent."""
    asks_status = rng.random() < _STATUS_SHARE
    templates = [each for each in templates if (each.tool == "get_status") == asks_status]
    for _ in range(10_000):
        template = rng.choice(templates)
        if fitting := [each for each in devices if each.kind == template.kind]:
            said = _said_as((device := rng.choice(fitting)).name, style, rng)
            if said and home.meant_by(said) == ({device.id} if device in home.devices else set()):
                return template, device, said
    raise ValueError("too few devices")


def _home(
    devices: dict[str, list[Device]], split: str, rng: random.Random
) -> tuple[Home, list[Device], list[Device]]:
    """Return a home, the devices in it that may be requested, and devices that it lacks."""
    own = rng.sample(devices[split], len(devices[split]))
    if split == "train":
        own = own[: len(own) // 3] + _recombined(own, rng)
        return Home(own), own, []
    lacking, asked = own[: (cut := round(_DEVICES_ABSENT * len(own)))], own[cut:]
    lacking = [each for each in lacking if each.id not in {other.id for other in asked}]
    others = devices["train"] if split == "dev" else []  # so that it is as large as the test's
    return Home(asked + others), asked, lacking


def _devices(folder: Path) -> dict[str, list[Device]]:
    """Divide the devices by a hash of the words of their first name."""
    splits: dict[str, list[Device]] = {split: [] for split in _SIZES}
    split_of: dict[object, str] = {}
    for row in _rows(folder / "pile_of_device_names.csv"):
        device = Device(row["device_name"].strip(), " ".join(row["description"].split()))
        share = crc32(" ".join(sorted(words := _meaning(device.name))).encode()) % 20
        split = "test" if share < 10 else "dev" if share < 13 else "train"
        if split_of.setdefault(device.id, split) == split and words:
            splits[split].append(device)
    return splits


def _templates(folder: Path) -> dict[str, list[_Template]]:
    """Divide each tool's single-device templates: a quarter for `test`, an eighth for `dev`."""
    tool_of = {service: tool for tool, (_, own) in _TOOLS.items() for service in own.split()}
    by_tool: dict[str, dict[str, list[_Template]]] = {}
    for name in ("pile_of_templated_actions.csv", "pile_of_status_requests.csv"):
        for row in _rows(folder / name):
            phrase = row["phrase"].strip().strip('"')
            slots = set(re.findall(r"<(\w+)>", phrase)) - {"brightness", "color"}
            if slots == {"device_name"} and (tool := tool_of.get(row.get("service", "status"))):
                words = _wording(phrase)
                by_tool.setdefault(tool, {}).setdefault(words, []).append(
                    _Template(row["device_type"], tool, phrase)
                )
    splits: dict[str, list[_Template]] = {split: [] for split in _SIZES}
    for alike in by_tool.values():
        for rank, words in enumerate(sorted(alike, key=lambda words: crc32(words.encode()))):
            splits["test" if rank % 4 == 0 else "dev" if rank % 8 == 3 else "train"] += alike[words]
    held_out = {_wording(each.phrase) for each in splits["test"] + splits["dev"]}
    splits["train"] += [each for each in _written() if _wording(each.phrase) not in held_out]
    return splits


def _written() -> Iterator[_Template]:
    """Yield model-written templates. home-llm's two or three per tool are too few to train on."""
    written = yaml.safe_load((files(__package__) / "home_phrasings.yaml").read_bytes())
    for tool, by_kinds in written.items():
        for kinds, phrases in by_kinds.items():
            for at, phrase in enumerate(phrases):
                kind = kinds.split()[at % len(kinds.split())]
                yield _Template(kind, tool, phrase.replace("X", "<device_name>"))


def _wording(phrase: str) -> str:
    return " ".join(re.findall(r"\w+", phrase.lower().replace("the ", "")))


def _rows(path: Path) -> list[dict[str, str]]:
    if not path.is_file():
        raise InputError(f"{path} is missing. Name the folder data/piles/english.")
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def _meaning(name: str) -> frozenset[str]:
    words = re.findall(r"[\w']+", name.lower())
    return frozenset(_SAME.get(word, word) for word in words) - {"in", "the"}


def _said_as(name: str, style: str, rng: random.Random) -> str | None:
    """Return the name in that style, or None if it has no such form."""
    words = name.lower().split()
    if style == "exact":
        forms = [words]
    elif style == "partial":
        forms = [words[:at] + words[at + 1 :] for at in range(len(words)) if len(words) > 2]
    else:
        swapped = (at for at, word in enumerate(words) if word in _SYNONYMS)
        forms = [[*words[:at], _SYNONYMS[words[at]], *words[at + 1 :]] for at in swapped]
        if words[-1] in _THINGS and len(words) > 1:
            forms.append([words[-1], "in", "the", *words[:-1]])
    return " ".join(rng.choice(forms)) if forms else None


def _recombined(devices: list[Device], rng: random.Random) -> list[Device]:
    """Return new devices, each with the first word of one name and the rest of another. A model
    that sees the same names in every home memorises them.
    """
    made: dict[frozenset[str], Device] = {}
    for device in devices:
        other = rng.choice([each for each in devices if each.kind == device.kind])
        words = [other.name.split()[0], *device.name.split()[1:]]
        if len({word.lower() for word in words}) == len(words) > 1:
            name, number = " ".join(words), f"{len(made)}_{rng.randrange(1000)}"
            made[_meaning(name)] = Device(f"{device.kind}.n{number}", name)
    return list(made.values())
