"""The embedded corpus, `synthetic:NAME`: model-written templates, filled by a seeded generator.

Its requests state every value outright, so its scores say little about real traffic. Published
figures depend on it, so the order of the random draws must not change.

- `assistant-*` use one fixed set of tools. They share no request template or free-text value.
- `dialogue-*` are conversations with those tools, and are kept apart in the same way.
- In `train` and `test*`, each example offers its own tools. The two share no tool or phrasing.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example
from feasible_mass.data.synthetic.dialogues import dialogues
from feasible_mass.data.synthetic.tool_specs import ToolSpec, read_specs, read_yaml

PREFIX = "synthetic:"
_DISTRACTOR_COUNTS = (0, 1, 1, 2)

_ASSISTANT_SIZES = {"assistant-train": 896, "assistant-dev": 179, "assistant-test": 264}
_DIALOGUES = {"dialogue-train": 168, "dialogue-dev": 28, "dialogue-test": 28}
_IN_ROUNDS = {"train": 896, "dev": 112, "test": 168}  # later rows are unserved, near misses last
_UNSERVED = {"train": 4, "dev": 2, "test": 2}  # per round, after one request for each tool
_TRIES = 50  # to draw a new request
_DEALT_TO = ("train", "train", "test", "train", "train", "dev", "train", "test", "train", "train")


@dataclass(frozen=True)
class _Split:
    side: str  # "train" or "test": which tools and phrasings it uses
    size: int
    call_counts: tuple[int, ...]  # drawn evenly


# Each test split is of one kind, because call rules are set for a whole file.
SPLITS = {
    "train": _Split("train", 2400, (0, 1, 1, 1, 1, 1, 1, 1, 2, 2)),
    "test": _Split("test", 60, (1,)),
    "test-parallel": _Split("test", 78, (2,)),
    "test-auto": _Split("test", 78, (0, 1)),
}


def generate(name: str) -> list[Example]:
    if name in _ASSISTANT_SIZES:
        return _assistant_split(name)
    if name in _DIALOGUES:
        side = name.rpartition("-")[2]
        share = partial(_share_of, side=side)
        frames = share(read_yaml("assistant")["frames"])
        return list(dialogues(name, _DIALOGUES[name], _assistant_tools(side), frames, share))
    if name not in SPLITS:
        known = ", ".join(PREFIX + split for split in (*_ASSISTANT_SIZES, *_DIALOGUES, *SPLITS))
        raise InputError(f"{PREFIX}{name} is not a split of the corpus. Choose from {known}.")
    split, rng = SPLITS[name], random.Random(f"0/{name}")
    tools = read_specs(f"{split.side}_tools")
    return [
        _example(f"{name}-{number}", tool, tools, split, rng)
        for number, tool in enumerate(islice(cycle(tools), split.size), 1)
    ]


def _example(
    example_id: str, tool: ToolSpec, tools: list[ToolSpec], split: _Split, rng: random.Random
) -> Example:
    phrasings = read_yaml("phrasings")[split.side]
    siblings = [other for other in tools if other.domain == tool.domain and other != tool]
    strangers = [other for other in tools if other.domain != tool.domain]
    call_count = rng.choice(split.call_counts)

    asked, drawn = [tool], [tool.draw(rng)]
    while len(asked) < call_count:
        other = rng.choice([tool, *siblings])
        values, words = other.draw(rng)
        if (other, values) != (tool, drawn[0][0]):
            asked.append(other)
            drawn.append((values, words))
    request = rng.choice(phrasings["joins"]).join(words for _, words in drawn)
    request = rng.choice(phrasings["frames"]).format(request)

    if call_count:
        calls = [Call(each.name, values) for each, (values, _) in zip(asked, drawn, strict=True)]
        distractors = [other for other in siblings if other not in asked] + [rng.choice(strangers)]
        offered = [*asked, *rng.sample(distractors, rng.choice(_DISTRACTOR_COUNTS))]
    else:
        calls, offered = [], rng.sample(strangers, rng.randint(1, 2))
    definitions = list({each.name: each.definition() for each in offered}.values())
    rng.shuffle(definitions)
    return Example(
        id=example_id,
        messages=[{"role": "user", "content": request[0].upper() + request[1:]}],
        tools=definitions,
        calls=calls,
        text="" if calls else rng.choice(phrasings["refusals"]),
        group=tool.name,
        source=PREFIX + example_id,
    )


def _assistant_tools(side: str) -> list[ToolSpec]:
    corpus = read_yaml("assistant")
    pools = {
        key: " | ".join(_share_of(p.split(" | "), side)) for key, p in corpus["values"].items()
    }
    return [
        ToolSpec("assistant", tool, spec | {"ask": _share_of(spec["ask"], side)}, pools)
        for tool, spec in corpus["tools"].items()
    ]


def _assistant_split(name: str) -> list[Example]:
    corpus, side, rng = read_yaml("assistant"), name.rpartition("-")[2], random.Random(name)
    tools = _assistant_tools(side)
    offered, frames = [tool.definition() for tool in tools], _share_of(corpus["frames"], side)
    later = [*corpus["more_unserved"].get(side, ()), *corpus["near_misses"].get(side, ())]
    unserved: Iterator[str] = cycle([*_share_of(corpus["unserved"], side), *later])
    rounds = list(islice(cycle([*tools, *[None] * _UNSERVED[side]]), _IN_ROUNDS[side]))
    examples, seen = [], set()
    for number, tool in enumerate(rounds + [None] * (_ASSISTANT_SIZES[name] - len(rounds)), 1):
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
                source=f"{PREFIX}{name}-{number}",
            )
        )
    return examples


def _share_of(entries: list[Any], side: str) -> list[Any]:
    """Return the entries that are dealt to one split."""
    return [entry for entry, owner in zip(entries, cycle(_DEALT_TO)) if owner == side]
