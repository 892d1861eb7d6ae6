"""Requests to a home of several hundred devices, from home-llm's names and templates.

The splits share no device and no template. Each row carries its home as a catalogue.
"""

import csv
import random
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import yaml

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Function, Json, Tool
from feasible_mass.grammar.grounding.names import with_catalogs
from feasible_mass.grammar.grounding.prompts import with_nearest_names
from feasible_mass.research.converters.home_names import (
    STYLES,
    Device,
    Home,
    meaning,
    recombined,
    said_as,
)

_TOOLS = {  # each with its description, and the services of home-llm that it stands for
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


class _Template(NamedTuple):
    kind: str
    tool: str
    phrase: str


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
    draw, offered = random.Random(split), tools()
    devices, templates = _devices(folder), _templates(folder)[split]
    for number in range(_SIZES[split]):
        if not number or (split == "train" and not number % _ROWS_A_HOME):
            home, asked, lacking = _home(devices, split, draw)
        is_absent = split != "train" and not number % _ABSENT_EVERY
        style = draw.choices(list(STYLES), list(STYLES.values()))[0]
        template, device, said = _request(
            templates, lacking if is_absent else asked, home, style, draw
        )
        values = {"brightness": draw.randrange(5, 101, 5), "color": draw.choice(_COLOURS)}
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
        # The adapter also learns to choose from a list, or that control would be no fair one.
        shows_a_list = split == "train" and not number % _RETRIEVED_EVERY
        yield example.id, with_nearest_names(example) if shows_a_list else example


def _request(
    templates: list[_Template], devices: list[Device], home: Home, style: str, draw: random.Random
) -> tuple[_Template, Device, str]:
    """Draw until the name can mean only its device, or nothing if the home lacks that."""
    asks_status = draw.random() < _STATUS_SHARE
    templates = [each for each in templates if (each.tool == "get_status") == asks_status]
    for _ in range(10_000):
        template = draw.choice(templates)
        if fitting := [each for each in devices if each.kind == template.kind]:
            said = said_as((device := draw.choice(fitting)).name, style, draw)
            if said and home.meant_by(said) == ({device.id} if device in home.devices else set()):
                return template, device, said
    raise ValueError("too few devices")


def _home(
    devices: dict[str, list[Device]], split: str, draw: random.Random
) -> tuple[Home, list[Device], list[Device]]:
    """Return a home, those of its devices that are asked for, and devices that it lacks."""
    own = draw.sample(devices[split], len(devices[split]))
    if split == "train":
        own = own[: len(own) // 3] + recombined(own, draw)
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
        share = crc32(" ".join(sorted(words := meaning(device.name))).encode()) % 20
        split = "test" if share < 10 else "dev" if share < 13 else "train"
        if split_of.setdefault(device.id, split) == split and words:
            splits[split].append(device)
    return splits


def _templates(folder: Path) -> dict[str, list[_Template]]:
    """Divide each tool's templates for one device: a quarter to test, and an eighth to develop."""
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
    """home-llm has two or three templates for most tools, too few to learn their verbs from."""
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
