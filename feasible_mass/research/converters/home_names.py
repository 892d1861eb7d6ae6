"""Homes of devices, and the ways in which a request names one."""

import random
import re
from dataclasses import dataclass
from functools import cached_property

from feasible_mass.core.catalog import Catalog

STYLES = {"exact": 4, "reworded": 3, "partial": 3}  # with their weights
_SYNONYMS = {
    **{"light": "lamp", "lights": "lamps", "lighting": "lights", "blinds": "shades"},
    **{"bathroom": "washroom", "hallway": "corridor", "basement": "cellar", "attic": "loft"},
    **{"tv": "television", "vacuum": "hoover", "master": "primary", "kids": "children's"},
    **{"outdoor": "outside", "back": "rear", "fan": "ventilator", "lock": "deadbolt"},
}
_THINGS = {
    "light",
    "lights",
    "lighting",
    "lamp",
    "fan",
    "blinds",
    "lock",
    "switch",
    "tv",
    "speaker",
    "vacuum",
}
_SAME = {said: word for word, said in _SYNONYMS.items() if said != "lights"}
_SAME |= dict.fromkeys(("lights", "lighting", "lamp", "lamps"), "light")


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
        """Return the ids that a person could mean: those with just these words, or else more."""
        words = meaning(said)
        equal = {id_ for id_, own in self._meanings if own == words}
        return equal or {id_ for id_, own in self._meanings if own > words}

    @cached_property
    def _meanings(self) -> list[tuple[str, frozenset[str]]]:
        return [(each.id, meaning(each.name)) for each in self.devices]


def meaning(name: str) -> frozenset[str]:
    words = re.findall(r"[\w']+", name.lower())
    return frozenset(_SAME.get(word, word) for word in words) - {"in", "the"}


def said_as(name: str, style: str, draw: random.Random) -> str | None:
    """Return the name in that style, or None if it has no such form."""
    words = name.lower().split()
    if style == "exact":
        forms = [words]
    elif style == "partial":
        forms = [words[:at] + words[at + 1 :] for at in range(len(words))] * (len(words) > 2)
    else:
        swapped = (at for at, word in enumerate(words) if word in _SYNONYMS)
        forms = [[*words[:at], _SYNONYMS[words[at]], *words[at + 1 :]] for at in swapped]
        forms += [[words[-1], "in", "the", *words[:-1]]] * (words[-1] in _THINGS and len(words) > 1)
    return " ".join(draw.choice(forms)) if forms else None


def recombined(devices: list[Device], draw: random.Random) -> list[Device]:
    """Return as many new devices, each with one's first word and the rest of another's name. A
    model that sees the same names in every home learns them by heart."""
    made: dict[frozenset[str], Device] = {}
    for device in devices:
        other = draw.choice([each for each in devices if each.kind == device.kind])
        words = [other.name.split()[0], *device.name.split()[1:]]
        if len({word.lower() for word in words}) == len(words) > 1:
            name, number = " ".join(words), f"{len(made)}_{draw.randrange(1000)}"
            made[meaning(name)] = Device(f"{device.kind}.n{number}", name)
    return list(made.values())
