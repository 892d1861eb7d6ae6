"""Divides the seeds, and grows each side into its examples."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from math import ceil

from feasible_mass.core.records import Example, SplitName
from feasible_mass.data.checks import reference_problem, user_texts
from feasible_mass.data.conversations import conversations
from feasible_mass.data.findings import Finding
from feasible_mass.data.seeds.dialogues import PLOTS
from feasible_mass.data.seeds.growth import Growth, as_example, is_one_request
from feasible_mass.data.seeds.templates import Mention, Template
from feasible_mass.data.swaps import Swaps
from feasible_mass.data.synthetic.tool_specs import read_yaml

_HELD_OUT = 0.1
_MOST_EXAMPLES = 2800  # by default, so that training takes minutes
_FEWEST_A_TOOL, _MOST_A_TOOL = 250, 400  # enough for tool tokens
_FOR_DEVELOPMENT = 100  # examples that the held-out seeds grow into
_MOST_FROM_A_REPLY = 8  # its wording alone can vary
_MOST_SWAPS = 8  # of a conversation
_FRONTED = 0.1  # of the requests open with a clause, if they have one
_TRIES = 5


def usual_size(tools: int) -> int:
    return min(max(_MOST_EXAMPLES // tools, _FEWEST_A_TOOL), _MOST_A_TOOL)


def usable(examples: list[Example]) -> tuple[list[Example], list[Finding]]:
    """Return the examples that can be seeds, and why the others cannot."""
    seeds, findings = [], []
    for example in examples:
        if example.split == "test":
            reason: str | None = "it is marked for testing"
        elif example.absent:
            reason = "a value is not in its catalogue"
        elif not example.has_reference:
            reason = "it names no tool. Name one, or write none"
        else:
            reason = "it is no request for a tool" if example.form else reference_problem(example)
        if reason:
            findings.append(Finding(example.source, example.id, "skipped", reason))
        else:
            seeds.append(replace(example, text="") if example.calls else example)
    return seeds, findings


def divided(seeds: list[Example], rng: random.Random) -> tuple[list[Example], list[Example]]:
    """Return the seeds to train on, and those for development: the ones that are marked so, or
    else a tenth of each tool's. Seeds that differ only in values or courtesies stay together."""
    if marked := [each for each in seeds if each.split == "dev"]:
        return [each for each in seeds if each.split != "dev"], marked
    groups: dict[str, list[Example]] = defaultdict(list)
    for turns in conversations(seeds):
        groups[_pattern(seeds[turns[0]])] += (seeds[at] for at in turns)
    held, counts, taken = set[str](), Counter(map(_tool, seeds)), Counter[str]()
    for key in rng.sample(list(groups), len(groups)):
        own = Counter(map(_tool, groups[key]))
        room = (round(_HELD_OUT * counts[tool] + 0.01) - taken[tool] - n for tool, n in own.items())
        if min(room) >= 0:
            held.add(key)
            taken += own
    sides: tuple[list[Example], list[Example]] = [], []
    for key, own_seeds in groups.items():
        sides[key in held].extend(own_seeds)
    return sides


def training_rows(
    seeds: list[Example],
    taught: list[list[Example]],
    held: list[Example],
    growth: Growth,
    per_tool: int,
) -> Iterator[list[Example]]:
    """Yield the seeds, a teacher's texts, and what grows from both, each as the turns of one
    conversation. None opens with the words of a `held` seed."""
    own = [[seeds[at] for at in turns] for turns in conversations(seeds)]
    yield from own + taught
    seen = {tuple(user_texts(turns[-1])) for turns in own + taught}
    barred = {_core(_opening(each)) for each in held}

    def is_new(turns: list[Example]) -> bool:
        return tuple(user_texts(turns[-1])) not in seen and _core(_opening(turns[0])) not in barred

    growth.add([Template.of(first) for first, *more in taught if first.calls and not more])
    made = Counter(_tool(turns[-1]) for turns in own + taught)
    for tool, templates in growth.by_tool.items():
        wanted = per_tool if tool else min(per_tool, _MOST_FROM_A_REPLY * len(templates))
        for _ in range(wanted - made[tool]):
            drawn = (_conversation(tool, growth) for _ in range(_TRIES))
            if turns := next(filter(is_new, drawn), []):
                seen.add(tuple(user_texts(turns[-1])))
                yield turns
    long = [turns for turns in own if not is_one_request(turns[-1])]
    swaps = Swaps(long)
    for number in list(range(len(long))) * _MOST_SWAPS:
        if (swapped := swaps.draw(number, growth.rng)) and is_new(swapped):
            seen.add(tuple(user_texts(swapped[-1])))
            yield [replace(each, synthetic=True) for each in swapped]


def development_rows(
    seeds: list[Example], training: list[Example], rng: random.Random
) -> Iterator[list[Example]]:
    """Yield the held-out seeds, and each again with other values, so that there are enough."""
    yield from ([seeds[at] for at in turns] for turns in conversations(seeds))
    trained, seen = {_core(_opening(each)) for each in training}, set(map(_opening, seeds))
    growth = Growth(seeds, {}, rng, None)
    templates = [each for own in growth.by_tool.values() for each in own]
    for template in templates * (ceil(_FOR_DEVELOPMENT / max(len(seeds), 1)) - 1):
        example = as_example(growth.wording.varied(growth.with_other_values(template)))
        is_new = (request := _opening(example)) not in seen and _core(request) not in trained
        if is_new and not reference_problem(example):
            seen.add(request)
            yield [example]


def numbered(
    rows: Iterable[list[Example]], name: str, split: SplitName | None
) -> Iterator[Example]:
    """Give the turns ids. Those that grew from one seed are one group, as they fail together."""
    for number, turns in enumerate(rows, 1):
        for at, turn in enumerate(turns, 1):
            own = f"{name}-{number}" + (f"#{at}" if len(turns) > 1 else "")
            yield replace(turn, id=own, group=turn.group or turns[0].id, split=split)


def _conversation(tool: str, growth: Growth) -> list[Example]:
    template = growth.template(tool)
    if len(template.calls) == 1 and growth.wording.is_english:
        plots = [*PLOTS, None]
        (plot,) = growth.rng.choices(plots, [*PLOTS.values(), 1 - sum(PLOTS.values())])
        if plot and (turns := plot(template, growth)) and not any(map(reference_problem, turns)):
            return turns
    template = (growth.rng.random() < _FRONTED and growth.fronted(template)) or template
    return [as_example(growth.wording.varied(template))]


def _opening(example: Example) -> str:
    return " ".join(user_texts(example)[:1])


def _core(request: str) -> str:
    """Return the request without its case, its punctuation and the words of any courtesy."""
    return " ".join(
        word for word in re.findall(r"\w+", request.lower()) if word not in _courtesies()
    )


@cache
def _courtesies() -> set[str]:
    wording = read_yaml("wording")
    frames = [each for key in ("orders", "wishes", "openings", "closings") for each in wording[key]]
    return {*re.findall(r"\w+", " ".join(frames).lower()), "is", "s", "the", "a"}


def _tool(seed: Example) -> str:
    return seed.calls[0].name if seed.calls else ""


def _pattern(seed: Example) -> str:
    parts = Template.of(seed).parts if is_one_request(seed) else [_opening(seed)]
    return _core("".join("_" if isinstance(part, Mention) else part for part in parts))
