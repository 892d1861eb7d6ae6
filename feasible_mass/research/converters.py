"""Converts public data sets to examples.

A converter yields each record's location with its example, or with the reason why it is skipped.
Seal-Tools and ACEBench are read from those benchmarks' own test splits, so a model trained on them
must never be scored on either.
"""

import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from zlib import crc32

import yaml

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.files import read_object
from feasible_mass.core.records import (
    AnswerForm,
    Call,
    Example,
    Function,
    Json,
    Message,
    Tool,
    schemas_of,
)
from feasible_mass.data.answer_forms import NUMBER
from feasible_mass.data.checks import user_texts
from feasible_mass.data.json_records import read_records
from feasible_mass.data.readers.datasets import read_ground_truth
from feasible_mass.data.tools import read_tools
from feasible_mass.research import home_llm, sgd

Converted = Iterator[tuple[str, Example | InputError]]
SPLITS = ("train", "dev", "test")
WITH_SPLITS = ("snips", "clinc", "home-llm", "sgd")

SEAL_FILES = ("dev.jsonl", "test_in_domain.jsonl", "test_out_domain.jsonl")
_SEAL_DISTRACTOR_COUNTS = (0, 0, 1, 2)

_ACE_FILES = (
    "data_normal_atom_*.json",
    "data_normal_similar_api.json",
    "data_normal_single_turn_*.json",
    "data_special_irrelevant.json",
)
_ACE_SPEAKER = re.compile(r"^(user|system): ?", re.MULTILINE)
_ACE_ROLES = {"user": "user", "system": "assistant"}

_GSM_FIELDS = {"reasoning": {"type": "string"}, "answer": {"type": "integer"}}
_GSM_SKETCHES = {"reasoning": '"your steps"', "answer": "the number"}
_GSM_KEY_ORDERS = {
    "reasoning-first": ("reasoning", "answer"),
    "answer-first": ("answer", "reasoning"),
}

_SNIPS_FILES = {"train": "train_{}_full.json", "pool": "train_{}.json", "test": "validate_{}.json"}
_SNIPS_DEV_ONE_IN = 40
_SNIPS_INSTRUCTION = (
    "Copy each value from the request word for word, and leave out what it does not state."
)

_CLINC_PARTS = {"train": "oos_train", "dev": "oos_val", "test": "oos_test"}
_CLINC_PER_INTENT = 20  # of 100
# The 250 out-of-scope requests vary most, and a run of under an epoch would miss many of them.
_CLINC_OUT_OF_SCOPE_COPIES = 4
# SNIPS's tools serve some of these requests.
_NEAR_SNIPS = {
    *("weather", "play_music", "next_song", "what_song", "update_playlist", "meal_suggestion"),
    *("restaurant_reservation", "restaurant_reviews", "restaurant_suggestion", "how_busy"),
    *("accept_reservations", "cancel_reservation", "confirm_reservation"),
}


def seal_tools(folder: Path) -> Converted:
    """Unquotes numbers, and adds up to two distractor tools from the same field. Skips chained
    calls, and strings that the query does not state.
    """
    tools = {tool["api_name"]: tool for _, tool in read_records(folder / "tool.jsonl")}
    fields = defaultdict(list)
    for name, tool in tools.items():
        fields[tool["field"]].append(name)
    for split in SEAL_FILES:
        for source, record in read_records(folder / split):
            rng = random.Random(record["id"])
            names = list(dict.fromkeys(call["api"] for call in record["calling"]))
            others = [name for name in fields[tools[names[0]]["field"]] if name not in names]
            names += rng.sample(others, min(len(others), rng.choice(_SEAL_DISTRACTOR_COUNTS)))
            rng.shuffle(names)
            try:
                offered = read_tools([_seal_function(tools[name]) for name in names])
                calls = [_seal_call(c, tools[c["api"]], record["query"]) for c in record["calling"]]
            except InputError as reason:
                yield source, reason
            else:
                messages = [Message(role="user", content=record["query"])]
                yield source, Example(record["id"], messages, offered, calls, source=source)


def _seal_function(tool: Json) -> Json:
    properties = {
        name: {"type": parameter["type"], "description": parameter["description"]}
        for name, parameter in tool["parameters"].items()
    }
    return {
        "name": tool["api_name"],
        "description": tool["api_description"],
        "parameters": {"type": "object", "properties": properties, "required": tool["required"]},
    }


def _seal_call(call: Json, tool: Json, query: str) -> Call:
    arguments = {}
    for name, value in call["parameters"].items():
        if isinstance(value, str) and value.startswith("API_call_"):
            raise InputError("a call needs the result of another")
        arguments[name] = value = _seal_value(value, tool["parameters"].get(name, {}).get("type"))
        if isinstance(value, str) and value.casefold() not in query.casefold():
            raise InputError("a string is not in the query, and would teach the model to invent")
    return Call(call["api"], arguments)


