"""SNIPS's requests as examples: an intent is a tool, and a slot is a string argument."""

import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from zlib import crc32

import yaml

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Function, Tool
from feasible_mass.data.checks import user_texts

SPLITS = ("train", "dev", "test")
_DEV_ONE_IN = 40
_HOW = "Copy each value from the request word for word, and leave out what it does not state."


@cache
def tools() -> list[Tool]:
    intents = yaml.safe_load((files(__package__) / "snips_tools.yaml").read_bytes())
    return [_tool(name, intent["about"], intent["slots"]) for name, intent in intents.items()]


def _tool(name: str, about: str, slots: dict[str, str]) -> Tool:
    properties = {slot: {"type": "string", "description": text} for slot, text in slots.items()}
    parameters = {"type": "object", "properties": properties}
    function = Function(name=name, description=f"{about} {_HOW}", parameters=parameters)
    return {"type": "function", "function": function}


def convert(folder: Path, split: str) -> Iterator[tuple[str, Example | InputError]]:
    """Yield one split's examples. `test` is the `validate_*` files. The training files divide into
    `train` and `dev` by a hash of the request, so that equal requests stay together."""
    tested = list(_examples(folder, "test"))
    if split == "test":
        yield from ((example.source, example) for example, _ in tested)
        return
    test_requests = {_folded(example) for example, _ in tested}
    for example, repeats_a_slot in _examples(folder, "train"):
        if (crc32(_folded(example).encode()) % _DEV_ONE_IN == 0) != (split == "dev"):
            continue
        if repeats_a_slot:
            yield example.source, InputError("a slot has two values")
        elif _folded(example) in test_requests:
            yield example.source, InputError("the request is also in the test files")
        else:
            yield example.source, example


def _folded(example: Example) -> str:
    return user_texts(example)[0]


def _examples(folder: Path, side: str) -> Iterator[tuple[Example, bool]]:
    """Yield each example, with whether it repeats a slot. No test request does."""
    for intent in (tool["function"]["name"] for tool in tools()):
        name = f"train_{intent}_full.json" if side == "train" else f"validate_{intent}.json"
        if not (path := folder / intent / name).is_file():
            raise InputError(f"{path} is missing. Name the folder 2017-06-custom-intent-engines.")
        for number, row in enumerate(json.loads(_cesu8(path.read_bytes()))[intent], 1):
            slots = [(p["entity"], p["text"].strip()) for p in row["data"] if "entity" in p]
            request = "".join(part["text"] for part in row["data"]).strip()
            example = Example(
                f"snips-{side}-{intent}-{number}",
                [{"role": "user", "content": request}],
                tools(),
                [Call(intent, dict(slots))],
                source=f"{path}, request {number}",
            )
            yield example, len(dict(slots)) < len(slots)


def _cesu8(raw: bytes) -> str:
    """Decode UTF-8, in which one file writes an emoji as two encoded surrogates."""
    return raw.decode("utf-8", "surrogatepass").encode("utf-16", "surrogatepass").decode("utf-16")
