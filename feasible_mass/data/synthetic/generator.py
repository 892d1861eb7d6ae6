"""Draws the corpus's splits. The test splits share no tool and no phrasing with `train`."""

import random
from dataclasses import dataclass
from itertools import cycle, islice

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example
from feasible_mass.data.synthetic import assistant
from feasible_mass.data.synthetic.tool_specs import ToolSpec, read_specs, read_yaml

PREFIX = "synthetic:"
SEED = 0
DISTRACTOR_COUNTS = (0, 1, 1, 2)


@dataclass(frozen=True)
class Split:
    side: str  # whose tools and phrasings
    size: int
    call_counts: tuple[int, ...]  # drawn evenly


# Each test split is of one kind, because call rules are set for a whole file.
SPLITS = {
    "train": Split("train", 2400, (0, 1, 1, 1, 1, 1, 1, 1, 2, 2)),
    "test": Split("test", 60, (1,)),
    "test-parallel": Split("test", 78, (2,)),
    "test-auto": Split("test", 78, (0, 1)),
}


def generate(name: str) -> list[Example]:
    if name in assistant.SIZES:
        return assistant.generate(name, PREFIX)
    if name not in SPLITS:
        known = ", ".join(PREFIX + split for split in (*assistant.SIZES, *SPLITS))
        raise InputError(f"{PREFIX}{name} is not a split of the corpus. Choose from {known}.")
    split, rng = SPLITS[name], random.Random(f"{SEED}/{name}")
    tools = read_specs(f"{split.side}_tools")
    return [
        _example(f"{name}-{number}", tool, tools, split, rng)
        for number, tool in enumerate(islice(cycle(tools), split.size), 1)
    ]


def _example(
    example_id: str, tool: ToolSpec, tools: list[ToolSpec], split: Split, rng: random.Random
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
        offered = [*asked, *rng.sample(distractors, rng.choice(DISTRACTOR_COUNTS))]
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