def _seal_value(value: Any, declared: str | None) -> Any:
    """Return the value in its declared type. The set often quotes numbers: "63" for an int."""
    if isinstance(value, str) and declared in ("int", "float"):
        with suppress(ValueError):
            return strict_json.loads(value)
    return value


def acebench(folder: Path) -> Converted:
    """Reads the English single-turn files. Dialogues become turns, and `time` a system message."""
    paths = sorted(path for pattern in _ACE_FILES for path in folder.glob(pattern))
    if not paths:
        raise InputError(f"{folder}: no ACEBench files here. Give its folder `data_all/data_en`.")
    for path in paths:
        ground_truth = read_ground_truth(path)
        if not ground_truth:
            raise InputError(
                f"{path}: its answers are missing. Put them in `possible_answer` next to it."
            )
        for source, record in read_records(path):
            try:
                yield source, _ace_example(record, ground_truth[record["id"]], source)
            except InputError as reason:
                yield source, reason


def _ace_example(record: Json, answer: Any, source: str) -> Example:
    tools = read_tools([_ace_function(tool) for tool in record["function"]])
    messages = _ace_dialogue(record["question"])
    if time := record.get("time"):
        messages.insert(0, {"role": "system", "content": time})
    if isinstance(answer, str):
        return Example(record["id"], messages, tools, [], text=answer, source=source)
    if isinstance(answer, list):  # several right answers
        answer = answer[0]
    offered = schemas_of(tools)
    calls = [  # a repeated call is keyed name_1, name_2
        Call(key if key in offered else re.sub(r"_\d+$", "", key), arguments)
        for key, arguments in answer.items()
    ]
    return Example(record["id"], messages, tools, calls, source=source)


def _ace_function(tool: Json) -> Json:
    return {
        "name": tool["name"],
        "description": tool["description"],
        "parameters": tool.get("parameters", tool.get("arguments")),
    }


def _ace_dialogue(question: str) -> list[Message]:
    before, *parts = _ACE_SPEAKER.split(question)
    turns = [("user", before), *zip(parts[::2], parts[1::2], strict=True)]
    return [
        {"role": _ACE_ROLES[who], "content": text.strip()} for who, text in turns if text.strip()
    ]


def gsm8k(path: Path, layout: str) -> Converted:
    """Asks for a plain answer, or for JSON in one of two key orders. An example has the same id in
    every layout, so that `--limit` draws the same ones.
    """
    for number, (source, record) in enumerate(read_records(path), 1):
        steps, _, result = record["answer"].rpartition("####")
        reasoning = re.sub(r"<<.*?>>", "", steps).strip()  # a calculator's notes
        answer = int(result.replace(",", ""))
        request, text = "Solve this step by step.", f"{reasoning}\nThe answer is {answer}."
        form = AnswerForm(answer_pattern=NUMBER.pattern)
        if keys := _GSM_KEY_ORDERS.get(layout):
            sketch = ", ".join(f'"{key}": {_GSM_SKETCHES[key]}' for key in keys)
            request += f" Reply with JSON alone, in this form: {{{sketch}}}"
            values = {"reasoning": reasoning, "answer": answer}
            text = strict_json.dumps({key: values[key] for key in keys})
            properties = {key: _GSM_FIELDS[key] for key in keys}
            schema = {"type": "object", "properties": properties, "required": list(keys)}
            form = AnswerForm(schema | {"additionalProperties": False}, answer_field="answer")
        messages = [Message(role="user", content=f"{record['question'].strip()}\n\n{request}")]
        yield source, Example(f"gsm8k-{path.stem}-{number}", messages, [], [], text, form=form)


@cache
def snips_tools() -> list[Tool]:
    intents = yaml.safe_load((files(__package__) / "snips_tools.yaml").read_bytes())
    tools = []
    for name, intent in intents.items():
        slots = {key: {"type": "string", "description": s} for key, s in intent["slots"].items()}
        about = f"{intent['about']} {_SNIPS_INSTRUCTION}"
        schema = {"type": "object", "properties": slots}
        function = Function(name=name, description=about, parameters=schema)
        tools.append(Tool(type="function", function=function))
    return tools


def snips(folder: Path, split: str) -> Converted:
    """An intent becomes a tool, and a slot an optional string argument.

    `test` is the `validate_*` files. The training files are divided into `train` and `dev` by a
    hash of the request, so that equal requests stay together.
    """
    tested = list(_snips_examples(folder, "test"))
    if split == "test":
        yield from ((example.source, example) for example, _ in tested)
        return
    test_requests = {user_texts(example)[0] for example, _ in tested}
    for example, repeats_a_slot in _snips_examples(folder, "train"):
        if (crc32(user_texts(example)[0].encode()) % _SNIPS_DEV_ONE_IN == 0) != (split == "dev"):
            continue
        if repeats_a_slot:
            yield example.source, InputError("a slot has two values")
        elif user_texts(example)[0] in test_requests:
            yield example.source, InputError("the request is also in the test files")
        else:
            yield example.source, example


