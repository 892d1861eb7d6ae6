"""ACEBench's English single-turn files as examples."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Json, Message, schemas_of
from feasible_mass.data.bfcl import read_ground_truth
from feasible_mass.data.json_records import read_records
from feasible_mass.data.tools import read_tools

FILES = (
    "data_normal_atom_*.json",
    "data_normal_similar_api.json",
    "data_normal_single_turn_*.json",
    "data_special_irrelevant.json",
)
_SPEAKER = re.compile(r"^(user|system): ?", re.MULTILINE)
_ROLES = {"user": "user", "system": "assistant"}


def convert(folder: Path) -> Iterator[tuple[str, Example | InputError]]:
    """Yield each record's place, with its example or the reason why it has none."""
    paths = sorted(path for pattern in FILES for path in folder.glob(pattern))
    if not paths:
        raise InputError(f"{folder}: no ACEBench files here. Give its folder `data_all/data_en`.")
    for path in paths:
        ground_truth = read_ground_truth(path)
        if not ground_truth:
            raise InputError(f"{path}: its answers are missing from `possible_answer` beside it.")
        for source, record in read_records(path):
            try:
                yield source, _example(record, ground_truth[record["id"]], source)
            except InputError as reason:
                yield source, reason


def _example(record: Json, answer: Any, source: str) -> Example:
    tools = read_tools([_function(tool) for tool in record["function"]])
    messages = _dialogue(record["question"])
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


def _function(tool: Json) -> Json:
    return {
        "name": tool["name"],
        "description": tool["description"],
        "parameters": tool.get("parameters", tool.get("arguments")),
    }


def _dialogue(question: str) -> list[Message]:
    before, *parts = _SPEAKER.split(question)
    turns = [("user", before), *zip(parts[::2], parts[1::2], strict=True)]
    return [{"role": _ROLES[who], "content": text.strip()} for who, text in turns if text.strip()]
