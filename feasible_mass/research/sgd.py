"""Converts two services of the Schema-Guided Dialogue set (Rastogi et al., 2020).

An intent becomes a tool, with numbers and booleans as such. A system turn that calls a service
becomes a call, its result and a reply. A search returns its count and its first few hits: three, or
as many as the dialogue goes on to offer. A result leaves out the values that its call has.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Function, Json, Message, Tool
from feasible_mass.data.messages import assistant_turn

SERVICES = ("Hotels_2", "Services_1")
_HITS = 3
_DEV_ONE_IN = 12
_NOT_TEXT = {
    "number_of_adults": "integer",
    "total_price": "integer",
    "rating": "number",
    "average_rating": "number",
    "has_laundry_service": "boolean",
    "is_unisex": "boolean",
}


class Turn(NamedTuple):
    example: Example
    acts: list[Json]  # the set's own labels of a reply. A call has none


def convert(folder: Path, split: str) -> Iterator[tuple[str, Example]]:
    return ((turn.example.source, turn.example) for turn in turns(folder, split))


def turns(folder: Path, split: str) -> Iterator[Turn]:
    """`dev` is a twelfth of the training dialogues. The set's own `dev` has other services."""
    side = folder / ("test" if split == "test" else "train")
    if not (side / "schema.json").is_file():
        raise InputError(f"{side}/schema.json is missing. Name the repository's own folder.")
    tools = _tools(json.loads((side / "schema.json").read_bytes()))
    for path in sorted(side.glob("dialogues_*.json")):
        for dialogue in json.loads(path.read_bytes()):
            name, (service, *others) = dialogue["dialogue_id"], dialogue["services"]
            is_dev = split != "test" and crc32(name.encode()) % _DEV_ONE_IN == 0
            if service in SERVICES and not others and is_dev == (split == "dev"):
                yield from _turns(dialogue, tools, f"sgd-{side.name}-{name}", f"{path}, {name}")


def _tools(services: list[Json]) -> list[Tool]:
    tools = []
    for service in (each for each in services if each["service_name"] in SERVICES):
        about = {slot["name"]: slot["description"] for slot in service["slots"]}
        for intent in service["intents"]:
            slots = {
                slot: _schema(slot, about[slot])
                for slot in (*intent["required_slots"], *intent["optional_slots"])
            }
            schema = {"type": "object", "properties": slots, "required": intent["required_slots"]}
            own = Function(
                name=intent["name"], description=intent["description"], parameters=schema
            )
            tools.append(Tool(type="function", function=own))
    return tools


def _schema(slot: str, description: str) -> Json:
    schema = {"type": _NOT_TEXT.get(slot, "string"), "description": description}
    return schema | {"format": "date"} if slot.endswith("_date") else schema


def _turns(dialogue: Json, tools: list[Tool], name: str, source: str) -> Iterator[Turn]:
    messages: list[Message] = []

    def turn(calls: list[Call], text: str, acts: list[Json]) -> Turn:
        own_id = f"{name}#{1 + sum(each['role'] == 'assistant' for each in messages)}"
        example = Example(own_id, [*messages], tools, calls, text, group=name, source=source)
        messages.append(assistant_turn(calls, text))
        return Turn(example, acts)

    for at, each in enumerate(dialogue["turns"]):
        frame, text = each["frames"][0], each["utterance"].strip()
        if each["speaker"] == "USER":
            messages.append({"role": "user", "content": text})
            continue
        if call := frame.get("service_call"):
            yield turn([Call(call["method"], _typed(call["parameters"]))], "", [])
            result = _result(frame, dialogue["turns"][at:])
            messages.append({"role": "tool", "content": strict_json.dumps(result)})
        yield turn([], text, frame["actions"])


def _result(frame: Json, turns_from_here: list[Json]) -> Json:
    hits, asked = frame["service_results"], frame["service_call"]["parameters"].items()
    needed = _HITS
    for later in (each["frames"][0] for each in turns_from_here):
        if "service_call" in later and later is not frame:
            break
        offers = (act for act in later["actions"] if act["act"] == "OFFER")
        offered = {act["slot"]: act["canonical_values"][0] for act in offers}
        fitting = (n for n, hit in enumerate(hits, 1) if offered.items() <= hit.items())
        needed = max(needed, next(fitting, 0))
    shown = [_typed({k: v for k, v in hit.items() if (k, v) not in asked}) for hit in hits[:needed]]
    return {"count": len(hits), "results": shown}


def _typed(values: dict[str, str]) -> Json:
    return {k: json.loads(text.lower()) if k in _NOT_TEXT else text for k, text in values.items()}