def snips_seeds(folder: Path, per_tool: int, seed: int) -> Converted:
    """Draws from the makers' few-shot pools. With one `seed`, a larger draw holds a smaller one.

    The arguments lose their descriptions, since those quote other requests.
    """
    tested = {user_texts(example)[0] for example, _ in _snips_examples(folder, "test")}
    pools: dict[str, dict[str, Example]] = defaultdict(dict)
    for example, repeats_a_slot in _snips_examples(folder, "pool"):
        if not repeats_a_slot and (request := user_texts(example)[0]) not in tested:
            pools[example.calls[0].name].setdefault(request, example)
    tools = deepcopy(snips_tools())
    for schema in schemas_of(tools).values():
        schema["properties"] = {key: {"type": "string"} for key in schema["properties"]}
    for intent, pool in pools.items():
        if len(pool) < per_tool:
            raise InputError(f"{intent}'s pool has only {len(pool)} requests. Lower --per_tool.")
        drawn = random.Random(f"{intent}/{seed}").sample(list(pool.values()), len(pool))
        yield from ((each.source, replace(each, tools=tools)) for each in drawn[:per_tool])


def _snips_examples(folder: Path, side: str) -> Iterator[tuple[Example, bool]]:
    """Yield each example, and whether it repeats a slot. No test request does."""
    for intent in (tool["function"]["name"] for tool in snips_tools()):
        if not (path := folder / intent / _SNIPS_FILES[side].format(intent)).is_file():
            raise InputError(f"{path} is missing. Name the folder 2017-06-custom-intent-engines.")
        # One file writes an emoji as two encoded surrogates, which UTF-16 joins again.
        text = path.read_bytes().decode("utf-8", "surrogatepass").encode("utf-16", "surrogatepass")
        for number, row in enumerate(json.loads(text)[intent], 1):
            slots = [(p["entity"], p["text"].strip()) for p in row["data"] if "entity" in p]
            request = "".join(part["text"] for part in row["data"]).strip()
            example = Example(
                f"snips-{side}-{intent}-{number}",
                [{"role": "user", "content": request}],
                snips_tools(),
                [Call(intent, dict(slots))],
                source=f"{path}, request {number}",
            )
            yield example, len(dict(slots)) < len(slots)


def clinc(path: Path, split: str) -> Converted:
    """Out-of-scope requests, which offer SNIPS's tools and call none. `train` repeats them, and
    adds requests from each intent that SNIPS's tools do not serve.
    """
    path = path / "data_oos_plus.json" if path.is_dir() else path
    parts = read_object(path)
    tested = {request.casefold() for request, _ in parts[_CLINC_PARTS["test"]]}
    for part, number, request, suffix in _clinc_requests(parts, split):
        source, messages = f"{path}, {part} {number}", [Message(role="user", content=request)]
        if split != "test" and request.casefold() in tested:
            yield source, InputError("the request is also in the test split")
        else:
            name = f"clinc-{part}-{number}{suffix}"
            yield source, Example(name, messages, snips_tools(), [], "I cannot do that.")


def _clinc_requests(
    parts: dict[str, list[tuple[str, str]]], split: str
) -> Iterator[tuple[str, int, str, str]]:
    """Yield (part, number within it, request, id suffix of a copy)."""
    for copy in range(1, (_CLINC_OUT_OF_SCOPE_COPIES if split == "train" else 1) + 1):
        for number, (request, _) in enumerate(parts[_CLINC_PARTS[split]], 1):
            yield _CLINC_PARTS[split], number, request, f"-copy{copy}" if copy > 1 else ""
    if split == "train":
        taken = Counter[str]()
        for number, (request, intent) in enumerate(parts["train"], 1):
            taken[intent] += 1
            if intent not in _NEAR_SNIPS and taken[intent] <= _CLINC_PER_INTENT:
                yield "train", number, request, ""


CONVERTERS: dict[str, Callable[..., Converted]] = {
    "seal-tools": seal_tools,
    "acebench": acebench,
    **{f"gsm8k-{layout}": partial(gsm8k, layout=layout) for layout in ("plain", *_GSM_KEY_ORDERS)},
    "snips": snips,
    "snips-seeds": snips_seeds,
    "clinc": clinc,
    "home-llm": home_llm.convert,
    "sgd": sgd.convert,
}
