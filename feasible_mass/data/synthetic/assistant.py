"""A corpus on one fixed set of tools. Its splits share no phrasing and no text value."""

import random
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

from feasible_mass.core.records import Call, Example
from feasible_mass.data.synthetic.tool_specs import ToolSpec, read_yaml

SIZES = {"assistant-train": 896, "assistant-dev": 179, "assistant-test": 264}
_IN_ROUNDS = {"train": 896, "dev": 112, "test": 168}  # the rest are unserved, the near misses last
_UNSERVED = {"train": 4, "dev": 2, "test": 2}  # in a round, beside one request for each tool
_TRIES = 50  # to draw a request that is new
_DEALT_TO = ("train", "train", "test", "train", "train", "dev", "train", "test", "train", "train")


def generate(name: str, prefix: str) -> list[Example]:
    corpus, side, rng = read_yaml("assistant"), name.rpartition("-")[2], random.Random(name)
    pools = {key: " | ".join(_own(p.split(" | "), side)) for key, p in corpus["values"].items()}
    tools = [
        ToolSpec("assistant", tool, spec | {"ask": _own(spec["ask"], side)}, pools)
        for tool, spec in corpus["tools"].items()
    ]
    offered, frames = [tool.definition() for tool in tools], _own(corpus["frames"], side)
    later = [*corpus["more_unserved"].get(side, ()), *corpus["near_misses"].get(side, ())]
    unserved: Iterator[str] = cycle([*_own(corpus["unserved"], side), *later])
    rounds = list(islice(cycle([*tools, *[None] * _UNSERVED[side]]), _IN_ROUNDS[side]))
    examples, seen = [], set()
    for number, tool in enumerate(rounds + [None] * (SIZES[name] - len(rounds)), 1):
        for _ in range(_TRIES):
            values, words = tool.draw(rng) if tool else ({}, next(unserved))
            request = rng.choice(frames).format(words)
            if request not in seen and values.get("source", 0) != values.get("target"):
                break
        seen.add(request)
        examples.append(
            Example(
                id=f"{name}-{number}",
                messages=[{"role": "user", "content": request[0].upper() + request[1:]}],
                tools=offered,
                calls=[Call(tool.name, values)] if tool else [],
                text="" if tool else corpus["refusal"],
                source=f"{prefix}{name}-{number}",
            )
        )
    return examples


def _own(entries: list[Any], side: str) -> list[Any]:
    return [entry for entry, owner in zip(entries, cycle(_DEALT_TO)) if owner == side]
